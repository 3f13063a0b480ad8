"""Brings steps up to date: reuses a receipt where it can, and runs the rest side by side."""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Protocol

from noxship_core import Project, Receipt, Step, bytecode
from noxship_core.files import locked
from noxship_core.findings import blocking
from noxship_core.processes import cores, stopped_children
from noxship_core.receipts import Receipts
from noxship_core.wording import listed
from noxship_engine.execution import execute
from noxship_engine.fingerprints import Fingerprints, differences, machine
from noxship_engine.outcomes import Outcome, Verdict
from noxship_engine.plan import Plan

Needs = Mapping[str, Receipt]

PATIENCE_SECONDS = 30
"""After a failure that ends the run, how long the steps under way have to earn their receipts."""

_TOO_LATE = "an earlier step failed"


class Reporter(Protocol):
    """Whoever tells the user how a run is going."""

    def progress(self) -> AbstractContextManager[None]: ...
    def starting(self, step: Step, reason: str) -> None: ...
    def working(self, name: str, text: str) -> None: ...
    def finished(self, outcome: Outcome) -> None: ...
    def preview(self, outcome: Outcome) -> None: ...


class Runner:
    """One pass over the named steps and their needs.

    `rerun` and `arguments` apply to the named steps only. `skips` holds reasons by step.
    """

    def __init__(
        self,
        project: Project,
        plan: Plan,
        reporter: Reporter,
        names: Collection[str],
        *,
        rerun: bool = False,
        arguments: Sequence[str] = (),
        skips: Mapping[str, str] | None = None,
        keep_going: bool = True,
    ) -> None:
        self._project, self._plan, self._reporter = project, plan, reporter
        self._names, self._rerun, self._arguments = names, rerun, tuple(arguments)
        self._skips, self._keep_going = skips or {}, keep_going
        self._fingerprints = Fingerprints(project, plan)
        self._receipts = Receipts(project)
        self._outcomes: dict[str, Outcome] = {}

    def run(self) -> list[Outcome]:
        steps = self._plan.closure(self._names, self._skips)
        for step in steps:
            self._fingerprints.tree(step)  # Before any action can change the checkout.
        if waiting := [step for step in steps if not self._settle(step)]:
            bytecode.remove_stale(self._project.root, self._fingerprints.snapshot.paths)
            self._schedule(waiting)
        return [self._outcomes[step.name] for step in steps]

    def _schedule(self, waiting: list[Step]) -> None:
        running: dict[futures.Future[Outcome], Step] = {}
        with self._reporter.progress(), futures.ThreadPoolExecutor(cores()) as pool:
            try:
                while (waiting := [step for step in waiting if not self._settle(step)]) or running:
                    for step in self._startable(waiting, list(running.values())):
                        waiting.remove(step)
                        running[pool.submit(self._perform, step)] = step
                    for future in self._finished(running):
                        step = running.pop(future)
                        stopped = isinstance(future.exception(), KeyboardInterrupt)
                        outcome = Outcome(step, "not run", _TOO_LATE) if stopped else future.result()
                        self._record(outcome)
                        if running:
                            self._reporter.preview(outcome)
            except BaseException:
                with stopped_children():
                    pool.shutdown(cancel_futures=True)
                raise

    def _finished(self, running: Mapping[futures.Future[Outcome], Step]) -> set[futures.Future[Outcome]]:
        """Wait for a step to end. A run that has given up stops slow ones, but never an hour's build."""
        patient = not self._given_up() or any(self._plan.kind_of(step).on_demand for step in running.values())
        if done := futures.wait(running, None if patient else PATIENCE_SECONDS, futures.FIRST_COMPLETED).done:
            return done
        with stopped_children():
            return futures.wait(running).done

    def _given_up(self) -> bool:
        return not self._keep_going and any(o.verdict == "failed" for o in self._outcomes.values())

    def _startable(self, waiting: list[Step], running: list[Step]) -> list[Step]:
        started: list[Step] = []
        for step in waiting:
            busy = running + started
            fits = len(busy) < cores() and not (busy and any(other.alone for other in [step, *busy]))
            if fits and all(need in self._outcomes for need in step.needs):
                started.append(step)
        return started

    def _settle(self, step: Step) -> bool:
        """Record the outcome of a step that needs no work, or can have none done."""
        needs = [self._outcomes.get(need) for need in step.needs]
        if step.name in self._skips:
            outcome = Outcome(step, "skipped", self._skips[step.name])
        elif obstacle := step.obstacle():
            outcome = Outcome(step, "failed", obstacle)
        elif unmet := [need.step.name for need in needs if need and need.verdict != "passed"]:
            outcome = Outcome(step, "not run", f"needs {listed(unmet)}")
        elif all(needs) and isinstance(reused := self._reuse(step), Outcome):
            outcome = reused
        elif self._given_up():
            outcome = Outcome(step, "not run", _TOO_LATE)
        else:
            return False
        self._record(outcome)
        return True

    def _record(self, outcome: Outcome) -> None:
        self._outcomes[outcome.step.name] = outcome
        self._reporter.finished(outcome)

    def _needs(self, step: Step) -> Needs:
        return {need: receipt for need in step.needs if (receipt := self._outcomes[need].receipt)}

    def _earlier(self, step: Step) -> Needs:
        further = (self._earlier(self._outcomes[need].step) for need in step.needs)
        return {name: receipt for needs in (*further, self._needs(step)) for name, receipt in needs.items()}

    def _reuse(self, step: Step) -> Outcome | str:
        """The outcome that the step's receipt gives, or else why it runs again, if that needs saying."""
        receipt = self._receipts.read(step.key)
        if receipt is None or (step.name in self._names and (self._rerun or self._arguments)):
            return ""
        changed = self._fingerprints.changes(step, receipt, local=True)
        if changed := changed or differences(
            receipt.machine, machine(self._project, step, self._needs(step))
        ):
            return f"{listed(changed)} changed"
        if blocking(receipt.result.findings, self._project.waivers):
            return "it failed last time"
        if gone := [file for file in receipt.result.files if not Path(file).exists()]:
            return f"{gone[0]} is gone"
        return step.damage() or Outcome(step, "passed", receipt.result.summary, receipt, reused=True)

    def _perform(self, step: Step) -> Outcome:
        """Run a step in a worker thread, unless another nox process turns out to have done it."""
        project, working = self._project, partial(self._reporter.working, step.name)
        arguments, rerun = (self._arguments, self._rerun) if step.name in self._names else ((), False)
        with locked(project.state / "locks" / step.key, lambda: working("waiting for another nox process")):
            if isinstance(reason := self._reuse(step), Outcome):
                return reason
            self._reporter.starting(step, reason)
            started, needs = time.monotonic(), self._needs(step)
            receipt = execute(
                project,
                step,
                self._fingerprints,
                needs,
                working,
                arguments=arguments,
                rerun=rerun,
                earlier=self._earlier(step).values(),
            )
        verdict: Verdict = "failed" if blocking(receipt.result.findings, project.waivers) else "passed"
        return Outcome(step, verdict, receipt.result.summary, receipt, started=started)
