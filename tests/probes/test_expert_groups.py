import pytest
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.models.gpt.moe_module_specs import get_moe_module_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.spec_utils import build_module


def replica(tp, etp):
    """The groups have one rank each, which is enough to see which of them a weight is given to."""
    config = TransformerConfig(
        num_layers=1,
        hidden_size=4,
        num_attention_heads=2,
        num_moe_experts=2,
        add_bias_linear=False,
        use_cpu_initialization=True,
        tensor_model_parallel_size=tp,
        expert_tensor_parallel_size=etp,
    )
    layer = build_module(get_moe_module_spec(use_te=False, num_experts=2), config)
    return DistributedDataParallel(config, DistributedDataParallelConfig(), layer)


def reduced_as_experts(model):
    return {weight for buffer in model.expert_parallel_buffers for weight in buffer.params}


@pytest.mark.parametrize(("tp", "etp"), [(2, 1), (1, 2)])
def test_experts_are_reduced_over_their_own_group_where_it_differs(tp, etp):
    model = replica(tp, etp)

    assert reduced_as_experts(model) == set(model.module.experts.parameters())
    assert reduced_as_experts(replica(tp, tp)) == set()


def test_the_experts_optimizer_finds_duplicates_in_their_group():
    dense, experts = get_megatron_optimizer(OptimizerConfig(lr=0.1), [replica(2, 1)]).chained_optimizers

    assert experts.tp_group is parallel_state.get_expert_tensor_parallel_group()
    assert dense.tp_group is parallel_state.get_tensor_model_parallel_group()
