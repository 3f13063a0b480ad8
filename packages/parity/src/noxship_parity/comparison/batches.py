"""Whether a run's ranks together saw the baseline's batch, as far as sums of the model's inputs tell."""

import math
from collections.abc import Iterable, Sequence

from noxship_parity.worker.records import Activation, Report


def other_inputs(reports: Sequence[Report], baseline: Report) -> dict[str, tuple[Activation, Activation]]:
    """Each input that holds other values, as found and as expected."""
    found = _summed(activation for report in reports for activation in report.inputs)
    return {
        name: (found[name], expected)
        for name, expected in _summed(baseline.inputs).items()
        if name in found and not alike(found[name], expected)
    }


def padded_input(reports: Sequence[Report], baseline: Report) -> str | None:
    """An input that differs only by padding, as packed sequences do under TP and CP."""
    for name, (found, expected) in other_inputs(reports, baseline).items():
        is_mask = expected.squares == expected.total  # Other samples can have as many ones.
        if not is_mask and any(_is_padded(found, expected, n + 1) for n in range(len(reports))):
            return name
    return None


def _is_padded(found: Activation, expected: Activation, replicas: int) -> bool:
    """The extra elements are all one value exactly if their variance is zero."""
    count = found.count - replicas * expected.count
    total, squares = found.total - replicas * expected.total, found.squares - replicas * expected.squares
    return count != 0 and abs(squares - total**2 / count) <= 1e-9 * expected.squares


def _summed(activations: Iterable[Activation]) -> dict[str, Activation]:
    sums: dict[str, Activation] = {}
    for new in activations:
        old = sums.get(new.name, Activation(new.name, 0, 0, 0))
        sums[new.name] = Activation(
            new.name, old.total + new.total, old.squares + new.squares, old.count + new.count
        )
    return {name: activation for name, activation in sums.items() if activation.count}


def alike(found: Activation, expected: Activation, tolerance: float = 1e-5) -> bool:
    """In mean and mean square, which do not depend on how a tensor is split or replicated."""
    squares = expected.squares / max(expected.count, 1)
    return abs(found.squares / max(found.count, 1) - squares) <= tolerance * squares and abs(
        found.total / max(found.count, 1) - expected.total / max(expected.count, 1)
    ) <= tolerance * math.sqrt(squares)
