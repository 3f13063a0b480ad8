"""One seeded batch of rollouts, and each rank's share of it."""

import torch
from megatron.core import parallel_state
from megatron.core.utils import get_batch_on_this_cp_rank

from ..rank import Rank
from .shape import Shape

Batch = dict[str, torch.Tensor]

# Two lie beyond the clipping range, and none near its edges: there a rounding error would switch
# a token's gradient on or off, and look like a fault.
LOG_RATIOS = (-0.4, -0.1, 0.0, 0.1, 0.4)


def whole_batch(shape: Shape) -> Batch:
    """Prompts and responses of uneven lengths, padded. Every tensor is [samples, positions]."""
    generator = torch.Generator().manual_seed(shape.seed)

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


def microbatches(rank: Rank, shape: Shape) -> list[Batch]:
    """This rank's samples and positions."""
    count = shape.microbatches or _enough_microbatches(rank, shape.samples // rank.dp)
    replica = parallel_state.get_data_parallel_rank()
    share = {key: rows.chunk(rank.dp)[replica].contiguous() for key, rows in whole_batch(shape).items()}
    share = {key: rows.to(rank.device) for key, rows in get_batch_on_this_cp_rank(share).items()}
    return [{key: rows.chunk(count)[part] for key, rows in share.items()} for part in range(count)]


def _enough_microbatches(rank: Rank, samples: int) -> int:
    """One for each pipeline stage, and two to accumulate over where that costs no communication."""
    wanted = max(rank.pp, 2 if rank.tp == rank.cp == 1 else 1)
    return max(count for count in range(1, wanted + 1) if samples % count == 0)
