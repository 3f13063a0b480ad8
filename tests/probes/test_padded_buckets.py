import torch
from megatron.core.dist_checkpointing import ShardedTensor
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import TransformerConfig


def test_each_weight_is_saved_with_its_own_values(monkeypatch):
    convert = torch.Tensor.type  # Megatron asks it for a CUDA type's name.
    monkeypatch.setattr(
        torch.Tensor, "type", lambda t, *to: convert(t, *to) if to else "torch.cuda.FloatTensor"
    )
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    # Each layer fills a bucket, and its 25 elements are padded to 128.
    layers = torch.nn.Sequential(*(torch.nn.Linear(5, 5, bias=False) for _ in range(3)))
    config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
    buckets = DistributedDataParallelConfig(
        use_distributed_optimizer=True, overlap_grad_reduce=True, bucket_size=20
    )
    model = DistributedDataParallel(config, buckets, layers)
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=0.1, use_distributed_optimizer=True), [model])
    optimizer.step()  # Adam has no state before it.
    weights = {name: ShardedTensor.from_rank_offsets(name, w) for name, w in layers.named_parameters()}

    state = optimizer.sharded_state_dict(
        weights, metadata={"distrib_optim_sharding_type": "fully_reshardable"}
    )

    saved = {entry["param"].key: entry["param"].data for entry in state["param_state"].values()}
    expected = {f"optimizer.state.param.{name}": weight for name, weight in layers.state_dict().items()}
    torch.testing.assert_close(saved, expected)
    assert len(model.buffers[0].buckets) == 3
