"""Judging one case against the baseline."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from noxship_parity.config import TOLERANCES, Check
from noxship_parity.jobs import Case
from noxship_parity.measurements import by_parameter, covered, ratio, relative_error
from noxship_parity.worker.records import Report, Shard


class Comparison(Struct, frozen=True):
    """Of one gradient or scalar."""

    error: float
    """Relative to the baseline; infinite where there is nothing to compare."""
    tolerance: float
    fault: str | None = None
    value: float | None = None


class Breakdown(Struct, frozen=True):
    """Why a case has no result."""

    kind: Literal["crash", "timeout"]
    cause: str
    detail: str


class Verdict(Struct, frozen=True):
    case: Case
    gradients: dict[str, Comparison] = {}
    scalars: dict[str, Comparison] = {}
    breakdown: Breakdown | None = None
    skipped: str | None = None

    @property
    def state(self) -> Literal["passed", "failed", "skipped"]:
        if self.breakdown or any(c.fault for c in [*self.gradients.values(), *self.scalars.values()]):
            return "failed"
        return "passed" if self.skipped is None else "skipped"


def judge(check: Check, case: Case, reports: Sequence[Report], baseline: Report) -> Verdict:
    """The baseline is judged against itself, which tests all but the tolerances."""
    if reports[0].skipped is not None:
        return Verdict(case, skipped=reports[0].skipped)
    tolerances = check.tolerances(case.variant)
    expected, found = by_parameter([baseline]), by_parameter(reports)
    gradients = {
        name: _gradient(found.get(name, []), expected.get(name, []), tolerances["gradients"])
        for name in expected | found
    }
    # A name in the configuration is a promise, so that a misspelt one cannot switch its check off.
    promised = [*check.bounds, *(name for name in check.tolerance if name not in TOLERANCES["fp32"])]
    names = [*(name for report in [baseline, *reports] for name in report.scalars), *promised]
    scalars = {
        name: _scalar(
            name,
            [report.scalars[name] for report in reports if name in report.scalars],
            baseline.scalars.get(name),
            tolerances.get(name, tolerances["scalars"]),
            check.bounds.get(name, (-math.inf, math.inf)),
        )
        for name in dict.fromkeys(names)
    }
    if not gradients and not check.command:
        gradients = {"any gradient": Comparison(math.inf, tolerances["gradients"], "not reported")}
    if not scalars and check.command:
        scalars = {"any number": Comparison(math.inf, tolerances["scalars"], "not reported")}
    return Verdict(case, gradients, scalars)


def _gradient(shards: list[Shard], expected: list[Shard], tolerance: float) -> Comparison:
    if not shards:
        fault = "not reported"
    elif not expected:
        fault = "not in the baseline"
    elif others := {shard.shape for shard in shards} - {expected[0].shape}:
        fault = f"shape {list(min(others))}, not {list(expected[0].shape)}"
    elif not all(math.isfinite(shard.distance) for shard in shards):
        fault = "NaN or infinite"
    elif not covered(shards):
        fault = "a part is not reported"
    elif not any(shard.norm for shard in shards):
        fault = "all zero"
    else:
        error = relative_error(shards)
        return Comparison(error, tolerance, _excess(error, tolerance))
    return Comparison(math.inf, tolerance, fault)


def _scalar(
    name: str, values: list[float], expected: float | None, tolerance: float, bounds: tuple[float, float]
) -> Comparison:
    if not values:
        return Comparison(math.inf, tolerance, "not reported")
    if expected is None:
        return Comparison(math.inf, tolerance, "not in the baseline")
    if not all(map(math.isfinite, values)):
        return Comparison(math.inf, tolerance, "NaN or infinite")
    worst = max(values, key=lambda value: abs(value - expected))
    error, (low, high) = ratio(abs(worst - expected), abs(expected)), bounds
    if outside := [value for value in values if not low < value < high]:
        fault = f"{outside[0]:.6g} is not between {low:g} and {high:g}"
    elif name == "grad_norm" and 0 in values:  # All that a command can say of all-zero gradients.
        fault = "zero"
    else:
        excess = _excess(error, tolerance)
        return Comparison(error, tolerance, excess and f"{worst:.6g} for {expected:.6g}, {excess}", worst)
    return Comparison(error, tolerance, fault, worst)


def _excess(error: float, tolerance: float) -> str | None:
    return f"off by {error * 100:.3g}%, tolerance {tolerance * 100:.3g}%" if error > tolerance else None
