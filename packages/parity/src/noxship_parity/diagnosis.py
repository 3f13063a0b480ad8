"""From the verdicts to findings: which layouts fail, in what, and what they have in common."""

from collections.abc import Callable, Sequence

from noxship_core import Finding, Project
from noxship_core.files import digest
from noxship_core.wording import counted, listing
from noxship_parity.layouts import BASELINE, Layout
from noxship_parity.verdicts import Comparison, Verdict

WORST = 8

Comparisons = Callable[[Verdict], dict[str, Comparison]]


class Diagnosis:
    def __init__(self, project: Project, name: str, verdicts: Sequence[Verdict]) -> None:
        self._project, self._name, self._verdicts = project, name, verdicts
        self._ran = [v for v in verdicts if v.skipped is None and v.case.layout != BASELINE]

    def findings(self) -> list[Finding]:
        found = [
            self._breakdowns("crash"),
            self._breakdowns("timeout"),
            self._faults("gradients", lambda verdict: verdict.gradients),
            self._faults("scalars", lambda verdict: verdict.scalars),
        ]
        failures = [finding for finding in found if finding]
        if skipped := [verdict for verdict in self._verdicts if verdict.skipped is not None]:
            return [*failures, self._skips(skipped, all_of_them=not self._ran and not failures)]
        return failures

    def _breakdowns(self, kind: str) -> Finding | None:
        failed = [v for v in self._verdicts if v.breakdown and v.breakdown.kind == kind]
        if not failed:
            return None
        smallest = _smallest(failed)
        assert smallest.breakdown
        lines = [f"{_title(smallest)}: {smallest.breakdown.cause}", smallest.breakdown.detail]
        what = "the step crashes" if kind == "crash" else "the step runs out of time"
        return self._finding(kind, what, failed, [], lines)

    def _faults(self, kind: str, of: Comparisons) -> Finding | None:
        faults = [(name, c, v) for v in self._verdicts for name, c in of(v).items() if c.fault]
        if not faults:
            return None
        worst: dict[str, str] = {}
        for name, comparison, verdict in sorted(faults, key=lambda fault: -fault[1].error):
            worst.setdefault(name, f"{comparison.fault} ({_title(verdict)})")
        width = max(map(len, list(worst)[:WORST]))
        lines = [listing((f"{name:{width}}  {fault}" for name, fault in worst.items()), WORST)]
        total = len({name for verdict in self._verdicts for name in of(verdict)})
        what = f"{len(worst)} of {total} {kind} {'is' if len(worst) == 1 else 'are'} wrong"
        failed = [verdict for verdict in self._verdicts if any(c.fault for c in of(verdict).values())]
        return self._finding(kind, what, failed, sorted(worst), lines)

    def _finding(
        self, kind: str, what: str, failed: list[Verdict], names: list[str], lines: list[str]
    ) -> Finding:
        layouts = _layouts(failed)
        rerun = self._project.command("parallel", self._name, "--layout", str(layouts[0]))
        # The id changes when anything more fails, so that a waiver covers this one failure.
        id = f"{kind}:{self._name}:{digest([sorted(map(_title, failed)), names])[:8]}"
        place = f"parallel-{self._name}"
        if layouts == [BASELINE]:
            message = f"{what} on one rank, so no layout was compared"
            return Finding(
                id, place, message, f"Fix it, and run `{rerun}`.", "\n".join(lines), waivable=False
            )
        ran = counted(len(_layouts(self._ran)), "layout")
        message = f"{what} in {len(layouts)} of {ran}{self._pattern(failed)}"
        detail = "\n".join([*filter(None, lines), f"Layouts: {' '.join(map(str, layouts))}"])
        return Finding(id, place, message, f"Rerun the smallest with `{rerun}`.", detail)

    def _pattern(self, failed: list[Verdict]) -> str:
        layouts, ran = _layouts(failed), _layouts(self._ran)
        if shared := [c for c in layouts[0].conditions if all(c in each.conditions for each in layouts)]:
            alike = [layout for layout in ran if set(shared) <= set(layout.conditions)]
            text = f": {'exactly those' if alike == layouts else 'all'} with {' and '.join(shared)}"
        else:
            text = ", which have no dimension in common"
        variants = [
            f"{key} {value}"
            for key, value in failed[0].case.variant.items()
            if all(v.case.variant[key] == value for v in failed)
            and any(v.case.variant[key] != value for v in self._ran)
        ]
        return f"{text}, only with {' and '.join(variants)}" if variants else text

    def _skips(self, skipped: list[Verdict], *, all_of_them: bool) -> Finding:
        detail = "\n".join(dict.fromkeys(f"{verdict.case.layout}: {verdict.skipped}" for verdict in skipped))
        place = self._project.place(f"parallel.{self._name}")
        fix = "Change the model's sizes or the layouts."
        if all_of_them:
            message = "the model can take none of the layouts, so nothing was compared"
            return Finding(f"empty:{self._name}", place, message, fix, detail, waivable=False)
        message = f"the model cannot take {counted(len(_layouts(skipped)), 'layout')}"
        return Finding(f"skipped:{self._name}", place, message, fix, detail, warning=True)


def _layouts(verdicts: Sequence[Verdict]) -> list[Layout]:
    """The fewest ranks first."""
    return sorted({verdict.case.layout for verdict in verdicts}, key=lambda layout: (layout.ranks, layout))


def _smallest(verdicts: Sequence[Verdict]) -> Verdict:
    layout = _layouts(verdicts)[0]
    return next(verdict for verdict in verdicts if verdict.case.layout == layout)


def _title(verdict: Verdict) -> str:
    return ", ".join(filter(None, [str(verdict.case.layout), verdict.case.label]))
