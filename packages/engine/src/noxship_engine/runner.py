"""Brings steps up to date: reuses a receipt where it can, and runs the rest side by side."""

import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from noxship_core import Finding, Project, Receipt, Result, Run, Step, UserError
from noxship_core.files import digest, locked
from noxship_core.findings import blocking
from noxship_core.processes import Log, cores, stopped_children
from noxship_core.receipts import Receipts
from noxship_core.wording import listed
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
        elif all(needs) and (reused := self._reuse(step)):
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

    def _reuse(self, step: Step) -> Outcome | None:
        if step.name in self._names and (self._rerun or self._arguments):
            return None
        receipt = self._receipts.read(step.key)
        if (
            receipt is None
            or receipt.tree != self._fingerprints.tree(step)
            or blocking(receipt.result.findings, self._project.waivers)
            or receipt.machine != machine(self._project, step, self._needs(step))
            or not all(Path(file).exists() for file in receipt.result.files)
        ):
            return None
        return Outcome(step, "passed", receipt.result.summary, receipt, reused=True)

    def _perform(self, step: Step) -> Outcome:
        """Run a step in a worker thread, unless another nox process turns out to have done it."""
        lock = self._project.state / "locks" / step.key
        with locked(lock, lambda: self._reporter.working(step.name, "waiting for another nox process")):
            if reused := self._reuse(step):
                return reused
            started, receipt = time.monotonic(), self._act(step)
        verdict: Verdict = "failed" if blocking(receipt.result.findings, self._project.waivers) else "passed"
        return Outcome(step, verdict, receipt.result.summary, receipt, started=started)

    def _act(self, step: Step) -> Receipt:
        project, needs, named = self._project, self._needs(step), step.name in self._names
        tree, here = self._fingerprints.tree(step), machine(project, step, needs)
        log = Log(project.log_file(step.key), lambda text: self._reporter.working(step.name, text))
        folder = project.state / "steps" / step.key
        folder.mkdir(parents=True, exist_ok=True)
        arguments = self._arguments if named else ()
        run = Run(project, folder, log, needs, arguments, named and self._rerun, digest([tree, here]))

        keep = not arguments
        if keep:
            self._receipts.remove(step.key)  # A run that is killed must not leave the last one's pass.
        self._reporter.working(step.name, step.description)
        stamps, start = self._fingerprints.stamps(step), time.monotonic()
        result = _result_of(step, run)
        seconds = round(time.monotonic() - start, 2)

        if keep and (changed := self._changed_meanwhile(step, stamps)):
            shutil.rmtree(folder)  # Partial results are filed under the old fingerprint.
            keep, result = False, Result("its inputs changed", [*result.findings, _changed(step, changed)])
        receipt = Receipt(
            step=step.name, device=step.device, tree=tree, machine=here, result=result, seconds=seconds
        )
        if keep:
            self._receipts.write(step.key, receipt, self._fingerprints.files(step))
        return receipt.as_stored()

    def _changed_meanwhile(self, step: Step, stamps: dict[str, int]) -> list[str]:
        before, now = self._fingerprints, Fingerprints(self._project.afresh(), self._plan)
        return (
            differences(before.files(step), now.files(step))
            or ([] if step.touches_inputs else differences(stamps, now.stamps(step)))
            or [name for name in differences(before.tree(step), now.tree(step)) if name not in step.needs]
        )


def _result_of(step: Step, run: Run) -> Result:
    try:
        return step.action(run)
    except (UserError, OSError) as raised:
        return Result("could not finish", [Finding.of(f"error:{step.name}", UserError.of(raised))])


def _changed(step: Step, changed: list[str]) -> Finding:
    message = f"{listed(changed)} changed while it ran, so it leaves no receipt"
    fix = "Run it again. If the step itself writes there, have git ignore those files."
    return Finding(f"changed:{step.name}", step.name, message, fix, waivable=False)
