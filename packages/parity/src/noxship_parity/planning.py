"""Which cases to run: all of them, or few that hold every pair of values, and those that isolate a fault."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, compress, product
from pathlib import Path

from noxship_parity.cases import Case
from noxship_parity.config import Check
from noxship_parity.layouts import BASELINE, Layout

Value = tuple[str, str]
"""A dimension, a variant's key or a switch, and what it is in a case."""
Pair = frozenset[Value]

CANDIDATES = 12
"""How many layouts are tried for each next case. More found no shorter plans."""


class Planner:
    def __init__(self, check: Check, results: Path) -> None:
        self._check, self._results = check, results
        self._layouts = check.matrix
        self._switches = check.switch_names
        self._variants = check.combinations
        varied = {each for layout in self._layouts for each in layout.in_use if each.follows}
        # Sizes alone would not pair `etp != tp` with anything, and that is where its faults are.
        self._layout_values = {
            layout: {(name, str(size)) for name, size in layout.sizes.items()}
            | {(f"({each.condition})", "on" if each in layout.in_use else "off") for each in varied}
            for layout in self._layouts
        }

    def plan(self) -> list[Case]:
        if self._check.cover == "all":
            return self.every_case(self._layouts)
        listed = sorted(set(map(Layout.parse, self._check.layouts)) - {BASELINE})
        cases: list[Case] = []
        missing = set(self.pairs)
        for layout in listed:
            start = self._case(layout, self._variants[0])
            cases.append(self._improve(start, frozenset(), missing, lambda case: True))
            missing -= self.pairs_of(cases[-1])
        return cases + self.cover(missing, lambda case: True)

    def every_case(self, layouts: Sequence[Layout]) -> list[Case]:
        states = product([False, True], repeat=len(self._switches))
        choices = product(layouts, [tuple(compress(self._switches, on)) for on in states], self._variants)
        cases = (self._case(layout, variant, switches) for layout, switches, variant in choices)
        return [case for case in cases if not case.is_baseline]

    @cached_property
    def pairs(self) -> frozenset[Pair]:
        """Every two values that some case can hold together."""
        sizes = set().union(*self._layout_values.values())
        options = {
            (f"variant {key}", value) for key, values in self._check.variants.items() for value in values
        }
        options |= {(f"switch {name}", state) for name in self._switches for state in ("off", "on")}
        within = (pair for values in self._layout_values.values() for pair in combinations(values, 2))
        across = ((one, other) for one, other in product(sizes | options, options) if one[0] != other[0])
        return frozenset(map(frozenset, (*within, *across)))

    def pairs_of(self, case: Case) -> set[Pair]:
        return set(map(frozenset, combinations(self._values(case), 2)))

    def coverage(self, cases: Iterable[Case]) -> tuple[int, list[str]]:
        """How many pairs there are, and those that the cases lack. A value that never varies is in none."""
        values = set().union(*self.pairs)
        varying = {one for one, other in product(values, values) if one[0] == other[0] and one != other}
        wanted = {pair for pair in self.pairs if pair <= varying}
        missing = wanted.difference(*map(self.pairs_of, cases))
        return len(wanted), sorted(" with ".join(map(" ".join, sorted(pair))) for pair in missing)

    def cover(self, pairs: Collection[Pair], allowed: Callable[[Case], bool]) -> list[Case]:
        """Few allowed cases that hold these pairs, but for those that no allowed case can hold.

        Greedy: each case is built around one missing pair, and takes as many of the others as it can.
        """
        cases, missing = [], set(pairs)
        for pair in sorted(pairs, key=lambda pair: (len(self._layouts_with(pair)), sorted(pair))):
            if pair not in missing:
                continue
            starts = sorted(self._starts(pair, allowed), key=lambda c: -self._gain(c, missing))[:CANDIDATES]
            if built := [self._improve(start, pair, missing, allowed) for start in starts]:
                cases.append(min(built, key=lambda case: (-self._gain(case, missing), case.size)))
                missing -= self.pairs_of(cases[-1])
        return self._without_spare(cases, set(pairs))

    def smallest(self, like: Case, features: Collection[str]) -> Case:
        """The simplest case that has these of the features of `like`, and no feature that `like` lacks."""
        switches = tuple(n for n in like.switches if self._case(BASELINE, {}, (n,)).features[0] in features)
        cases = (self._case(layout, like.variant, switches) for layout in [BASELINE, *self._layouts])
        fitting = (case for case in cases if set(features) <= set(case.features) <= set(like.features))
        return min(fitting, key=lambda case: (len(case.features), case.size))

    def _case(self, layout: Layout, variant: dict[str, str], switches: tuple[str, ...] = ()) -> Case:
        return Case(layout, variant, self._results, switches)

    def _values(self, case: Case) -> set[Value]:
        return {
            *self._layout_values.get(case.layout, ()),
            *((f"variant {key}", value) for key, value in case.variant.items()),
            *((f"switch {name}", "on" if name in case.switches else "off") for name in self._switches),
        }

    def _gain(self, case: Case, missing: set[Pair]) -> int:
        return len(self.pairs_of(case) & missing)

    def _layouts_with(self, pair: Pair) -> list[Layout]:
        sizes = {value for value in pair if not value[0].startswith(("variant ", "switch "))}
        return [layout for layout, values in self._layout_values.items() if sizes <= values]

    def _starts(self, pair: Pair, allowed: Callable[[Case], bool]) -> Iterator[Case]:
        """For each layout that can hold the pair, a case that does, with no other switch on."""
        switches = tuple(name for name in self._switches if (f"switch {name}", "on") in pair)
        for layout in reversed(self._layouts_with(pair)):
            cases = (self._case(layout, variant, switches) for variant in self._variants)
            if start := next((case for case in cases if pair <= self._values(case) and allowed(case)), None):
                yield start

    def _improve(self, case: Case, keep: Pair, missing: set[Pair], allowed: Callable[[Case], bool]) -> Case:
        """Change one variant or switch at a time, while that holds more of the missing pairs."""
        while True:
            values = self._values(case)

            def gain(other: Case, values: set[Value] = values) -> int:
                (old,), (new,) = values - (theirs := self._values(other)), theirs - values
                rest = values - {old}
                return sum((frozenset({new, v}) in missing) - (frozenset({old, v}) in missing) for v in rest)

            fitting = (c for c in self._neighbours(case) if keep <= self._values(c) and allowed(c))
            best = max(fitting, key=gain, default=None)
            if best is None or gain(best) <= 0:
                return case
            case = best

    def _neighbours(self, case: Case) -> Iterator[Case]:
        for key, values in self._check.variants.items():
            others = (value for value in values if value != case.variant[key])
            yield from (
                self._case(case.layout, case.variant | {key: value}, case.switches) for value in others
            )
        for flipped in self._switches:
            switches = tuple(name for name in self._switches if (name in case.switches) != (name == flipped))
            yield self._case(case.layout, case.variant, switches)

    def _without_spare(self, cases: list[Case], wanted: set[Pair]) -> list[Case]:
        """An early case may hold nothing that the later ones lack."""
        held = {case: self.pairs_of(case) & wanted for case in cases}
        for case in sorted(cases, key=lambda case: case.size, reverse=True):
            if not held[case].difference(*(pairs for other, pairs in held.items() if other != case)):
                del held[case]
        return list(held)
