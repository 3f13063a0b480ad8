"""The baseline's full tensors, in one file, and the measuring of a rank's blocks against them.

Tensors pass through memory a few rows at a time, so a rank holds no copy of a gradient beside its own.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import torch

from .adapters.protocol import Block
from .records import CaseSpec, Shard

CHUNK = 1 << 21
"""Elements in memory at once. The CPU takes a sixteenth, which fits its cache."""
SMALL = 1 << 19
"""A tensor up to this size is handled on the CPU. On a shared GPU, each kernel waits for its rank's turn."""


class TensorFile:
    def __init__(self, file: IO[bytes], index: dict[str, tuple[int, list[int]]] | None = None) -> None:
        self.file, self.index, self._end = file, index or {}, 0

    def read(self, key: str, block: Block) -> torch.Tensor | None:
        """The same part of the stored tensor, if that has the same shape."""
        if key not in self.index or tuple(self.index[key][1]) != block.shape:
            return None
        return self._rows(key, block)[2].to(block.values.device, non_blocking=True)

    def write(self, key: str, block: Block) -> None:
        if key not in self.index:
            self.index[key] = self._end, list(block.shape)
            self._end += 4 * math.prod(block.shape)
        if tuple(self.index[key][1]) == block.shape:
            position, rows, part = self._rows(key, block)
            part.copy_(block.values)
            self.file.seek(position)
            self.file.write(rows)

    def _rows(self, key: str, block: Block) -> tuple[int, bytearray, torch.Tensor]:
        """The whole rows that a block touches: where they start, their bytes, and a view of the block."""
        width = 4 * math.prod(block.shape[1:])
        position = self.index[key][0] + block.offset[0] * width
        rows = bytearray(len(block.values) * width)
        self.file.seek(position)
        self.file.readinto(rows)  # type: ignore[attr-defined]
        part = torch.frombuffer(rows, dtype=torch.float32).view(-1, *block.shape[1:])
        for axis in range(1, part.ndim):
            part = part.narrow(axis, block.offset[axis], block.values.shape[axis])
        return position, rows, part


def chunks(block: Block) -> Iterator[Block]:
    """Views of a few rows each. A scalar counts as one row."""
    if not block.shape:
        yield replace(block, values=block.values.detach().view(1), shape=(1,), offset=(0,))
    elif block.values.numel():
        rows = max(1, (CHUNK // 16 if block.values.is_cpu else CHUNK) // math.prod(block.shape[1:]))
        for number, values in enumerate(block.values.detach().split(rows)):
            yield replace(block, values=values, offset=(block.offset[0] + number * rows, *block.offset[1:]))


def to_read(block: Block) -> Iterator[Block]:
    """Its chunks, which need not be views."""
    return chunks(replace(block, values=block.values.cpu()) if math.prod(block.shape) <= SMALL else block)


class Baseline:
    """The baseline's rank writes what it measures. Every other rank reads."""

    def __init__(self, case: CaseSpec) -> None:
        self._index_file, self.writes = Path(f"{case.baseline}.json"), case.is_baseline
        index = None if self.writes else json.loads(self._index_file.read_bytes())
        self._tensors = TensorFile(Path(case.baseline).open("w+b" if self.writes else "rb"), index)  # noqa: SIM115
        self._measured: dict[str, list[tuple[partial[Shard], torch.Tensor]]] = {}

    def measure(
        self, kind: str, step: int, block: Block, parts: Iterable[Block] | None = None, floor: float = 0
    ) -> None:
        """Measure a block, or `parts` in place of its chunks.

        An element is left out if the baseline's gradient for it is below `floor`, which only it need know.
        """
        key, norms = f"{kind} {step} {block.name}", []
        for part in to_read(block) if parts is None else parts:
            values = part.values.float() if part.scale == 1 else part.values.float() * part.scale
            expected = values if self.writes else self._tensors.read(key, part)
            expected = torch.zeros_like(values) if expected is None else expected
            if self.writes:
                if (
                    floor
                    and (gradient := self._tensors.read(f"gradients {step} {block.name}", part)) is not None
                ):
                    expected = values.masked_fill(gradient.abs() < floor, math.nan)
                self._tensors.write(key, replace(part, values=expected))
            if kind == "updates":  # Multiplied, so that a NaN of this rank's own is not left out too.
                values, expected = values * ~expected.isnan(), expected.nan_to_num(0, math.inf, -math.inf)
            three = torch.stack([values, values - expected, expected]).flatten(1)
            norms.append(torch.linalg.vector_norm(three, dim=1, dtype=torch.float64))
        if norms:
            # They are read at the end. On a shared GPU, every wait costs a turn of all the ranks.
            total = norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms), dim=0)
            shard = partial(
                Shard, block.name, block.shape, block.offset, tuple(block.values.shape), step=step
            )
            self._measured.setdefault(kind, []).append((shard, total))

    def shards(self, kind: str) -> list[Shard]:
        return [shard(*norms.tolist()) for shard, norms in self._measured.get(kind, [])]

    def close(self) -> None:
        self._tensors.file.close()
        if self.writes:
            self._index_file.write_text(json.dumps(self._tensors.index))
