"""FSDP2, torch's tensor parallelism, and any other model whose parameters are DTensors."""

import functools
import sys
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import torch

from .protocol import Block


def is_dtensor(tensor: torch.Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local_values(tensor: torch.Tensor) -> torch.Tensor | None:
    """This rank's elements. None if it has only a term of their sum."""
    if not is_dtensor(tensor):
        return tensor
    return None if any(placement.is_partial() for placement in tensor.placements) else tensor.to_local()


def blocks(name: str, tensor: torch.Tensor) -> Iterator[Block]:
    from torch.distributed.tensor import Replicate

    if tensor.device_mesh.get_coordinate() is None:
        return
    if any(placement.is_partial() for placement in tensor.placements):  # The optimizer would sum it too.
        tensor = tensor.redistribute(
            placements=[Replicate() if p.is_partial() else p for p in tensor.placements]
        )
    local, shape = tensor.detach().to_local(), tuple(tensor.shape)
    axes = [_runs(tensor.device_mesh, tuple(tensor.placements), shape, axis) for axis in range(len(shape))]
    for runs in product(*axes):
        yield Block(name, local[(..., *(part for part, _ in runs))], shape, tuple(start for _, start in runs))


@functools.cache
def _runs(
    mesh: Any, placements: tuple[Any, ...], shape: tuple[int, ...], axis: int
) -> list[tuple[slice, int]]:
    """Each stretch of local indices along an axis that is contiguous in the full tensor, and its start there.

    torch itself splits the indices, so uneven and strided shards need no arithmetic here.
    """
    from torch.distributed.tensor import Replicate, distribute_tensor

    along = [p if getattr(p, "dim", None) == axis else Replicate() for p in placements]
    line = torch.arange(shape[axis]).view([-1 if other == axis else 1 for other in range(len(shape))])
    held = distribute_tensor(line, mesh, along, src_data_rank=None).to_local().flatten().tolist()
    edges = [0, *(n for n in range(1, len(held)) if held[n] != held[n - 1] + 1), len(held)]
    return [(slice(low, high), held[low] if held else 0) for low, high in pairwise(edges)]
