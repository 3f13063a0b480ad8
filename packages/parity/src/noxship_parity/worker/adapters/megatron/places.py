"""Where a rank's parameters lie in the one-rank model, as the model tells its checkpoints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..protocol import Block, Obstacle


@dataclass(frozen=True)
class Place:
    """A run of a parameter's elements that is one block of a full tensor. Gate and up are two."""

    name: str
    start: int
    """In the flattened parameter."""
    size: tuple[int, ...]
    shape: tuple[int, ...]
    offset: tuple[int, ...]

    def blocks(self, values: torch.Tensor, first: int) -> Iterator[Block]:
        """Of `values`, which are the flattened parameter's elements from `first` on."""
        low = max(first - self.start, 0)
        high = min(first + len(values) - self.start, math.prod(self.size))
        position = self.start + low - first
        for corner, size in boxes(self.size, low, high):
            offset = tuple(a + b for a, b in zip(self.offset, corner, strict=True))
            yield Block(self.name, values.narrow(0, position, math.prod(size)).view(size), self.shape, offset)
            position += math.prod(size)


def blocks_of(places: Sequence[Place], values: torch.Tensor, first: int = 0) -> Iterator[Block]:
    for place in places:
        yield from place.blocks(values.view(-1), first)


def boxes(shape: Sequence[int], low: int, high: int) -> Iterator[tuple[list[int], list[int]]]:
    """The corner and size of each box, in order, that elements `low` to `high` of a tensor fill."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not shape and low < high:
        yield [], []
    while shape and low < high:
        corner = [low // stride % length for stride, length in zip(strides, shape, strict=True)]
        axis = next(n for n, stride in enumerate(strides) if low % stride == 0 and low + stride <= high)
        count = min((high - low) // strides[axis], shape[axis] - corner[axis])
        yield corner, [*[1] * axis, count, *shape[axis + 1 :]]
        low += count * strides[axis]


def places_of(module: Any, prefix: str = "") -> dict[torch.nn.Parameter, list[Place]]:
    from megatron.core import parallel_state

    if not hasattr(module, "sharded_state_dict"):  # A plain module, which may hold Megatron's.
        places = {}
        for name, weight in module.named_parameters(recurse=False):
            size = tuple(weight.shape)
            places[weight] = [Place(prefix + name, 0, size, size, (0,) * len(size))]
        for name, child in module.named_children():
            places |= places_of(child, f"{prefix}{name}.")
        return places
    replicas = parallel_state.get_data_parallel_group(with_context_parallel=True)
    metadata = {"non_homogeneous_layers": True, "dp_cp_group": replicas}
    entries = module.sharded_state_dict(prefix=prefix, metadata=metadata)
    return {
        weight: [_place(name, weight, piece) for piece in _pieces(name, entries.get(name))]
        for name, weight in module.named_parameters(prefix.removesuffix("."))
    }


def _pieces(name: str, entry: Any) -> list[Any]:
    from megatron.core.dist_checkpointing.dict_utils import nested_values
    from megatron.core.dist_checkpointing.mapping import ShardedTensor, ShardedTensorFactory

    if isinstance(entry, ShardedTensorFactory):
        return [piece for part in nested_values([entry.build()]) for piece in _pieces(name, part)]
    if not isinstance(entry, ShardedTensor):
        raise Obstacle(f"The model's sharded_state_dict does not say where {name} lies. Add it there.")
    return [entry]


def _place(name: str, parameter: torch.Tensor, piece: Any) -> Place:
    start = (piece.data.data_ptr() - parameter.data_ptr()) // parameter.element_size()
    if not (piece.data.is_contiguous() and 0 <= start <= parameter.numel() - piece.data.numel()):
        raise Obstacle(
            f"The model's sharded_state_dict copies or transposes {name}, so its parts cannot be placed. "
            "Use a module that saves its weights as it holds them, such as SequentialMLP or TEGroupedMLP."
        )
    stacked = piece.prepend_axis_num  # Checkpoints stack the experts, which are compared one by one.
    key = piece.key + "".join(f"[{index}]" for index in piece.global_offset[:stacked])
    shape, offset = tuple(piece.global_shape[stacked:]), tuple(piece.global_offset[stacked:])
    return Place(key, start, tuple(piece.local_shape), shape, offset)
