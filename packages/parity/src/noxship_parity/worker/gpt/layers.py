"""The two modules that stand in for Transformer Engine.

Megatron's own norm refuses sequence parallelism, and its own attention context parallelism.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from megatron.core import parallel_state
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.tensor_parallel import gather_from_sequence_parallel_region
from megatron.core.transformer import TransformerConfig


class Norm(torch.nn.Module):
    """RMSNorm over each attention head, whose gradient Megatron finds by its name."""

    def __init__(self, config: TransformerConfig, hidden_size: int, eps: float, **_: Any) -> None:
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, dtype=config.params_dtype))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        normed = F.rms_norm(hidden.float(), self.weight.shape, self.weight.float(), self.eps)
        return normed.to(hidden.dtype)


class SequenceNorm(Norm):
    """RMSNorm over a slice of the sequence, marked so that Megatron sums its gradient over TP."""

    def __init__(self, config: TransformerConfig, hidden_size: int, eps: float, **_: Any) -> None:
        super().__init__(config, hidden_size, eps)
        self.weight.sequence_parallel = config.sequence_parallel


class Attention(torch.nn.Module):
    """Causal attention of this rank's queries to the keys and values of every CP rank."""

    def __init__(self, *, softmax_scale: float | None = None, **_: Any) -> None:
        super().__init__()
        self.scale = softmax_scale

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        *_: Any,
        packed_seq_params: PackedSeqParams | None = None,
        **__: Any,
    ) -> torch.Tensor:
        """Each input is [positions, samples, heads, head size], and a pack has no axis of samples."""
        group = parallel_state.get_context_parallel_group()
        lengths: tuple[int, ...] = (len(key) * group.size(),)
        if packed_seq_params:
            query, key, value = (each[:, None] for each in (query, key, value))
            lengths = tuple(packed_seq_params.cu_seqlens_q.diff().tolist())
        if group.size() > 1:
            # Its backward pass returns to each rank the summed gradient of its keys and values.
            joined = gather_from_sequence_parallel_region(torch.cat([key, value], -1), group=group)
            key, value = joined.split([key.shape[-1], value.shape[-1]], -1)
        repeats = query.shape[2] // key.shape[2]
        key, value = (each.repeat_interleave(repeats, 2) for each in (key, value))
        q, k, v = (each.permute(1, 2, 0, 3) for each in (query, key, value))
        scores = (q @ k.mT).float() * (self.scale or q.shape[-1] ** -0.5)
        hidden = _hidden(lengths, group.size(), group.rank(), key.device)
        weights = scores.masked_fill(hidden, -torch.inf).softmax(-1).to(v.dtype)
        return (weights @ v).permute(2, 0, 1, 3).flatten(2)


def zigzag(length: int, cp: int) -> torch.Tensor:
    """Row r holds CP rank r's positions: chunk r from the front and chunk r from the back."""
    chunks = torch.arange(length).view(2 * cp, -1)
    return torch.cat([chunks[:cp], chunks[cp:].flip(0)], dim=1)


@functools.lru_cache(maxsize=16)
def _hidden(lengths: tuple[int, ...], cp: int, cp_rank: int, device: torch.device) -> torch.Tensor:
    """For each of this rank's queries, the keys that come later or belong to another sequence."""
    positions = torch.cat([zigzag(length, cp) for length in lengths], dim=1)
    sequences = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths) // cp)
    later = positions[cp_rank, :, None] < positions.flatten()
    return (later | (sequences[:, None] != sequences.repeat(cp))).to(device)
