"""A seeded batch of rollouts for each step, and each rank's share of it."""

from itertools import accumulate
from typing import NamedTuple

import torch
from megatron.core import parallel_state
from megatron.core.packed_seq_params import PackedSeqParams

from .layers import zigzag
from .setup import Setup
from .shape import Shape

Batch = dict[str, torch.Tensor]


class Microbatch(NamedTuple):
    rows: Batch
    samples: int
    packing: PackedSeqParams | None = None


# Two lie beyond the clipping range, and none near its edges: there a rounding error would switch
# a token's gradient on or off, and look like a fault.
LOG_RATIOS = (-0.4, -0.1, 0.0, 0.1, 0.4)


def whole_batch(shape: Shape, step: int = 1) -> Batch:
    """Prompts and responses of uneven lengths, padded. Every tensor is [samples, positions]."""
    generator = torch.Generator().manual_seed(shape.seed + (step - 1) * 1_000_003)

    def draw(low: int, high: int, width: int) -> torch.Tensor:
        return torch.randint(low, high, (shape.samples, width), generator=generator)

    text = draw(0, shape.vocab, shape.length + 1)
    positions = torch.arange(shape.length).repeat(shape.samples, 1)
    prompt_ends = draw(0, shape.length // 4 + 1, 1)
    response_ends = draw(shape.length // 2, shape.length + 1, 1)
    mask = ((positions >= prompt_ends) & (positions < response_ends)).float()
    advantages = torch.linspace(-1.0, 2.0, shape.samples)[:, None]
    return {
        "tokens": text[:, :-1],
        "labels": text[:, 1:],
        "positions": positions,
        "mask": mask,
        "sample_weights": mask / mask.sum(1, keepdim=True),
        "advantages": advantages.expand_as(mask),
        "log_ratios": torch.tensor(LOG_RATIOS)[draw(0, len(LOG_RATIOS), shape.length)],
    }


def microbatches(setup: Setup, step: int) -> list[Microbatch]:
    """This rank's samples and positions."""
    whole, count = whole_batch(setup.shape, step), setup.microbatches
    first = parallel_state.get_data_parallel_rank() * count
    parts = torch.arange(setup.shape.samples).chunk(setup.split.dp * count)[first : first + count]
    build = _packed if "packing" in setup.switches else _padded
    return [build({key: rows[part] for key, rows in whole.items()}, setup) for part in parts]


def _padded(batch: Batch, setup: Setup) -> Microbatch:
    own = _own_positions(setup.shape.length, setup)
    return Microbatch({key: rows[:, own].to(setup.device) for key, rows in batch.items()}, len(batch["mask"]))


def _packed(batch: Batch, setup: Setup) -> Microbatch:
    """One row, with no more padding than the layout needs. A router counts padding, so MoE keeps it."""
    unit = 2 * setup.split.cp * setup.split.tp
    ends = (batch["mask"] * (batch["positions"] + 1)).amax(1).int().tolist()
    lengths = [setup.shape.length if setup.shape.experts else -(-end // unit) * unit for end in ends]
    own = [_own_positions(length, setup) for length in lengths]
    packed = {key: torch.cat([row[at] for row, at in zip(batch[key], own, strict=True)]) for key in batch}
    edges = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=setup.device)
    packing = PackedSeqParams("thd", edges, edges, max_seqlen_q=max(lengths), max_seqlen_kv=max(lengths))
    return Microbatch({key: row[None].to(setup.device) for key, row in packed.items()}, len(own), packing)


def _own_positions(length: int, setup: Setup) -> torch.Tensor:
    return zigzag(length, setup.split.cp)[parallel_state.get_context_parallel_rank()]
