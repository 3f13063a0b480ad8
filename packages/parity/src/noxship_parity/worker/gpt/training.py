"""The workload's entry point: the steps of one run, and the numbers that it reports."""

import shutil
from dataclasses import replace

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.transformer.moe import moe_utils

from ..rank import Rank
from .groups import everyone
from .model import unknown_field
from .setup import Setup
from .trainer import Trainer


def step(rank: Rank) -> None:
    setup = Setup.of(rank)
    if obstacle := unknown_field(setup) or setup.obstacle:
        rank.skip(obstacle)
    if "resume" in setup.switches and rank.steps < 2:
        rank.skip("resume needs `steps = 2`")
    checkpoint = rank.folder / "checkpoint"
    trainer = Trainer(setup)
    # Packing drops padding, so its modules' outputs would differ from the baseline's with no fault.
    trimmed = "packing" in setup.switches and not setup.shape.experts
    rank.recorder.watch(replace(trainer.model, chunks=[]) if trimmed else trainer.model, seed=False)
    for number in range(1, rank.steps + 1):
        if "resume" in setup.switches and number == rank.steps:
            trainer.save(checkpoint)
        _train(rank, trainer, number)
    if "resume" in setup.switches:  # The last step again, which must come out the same.
        del trainer
        resumed = Trainer(setup.elsewhere)
        resumed.load(checkpoint)
        _train(rank, resumed, rank.steps)
        if rank.index == 0:  # Every rank has read it, or the step could not have ended.
            shutil.rmtree(checkpoint)


def _train(rank: Rank, trainer: Trainer, number: int) -> None:
    moe_utils.clear_aux_losses_tracker()
    sums = trainer.backward(number)
    trainer.step(rank.recorder, number)
    if number == 1:
        _report_scalars(rank, sums)
        if trainer.setup.shape.experts_on_every_stage:
            _report_router_losses(rank, trainer.setup)


def _report_scalars(rank: Rank, sums: torch.Tensor) -> None:
    """Add up over all ranks, counting what is replicated once, as a trainer's log does."""
    totals = sums.cpu().double() * (parallel_state.get_tensor_model_parallel_rank() == 0)
    dist.all_reduce(totals, group=everyone())
    loss, weight, log_probs, tokens, entropy = totals.tolist()
    rank.scalar("loss", loss / weight)
    rank.scalar("log_probs", log_probs / tokens)
    rank.scalar("entropy", entropy / tokens)


def _report_router_losses(rank: Rank, setup: Setup) -> None:
    """As Megatron logs them. Their faults need not show in any gradient."""
    logged: dict[str, torch.Tensor] = {}
    moe_utils.track_moe_metrics(
        1 / setup.microbatches, 1, total_loss_dict=logged, num_layers=setup.shape.fields["num_layers"]
    )
    for name, loss in logged.items():
        rank.scalar(name, loss)
