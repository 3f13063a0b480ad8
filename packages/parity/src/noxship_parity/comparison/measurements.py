"""What a case's processes left in its folder."""

import json
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise, product

import msgspec

from noxship_parity.cases import Case
from noxship_parity.config import Check
from noxship_parity.worker.records import Report, Shard

NOTHING_CAPTURED = (
    "nothing was captured: the command ended before any optimizer step, or ran it in another Python than "
    "the environment's, or without noxship's variables"
)


class Unreadable(Exception):
    """The case left no complete result; the text says what is wrong."""


def read(case: Case, check: Check) -> list[Report]:
    if not check.has_gradients:
        return [_read_out(case)]
    reports = []
    for rank in range(case.layout.ranks):
        try:
            content = (case.folder / f"rank-{rank}.json").read_bytes()
            reports.append(msgspec.convert(json.loads(content), Report))
        except (OSError, ValueError):
            if check.capture and not any(case.folder.glob("rank-*.taken")):
                raise Unreadable(NOTHING_CAPTURED) from None
            raise Unreadable(f"rank {rank} left no result") from None
    if len({report.skipped is None for report in reports}) > 1:
        raise Unreadable("only some ranks skipped the layout")
    if check.has_out and reports[0].skipped is None and not any(report.obstacle for report in reports):
        reports[0].scalars |= _read_out(case).scalars
    return reports


def by_parameter(shards: Iterable[Shard]) -> dict[str, list[Shard]]:
    grouped: dict[str, list[Shard]] = {}
    for shard in shards:
        grouped.setdefault(shard.name, []).append(shard)
    return grouped


def relative_error(shards: Sequence[Shard], floor: float = 0) -> float:
    """The error of the full tensor, put together from the worst replica of each part.

    It is relative to the baseline's norm, or to `floor` if that is larger.
    """
    worst = {(shard.offset, shard.size): shard for shard in sorted(shards, key=lambda s: s.distance)}
    distance = math.hypot(*(shard.distance for shard in worst.values()))
    return ratio(distance, max(floor, math.hypot(*(shard.baseline for shard in worst.values()))))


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
