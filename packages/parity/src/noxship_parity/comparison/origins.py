"""The first module at which a run departs from its baseline."""

import math
from collections.abc import Sequence

from noxship_parity.comparison.batches import padded_input
from noxship_parity.comparison.measurements import ratio
from noxship_parity.worker.records import Activation, Report


def origin(reports: Sequence[Report], baseline: Report, wrong: Sequence[str], tolerance: float) -> str | None:
    """`wrong` names the parameters whose gradients differ. None if no module's output was recorded."""
    found: dict[str, list[Activation]] = {}
    for output in (output for report in reports for output in report.outputs):
        found.setdefault(output.name, []).append(output)
    errors = {each.name: _error(found[each.name], each) for each in baseline.outputs if each.name in found}
    if not errors:
        return None
    forward = "The outputs agree."
    if padded := padded_input(reports, baseline):
        forward = f"`{padded}` has other padding than on one rank, which is the cause if the loss counts it."
    # A module may hand on a partial sum or padding. Only a difference that lasts to the end is a fault.
    elif not [*errors.values()][-1] <= tolerance:
        first = next(name for name, error in errors.items() if not error <= tolerance)
        return f"The first module whose output differs is {first}."
    order = {each.name: index for index, each in enumerate(baseline.outputs)}
    modules = [module for name in wrong if (module := _module_of(name, order))]
    if not modules:
        return None
    last = max(modules, key=order.__getitem__)
    return f"{forward} In the backward pass, the first module whose gradient differs is {last}."


def _error(parts: Sequence[Activation], expected: Activation) -> float:
    """Of the mean and of the mean square, which do not depend on how the tensor is split."""
    count = sum(part.count for part in parts)
    if not count or not expected.count:
        return 0.0
    mean, square = sum(part.total for part in parts) / count, sum(part.squares for part in parts) / count
    scale = expected.squares / expected.count
    shift = abs(mean - expected.total / expected.count)
    return ratio(abs(square - scale), scale) + ratio(shift, math.sqrt(scale))


def _module_of(parameter: str, modules: dict[str, int]) -> str | None:
    while parameter := parameter.rpartition(".")[0]:
        if parameter in modules:
            return parameter
    return None
