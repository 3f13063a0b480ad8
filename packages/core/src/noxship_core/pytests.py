"""Running pytest in an environment, and learning what became of each test, however the process ended."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from noxship_core.files import redact_file
from noxship_core.findings import Finding
from noxship_core.outputs import Environment
from noxship_core.processes import Log
from noxship_core.wording import listed

Outcome = Literal["passed", "failed", "error", "skipped"]


class Case(Struct, frozen=True):
    file: str
    name: str
    """Within the file, as in `TestPool::test_copy[2]`. Empty where the file could not be collected."""
    line: int
    outcome: Outcome
    message: str
    detail: str
    rerun: bool = False
    """Whether it passed only after it had failed."""

    @property
    def id(self) -> str:
        return f"{self.file}::{self.name}" if self.name else self.file


class Report(Struct, frozen=True):
    status: int | None
    """pytest's exit status, or None if it ran out of time."""
    cases: list[Case]
    """Those that have an outcome."""
    unfinished: list[str] | None = None
    """The ids of the collected tests that have none. None if the process ended before it knew them all."""
    running: list[str] = []
    """The tests that it was running when it ended, or the file that it was collecting."""
    deselected: int = 0
    stack: str = ""
    """Where it was when it ran out of time."""

    @property
    def complete(self) -> bool:
        return self.unfinished == []

    @property
    def where(self) -> str:
        """Where the process was when it ended, with a space before it."""
        if self.running:
            return f" {'while collecting' if self.unfinished is None else 'in'} {listed(self.running)}"
        return " after its last test" if self.complete and self.cases else ""

    @property
    def ending(self) -> str:
        """How the process ended, to follow the word "pytest"."""
        if self.status is None:
            return "ran out of time"
        return (
            f"was killed by signal {-self.status}" if self.status < 0 else f"ended with status {self.status}"
        )

    def reruns(self) -> list[Finding]:
        """A warning for each test that passed only on a rerun."""
        fix = "Find out why it fails at times."
        return [
            Finding(
                f"rerun:{c.id}", f"{c.file}:{c.line}", f"{c.name} passed only on a rerun", fix, warning=True
            )
            for c in self.cases
            if c.rerun
        ]


class _Event(Struct):
    """A line of the journal that pytest_plugin/noxship_journal.py writes."""

    event: Literal["collecting", "collected", "started", "faltered", "report", "finished"]
    id: str = ""
    ids: list[str] = []
    deselected: int = 0
    outcome: Outcome = "passed"
    line: int = 1
    message: str = ""
    detail: str = ""


def run_pytest(
    environment: Environment,
    arguments: Sequence[str],
    *,
    root: Path,
    junit: Path,
    log: Log,
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Report:
    """Run pytest from `root`. The cases' files are given from there."""
    journal, stack = junit.with_suffix(".journal"), junit.with_suffix(".journal.stack")
    junit.parent.mkdir(parents=True, exist_ok=True)
    junit.unlink(missing_ok=True)
    for file in (journal, stack):
        file.write_bytes(b"")
    options = [f"--rootdir={root}", f"--junitxml={junit}", "-o", "junit_family=xunit1", "--color=no"]
    options += ["-o", f"cache_dir={junit.with_suffix('.cache')}"]
    options += ["-p", "noxship_journal", f"--noxship-journal={journal}"]
    env = environment.environ(variables)
    for name in {"PYTEST_ADDOPTS", "PYTEST_PLUGINS"} - {*(variables or ())}:
        env.pop(name, None)  # It could narrow the run unseen.
    folders = (env.get("PYTHONPATH"), str(Path(__file__).with_name("pytest_plugin")))
    env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    command = [environment.python, "-m", "pytest", *options, *arguments]
    status: int | None
    try:
        status = log.run(command, cwd=root, env=env, timeout=timeout).returncode
    except subprocess.TimeoutExpired:
        status = None
    redact_file(junit)
    report = _report(status, list(_events(journal)), _own_frames(stack) if status is None else "")
    journal.unlink()
    stack.unlink()
    return report


def _events(journal: Path) -> Iterator[_Event]:
    for line in journal.read_bytes().splitlines():
        with suppress(msgspec.DecodeError):  # The last may be cut short, and its test then has no outcome.
            yield msgspec.json.decode(line, type=_Event)


def _report(status: int | None, events: list[_Event], stack: str = "") -> Report:
    faltered = {event.id for event in events if event.event == "faltered"}
    reports: dict[str, _Event] = {}
    running: dict[str, None] = {}
    for event in events:
        if event.event == "started":
            running[event.id] = None
        elif event.event == "finished":
            running.pop(event.id, None)
        # A failed subtest or teardown outweighs whatever else is reported of its test.
        elif event.event == "report" and not _failed(reports.get(event.id)):
            reports[event.id] = event
    # A test that passed and then hung in its teardown has not passed.
    done = {id: event for id, event in reports.items() if id not in running or _failed(event)}
    cases = [
        Case(
            *id.partition("::")[::2],
            e.line,
            e.outcome,
            e.message,
            e.detail,
            e.outcome == "passed" and id in faltered,
        )
        for id, e in done.items()
    ]
    if not (collections := [event for event in events if event.event == "collected"]):
        last = [event.id for event in events if event.event == "collecting" and event.id][-1:]
        return Report(status, cases, None, last, stack=stack)
    collected = dict.fromkeys([*(id for event in collections for id in event.ids), *running])
    unfinished = [id for id in collected if id not in done]
    return Report(status, cases, unfinished, list(running), collections[0].deselected, stack)


def _failed(event: _Event | None) -> bool:
    return event is not None and event.outcome in ("failed", "error")


def _own_frames(stack: Path) -> str:
    lines = stack.read_text(errors="replace").splitlines()[-500:]
    return "\n".join([line for line in lines if not any(f in line for f in _PYTEST_FRAMES)][-20:])


_PYTEST_FRAMES = ("/_pytest/", "/pluggy/", "/pytest/", "/xdist/", "/execnet/", "<frozen ", "runpy.py")
