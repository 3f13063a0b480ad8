"""Weights that depend only on a parameter's name and each element's place in the full tensor."""

import functools
import math
import zlib

import torch

from .adapters.protocol import Block
from .baseline import SMALL, chunks

TABLE = 1 << 18


def seed(block: Block) -> None:
    """No rank builds the full tensor: an element's coordinates choose its number from a table."""
    if not block.values.is_floating_point():
        return
    generator = torch.Generator().manual_seed(zlib.crc32(block.name.encode()))
    device = torch.device("cpu") if math.prod(block.shape) <= SMALL else block.values.device
    keys = [
        torch.randint(TABLE, (n,), generator=generator, device="cpu").to(device) for n in block.shape or [1]
    ]
    for part in chunks(block):
        index = keys[0].new_zeros(())
        for axis, start, size in zip(keys, part.offset, part.values.shape, strict=True):
            index = index[..., None] + axis[start : start + size]
        noise = _table(device).take(index.bitwise_and_(TABLE - 1))
        # Norms differ from 1 and biases from 0, so that neither can hide a fault.
        if len(block.shape) > 1:
            noise *= math.prod(block.shape[1:]) ** -0.5
        else:
            noise = noise / 10 + (0 if "bias" in block.name.rpartition(".")[2] else 1)
        part.values.data.copy_(noise)


@functools.cache
def _table(device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(TABLE, generator=generator, dtype=torch.float32, device="cpu").to(device)
