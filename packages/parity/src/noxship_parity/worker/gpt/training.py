"""One forward and backward pass through Megatron's schedule, DDP and gradient finalisation."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.pipeline_parallel import get_forward_backward_func

from ..rank import Rank
from .batch import Batch, microbatches
from .groups import group_of
from .loss import policy_loss
from .model import build_model
from .shape import read_shape
from .weights import Placed


def step(rank: Rank) -> None:
    shape = read_shape(rank.options, Path.cwd())
    if obstacle := shape.obstacle(rank.tp, rank.pp, rank.cp, rank.dp):
        rank.skip(obstacle)
    per_token = rank.variant.get("loss") == "per-token"
    model, parameters = build_model(rank, shape, per_token)
    ddp_config = DistributedDataParallelConfig(grad_reduce_in_fp32=True)
    replica = DistributedDataParallel(model.config, ddp_config, model)
    batches = microbatches(rank, shape)

    def forward(data: Iterator[Batch], module: Any) -> tuple[torch.Tensor, Callable[..., Any]]:
        batch = next(data)
        output = module(batch["tokens"], batch["positions"], None)
        return output, functools.partial(policy_loss, batch, per_token, shape.vocab)

    sums = get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=iter(batches),
        model=[replica],
        num_microbatches=len(batches),
        seq_length=shape.length,
        micro_batch_size=len(batches[0]["tokens"]),
        forward_only=False,
    )
    _report_scalars(rank, sums, parameters)
    for placed in parameters:
        for piece, start in placed.pieces(placed.parameter.main_grad):
            offset = [start if axis == placed.axis else 0 for axis in range(piece.ndim)]
            rank.gradient(placed.name, piece, placed.shape, offset)


def _report_scalars(rank: Rank, sums: list[torch.Tensor], parameters: list[Placed]) -> None:
    """Add up over all ranks, counting what is replicated once, as a trainer's log does."""
    totals = torch.zeros(6, dtype=torch.float64)
    first_of_tp = parallel_state.get_tensor_model_parallel_rank() == 0
    if sums and first_of_tp:
        totals[:5] = torch.stack(sums).cpu().double().sum(0)
    if parallel_state.get_data_parallel_rank(with_context_parallel=True) == 0:
        own = (placed.parameter for placed in parameters if first_of_tp or placed.split)
        untied = (parameter for parameter in own if not getattr(parameter, "shared", False))
        totals[5] = float(sum(parameter.main_grad.square().sum().double() for parameter in untied))
    # On gloo: one more NCCL communicator would cost more than the whole step.
    dist.all_reduce(totals, group=group_of(tuple(range(rank.ranks)), "gloo"))
    loss, weight, log_probs, entropy, tokens, squares = totals.tolist()
    rank.scalar("loss", loss / weight)
    rank.scalar("grad_norm", squares**0.5)
    rank.scalar("log_probs", log_probs / tokens)
    rank.scalar("entropy", entropy / tokens)
