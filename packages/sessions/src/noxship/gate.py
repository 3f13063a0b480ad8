"""How each step stands, judged from receipts alone, and whether that is enough for a tag."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from noxship.fingerprints import FILES, Fingerprints, differences
from noxship.plan import Plan
from noxship_core import Finding, Project, Receipt, Step
from noxship_core.findings import blocking
from noxship_core.receipts import Receipts
from noxship_core.wording import listed


class Standing(Struct, frozen=True):
    step: Step
    state: Literal["passed", "failed", "stale", "missing"]
    reason: str
    receipt: Receipt | None = None


class Verdict(Struct, frozen=True):
    receipts: list[Receipt]
    """The evidence: the current, passing receipts that the release rests on, in the plan's order."""
    problems: list[Finding]
    """Why there can be no tag. None means that the gate is open."""


class Gate:
    def __init__(self, project: Project, plan: Plan) -> None:
        self._project, self._plan = project, plan
        self._fingerprints = Fingerprints(project, plan)
        self._receipts = Receipts(project)
        self._standings: dict[str, Standing] = {}

    def standing(self, step: Step) -> Standing:
        if step.key not in self._standings:
            self._standings[step.key] = self._judge(step)
        return self._standings[step.key]

    def verdict(self, skipped: Collection[str] = ()) -> Verdict:
        accepted: set[str] = set()
        problems: dict[str, Finding] = {}

        def demand(name: str, steps: list[Step]) -> None:
            if name in skipped:
                return
            # A pass on one device never outweighs a failure on another.
            failed = [s for s in map(self.standing, self._plan.by_name[name]) if s.state == "failed"]
            passed = [step for step in steps if self.standing(step).state == "passed"]
            if failed or not passed:
                standings = failed or sorted(map(self.standing, steps), key=lambda s: s.state == "missing")
                problems[name] = self._problem(standings[0], any_device=not failed and len(steps) > 1)
                return
            for step in passed:
                accepted.add(step.key)
                for need in step.needs:
                    demand(need, self._plan.by_name[need])

        for name in self._plan.release:
            demand(name, [step for step in self._plan.by_name[name] if step.release])
        receipts = (self.standing(step).receipt for step in self._plan.steps if step.key in accepted)
        in_order = (problems[name] for name in self._plan.by_name if name in problems)
        return Verdict(list(filter(None, receipts)), list(in_order))

    def idle_waivers(self) -> list[Finding]:
        """A warning for each waiver that matches no finding in any receipt."""
        receipts = filter(None, (self._receipts.read(step.key) for step in self._plan.steps))
        found = {finding.id for receipt in receipts for finding in receipt.result.findings}
        message, mend = "matches no finding of the steps that have run", "Delete it if its finding is gone."
        return [
            Finding(
                f"idle-waiver:{id}", "pyproject.toml", f"the waiver of {id} {message}", mend, warning=True
            )
            for id in self._project.waivers
            if id not in found
        ]

    def _judge(self, step: Step) -> Standing:
        receipt = self._receipts.read(step.key)
        if receipt is None or (receipt.step, receipt.device) != (step.name, step.device):
            return Standing(step, "missing", "has no receipt")
        if changed := differences(receipt.tree, self._fingerprints.tree(step)):
            culprits = listed(self._down_to_files(step, changed), 2)
            return Standing(step, "stale", f"{culprits} changed", receipt)
        if findings := blocking(receipt.result.findings, self._project.waivers):
            return Standing(step, "failed", listed([finding.id for finding in findings]), receipt)
        return Standing(step, "passed", receipt.result.summary, receipt)

    def _down_to_files(self, step: Step, changed: list[str]) -> list[str]:
        files = differences(self._receipts.files(step.key) or {}, self._fingerprints.files(step))
        if files and self._receipts.files(step.key) is not None:
            return files + [name for name in changed if not name.startswith(FILES)]
        return changed

    def _problem(self, standing: Standing, *, any_device: bool) -> Finding:
        step, state = standing.step, standing.state
        where = f" on {step.device}" if step.device and not any_device else ""
        what = {"missing": f"has no receipt{where}", "stale": f"is stale{where}", "failed": f"failed{where}"}[
            state
        ]
        message = what if state == "missing" else f"{what}: {standing.reason}"
        machine = " on a machine with a GPU" if where == " on cuda" else ""
        mend = f"Run `{self._project.command(step.name)}`{machine}."
        return Finding(f"{state}:{step.name}", step.name, message, mend, waivable=False)
