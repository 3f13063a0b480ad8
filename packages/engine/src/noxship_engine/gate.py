"""Each step's status, judged from receipts alone, and whether that is enough for a tag."""

from collections.abc import Callable, Collection
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from noxship_core import Finding, Project, Receipt, Step
from noxship_core.findings import blocking
from noxship_core.receipts import Receipts
from noxship_core.wording import listed
from noxship_engine.fingerprints import Fingerprints
from noxship_engine.plan import Plan


class StepStatus(Struct, frozen=True):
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
        self._statuses: dict[str, StepStatus] = {}

    def status(self, step: Step) -> StepStatus:
        if step.key not in self._statuses:
            self._statuses[step.key] = self._judge(step)
        return self._statuses[step.key]

    def verdict(self, skipped: Collection[str] = ()) -> Verdict:
        accepted: set[str] = set()
        problems: dict[str, Finding] = {}

        def demand(name: str, steps: list[Step]) -> None:
            if name in skipped:
                return
            # A pass on one device never outweighs a failure on another.
            failed = [s for s in map(self.status, self._plan.by_name[name]) if s.state == "failed"]
            passed = [step for step in steps if self.status(step).state == "passed"]
            if failed or not passed:
                statuses = failed or sorted(map(self.status, steps), key=lambda s: s.state == "missing")
                problems[name] = self._problem(statuses[0], any_device=not failed and len(steps) > 1)
                return
            for step in passed:
                accepted.add(step.key)
                for need in step.needs:
                    demand(need, self._plan.by_name[need])

        for name in self._plan.release:
            demand(name, [step for step in self._plan.by_name[name] if step.release])
        found = {step.key: kept for step in self._plan.steps if (kept := self.status(step).receipt)}
        receipts = {key: receipt for key, receipt in found.items() if key in accepted}
        in_order = [problems[name] for name in self._plan.by_name if name in problems]
        for step in self._plan.steps:
            if step.key in receipts and (conclude := self._plan.kind_of(step).conclude):
                receipt = receipts[step.key]
                result = conclude(self._project, receipt, list(receipts.values()))
                added = blocking(result.findings, self._project.waivers)
                rest = [finding for finding in result.findings if finding not in added]
                receipts[step.key] = replace(receipt, result=replace(result, findings=rest))
                in_order += [] if problems else added  # With steps missing, their sum is not known yet.
        return Verdict(list(receipts.values()), in_order)

    def idle_waivers(self, elsewhere: Callable[[str], bool] = lambda id: False) -> list[Finding]:
        """A warning for each waiver that matches no finding in any receipt, nor one made `elsewhere`."""
        receipts = filter(None, (self._receipts.read(step.key) for step in self._plan.steps))
        found = {finding.id for receipt in receipts for finding in receipt.result.findings}
        message, fix = "matches no finding of the steps that have run", "Delete it if its finding is gone."
        return [
            Finding(f"idle-waiver:{id}", "pyproject.toml", f"the waiver of {id} {message}", fix, warning=True)
            for id in self._project.waivers
            if id not in found and not elsewhere(id)
        ]

    def _judge(self, step: Step) -> StepStatus:
        receipt = self._receipts.read(step.key)
        if receipt is None or (receipt.step, receipt.device) != (step.name, step.device):
            return StepStatus(step, "missing", "has no receipt")
        if changed := self._fingerprints.changes(step, receipt):
            return StepStatus(step, "stale", f"{listed(changed, 2)} changed", receipt)
        if findings := blocking(receipt.result.findings, self._project.waivers):
            return StepStatus(step, "failed", listed([finding.id for finding in findings]), receipt)
        return StepStatus(step, "passed", receipt.result.summary, receipt)

    def _problem(self, status: StepStatus, *, any_device: bool) -> Finding:
        step, state = status.step, status.state
        where = f" on {step.device}" if step.device and not any_device else ""
        what = {"missing": f"has no receipt{where}", "stale": f"is stale{where}", "failed": f"failed{where}"}[
            state
        ]
        message = what if state == "missing" else f"{what}: {status.reason}"
        machine = " on a machine with a GPU" if where == " on cuda" else ""
        fix = f"Run `{self._project.command(step.name)}`{machine}."
        return Finding(f"{state}:{step.name}", step.name, message, fix, waivable=False)
