"""What a case's processes left in its folder."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise, product

import msgspec

from noxship_parity.jobs import Case
from noxship_parity.worker.records import Report, Shard


class Unreadable(Exception):
    """The case left no complete result; the text says what is wrong."""


def read(case: Case, *, command: bool) -> list[Report]:
    if command:
        return [_read_out(case)]
    reports = []
    for rank in range(case.layout.ranks):
        try:
            content = (case.folder / f"rank-{rank}.json").read_bytes()
            reports.append(msgspec.convert(json.loads(content), Report))
        except (OSError, ValueError):
            raise Unreadable(f"rank {rank} left no result") from None
    if len({report.skipped is None for report in reports}) > 1:
        raise Unreadable("only some ranks skipped the layout")
    return reports


def by_parameter(reports: Sequence[Report]) -> dict[str, list[Shard]]:
    shards: dict[str, list[Shard]] = {}
    for shard in (shard for report in reports for shard in report.gradients):
        shards.setdefault(shard.name, []).append(shard)
    return shards


def relative_error(shards: Sequence[Shard]) -> float:
    """The error of the full gradient, put together from the worst replica of each part."""
    worst = {(shard.offset, shard.size): shard for shard in sorted(shards, key=lambda s: s.distance)}
    distance = math.hypot(*(shard.distance for shard in worst.values()))
    return ratio(distance, math.hypot(*(shard.baseline for shard in worst.values())))


def ratio(distance: float, size: float) -> float:
    return distance / size if size else math.inf if distance else 0.0


def covered(shards: Sequence[Shard]) -> bool:
    """Whether every element of the full tensor lies in some shard."""
    boxes = {tuple((o, o + s) for o, s in zip(shard.offset, shard.size, strict=True)) for shard in shards}
    # The boxes' edges cut the tensor into cells, each of which is wholly in or out of any box.
    cuts = [
        sorted({0, n, *(edge for box in boxes for edge in box[axis])})
        for axis, n in enumerate(shards[0].shape)
    ]
    return all(
        any(
            all(low <= start < high for (start, _), (low, high) in zip(cell, box, strict=True))
            for box in boxes
        )
        for cell in product(*map(pairwise, cuts))
    )


def _read_out(case: Case) -> Report:
    try:
        numbers = json.loads(case.out.read_bytes())  # Unlike msgspec, it reads NaN, and a BOM.
    except OSError:
        raise Unreadable("the command wrote nothing to {out}") from None
    except ValueError as error:
        raise Unreadable(f"{{out}} is not JSON: {error}") from None
    try:
        return Report(msgspec.convert(numbers, dict[str, float]))
    except msgspec.ValidationError:
        raise Unreadable("{out} is not a flat JSON object of numbers") from None
