"""A trainer on megatron-core that takes a GPU for granted: on_megatron.py TP PP OPTIMIZER FAULT."""

import os
import sys
from functools import partial

import torch
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

tp, pp, kind, fault = int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
parallel_state.initialize_model_parallel(tp, pp)
model_parallel_cuda_manual_seed(torch.distributed.get_rank())

config = TransformerConfig(
    num_layers=2,
    hidden_size=24,
    ffn_hidden_size=36,
    num_attention_heads=2,
    gated_linear_unit=True,
    hidden_dropout=0.0,
    attention_dropout=0.0,
    tensor_model_parallel_size=tp,
    pipeline_model_parallel_size=pp,
    pipeline_dtype=torch.float32,
    finalize_model_grads_func=None if fault == "unreduced" else finalize_model_grads,
)
first, last = parallel_state.is_pipeline_first_stage(), parallel_state.is_pipeline_last_stage()
build = partial(GPTModel, config, get_gpt_layer_local_spec(), 32, 8, first, last)
gpt = build(share_embeddings_and_output_weights=True).cuda()
reference = build(share_embeddings_and_output_weights=True).cuda()  # It must not be taken for the model.
distributed = kind == "distributed"
model = DistributedDataParallel(
    config, DistributedDataParallelConfig(use_distributed_optimizer=distributed), gpt
)
if kind == "torch":
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
else:
    optimizer = get_megatron_optimizer(
        OptimizerConfig(lr=0.01, use_distributed_optimizer=distributed), [model]
    )


def forward(batches, module):
    text = next(batches).cuda()
    positions = torch.arange(8, device="cuda").expand(len(text), 8)
    losses = module(text[:, :-1], positions, None, labels=text[:, 1:])
    return losses, lambda losses: (losses.mean(), {})


for step in range(100):
    batch = torch.randint(32, (4, 9), generator=torch.Generator().manual_seed(step))
    own = batch.chunk(parallel_state.get_data_parallel_world_size())[parallel_state.get_data_parallel_rank()]
    model.zero_grad_buffer()
    get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=iter(own.chunk(2)),
        model=[model],
        num_microbatches=2,
        seq_length=8,
        micro_batch_size=len(own) // 2,
    )
    for weight in model.parameters() if kind == "torch" else ():
        weight.grad = weight.main_grad.clone()
    optimizer.step()
    optimizer.zero_grad()
