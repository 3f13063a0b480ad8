"""A noxfile's own sessions as steps of the release."""

import json
import os
import sys
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from noxship.noxfiles import demands
from noxship_core import Finding, Result, Run, Step, startup
from noxship_core.kinds import StepKind
from noxship_core.processes import inherited

SESSION = StepKind(name="session", steps=lambda project: (), demands=demands)
"""Its steps come from the noxfile, by way of `among`."""


class SessionStep(Struct, frozen=True):
    """Makes a release demand a pass of the nox session `name`, by way of the step `session-NAME`."""

    name: str
    inputs: Sequence[str] = (".",)
    """The files, folders and globs that it reads. It runs again when they or noxfile.py change."""
    env: str | None = None
    """The noxship environment that it borrows, if any. It runs again when that changes."""

    def step(self) -> Step:
        return Step(
            name=f"session-{self.name}",
            kind="session",
            description=f"Run the session {self.name} as a step of the release",
            action=self._run,
            needs=(f"env-{self.env}",) if self.env else (),
            inputs=("noxfile.py", *self._paths()),
            named_inputs=dict.fromkeys(self._paths(), "noxfile.py"),
        )

    def _paths(self) -> list[str]:
        given = [self.inputs] if isinstance(self.inputs, str | os.PathLike) else self.inputs
        return [os.path.relpath(path or ".") for path in given]

    def _run(self, run: Run) -> Result:
        # nox exits 0 for a session that skipped itself. Its report tells the difference.
        report = run.folder / "report.json"
        report.unlink(missing_ok=True)
        nox = [sys.executable, "-m", "nox", "--script-mode=none", f"--report={report}"]
        run.log.run(
            [*nox, "-s", self.name],
            cwd=run.project.root,
            env=startup.activated({**inherited(), **run.variables}),
        )
        results = (
            [s["result"] for s in json.loads(report.read_bytes())["sessions"]] if report.exists() else []
        )
        if set(results) == {"success"}:
            return Result(f"nox -s {self.name}")
        how = "was skipped" if set(results) - {"success"} == {"skipped"} else "failed"
        fix = f"Make `nox -s {self.name}` pass."
        finding = Finding(
            f"session:{self.name}", "noxfile.py", f"{self.name} {how}", fix, run.log.tail(), False
        )
        return Result(f"nox -s {self.name} {how}", [finding])


def among(kinds: Sequence[StepKind], own: Sequence[SessionStep]) -> tuple[StepKind, ...]:
    """The kinds, with these sessions as the steps of SESSION."""
    filled = replace(SESSION, steps=lambda project: [session.step() for session in own])
    return tuple(filled if kind is SESSION else kind for kind in kinds)
