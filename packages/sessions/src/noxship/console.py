"""Everything a user sees: live progress on a terminal and plain lines elsewhere, findings, and tables."""

import os
import sys
import textwrap
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from noxship import github
from noxship_core import Finding, Project, Step, UserError
from noxship_core.errors import printable
from noxship_core.findings import Refused, blocking
from noxship_core.wording import clipped, listing
from noxship_engine.outcomes import HEADINGS, Outcome

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_COLOURS = {"passed": 32, "failed": 31, "error": 31, "dim": 2, "bold": 1}
_COLOURS |= dict.fromkeys(("stale", "skipped", "warning", "waived"), 33)

_LINE_LENGTH, _DETAIL_LENGTH, _FINDINGS = 2_000, 12_000, 50
"""How much the console shows. The rest is in the step's log and receipt."""


class Console:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.RLock()
        self._progress: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    def say(self, text: str = "") -> None:
        lines = printable(text).replace(f"{self._project.root}{os.sep}", "").split("\n")
        text = "\n".join(clipped(line, _LINE_LENGTH) for line in lines)
        encoding = sys.stdout.encoding or "utf-8"
        with self._lock:
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def paint(self, text: str, style: str) -> str:
        plain = not self._terminal or os.environ.get("NO_COLOR") or style not in _COLOURS
        return text if plain else f"\x1b[{_COLOURS[style]}m{text}\x1b[0m"

    @contextmanager
    def progress(self) -> Iterator[None]:
        """On a terminal, show what `working` is told as one live line a step."""
        if not self._terminal:
            yield
            return
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        name, text = TextColumn("{task.description}", "bold"), TextColumn("{task.fields[text]}", markup=False)
        self._progress = Progress(SpinnerColumn(), name, TimeElapsedColumn(), text, transient=True)
        self._progress.console.soft_wrap = True
        try:
            with self._progress:
                yield
        finally:
            self._progress = None

    def starting(self, step: Step, reason: str) -> None:
        if reason:
            self.say(f"{step.name}: runs again: {reason}")
        self.working(step.name, step.description)

    def working(self, name: str, text: str) -> None:
        with self._lock:
            if self._progress is None:
                self.say(f"{name}: {text}")
            elif name in self._tasks:
                self._progress.update(self._tasks[name], text=text)
            else:
                self._tasks[name] = self._progress.add_task(name, text=text)

    def finished(self, outcome: Outcome) -> None:
        name, verdict, how, time, summary = outcome.cells
        with self._lock:
            if self._progress and name in self._tasks:
                self._progress.remove_task(self._tasks.pop(name))
            if how == "ran":
                self.say(f"{name}: {self.paint(verdict, verdict)} in {time}: {summary}")

    def preview(self, outcome: Outcome) -> None:
        """Why a step failed, in brief. The full findings wait for the other steps, which may take long."""
        findings = blocking(outcome.receipt.result.findings if outcome.receipt else [], self._project.waivers)
        if findings:
            self.say(textwrap.indent(listing((f"{f.place}: {f.message}" for f in findings), 5), "  "))

    def error(self, error: UserError) -> None:
        self.findings(error.findings if isinstance(error, Refused) else [Finding.of("", error)])

    def findings(self, findings: Iterable[Finding]) -> None:
        findings = list(findings)
        if len(findings) > _FINDINGS:  # What blocks comes first, so that it is not what is left out.
            first = {id(finding) for finding in blocking(findings, self._project.waivers)}
            findings.sort(key=lambda finding: id(finding) not in first)
        for finding in findings[:_FINDINGS]:
            reason = self._project.waivers.get(finding.id) if finding.waivable else None
            if reason is not None:
                self.say(f"{self.paint('waived', 'waived')}: {finding.id}: {reason}")
                continue
            level = "warning" if finding.warning else "error"
            self.say(f"\n{self.paint(level, level)}: {self.paint(finding.place, 'bold')}: {finding.message}")
            if finding.detail:
                self.say(
                    textwrap.indent(
                        clipped(finding.detail.rstrip(), _DETAIL_LENGTH), "  | ", lambda line: True
                    )
                )
            self.say(textwrap.indent(finding.mend, "  "))
            if finding.waivable and not finding.warning:
                self.say(self.paint(f"  To waive it: finding = {_toml_string(finding.id)}", "dim"))
            github.annotate(self._project, finding)
        if rest := findings[_FINDINGS:]:
            self.say(
                f"\n{len(rest)} more findings are not shown. The evidence page of a rehearsal lists all."
            )

    def outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """The end of a run: the findings, then the table."""
        results = [(outcome, outcome.receipt.result) for outcome in outcomes if outcome.receipt]
        for outcome, result in results:
            self.findings(result.findings)
            log = self._project.log_file(outcome.step.key)
            named = any(log.name in finding.detail for finding in result.findings)
            if outcome.verdict == "failed" and not named and log.exists() and log.stat().st_size:
                self.say(f"\nFull log of {outcome.step.name}: {log}")
        self.table(HEADINGS, [outcome.cells for outcome in outcomes])
        for outcome, result in results:
            if result.report:
                self.say(f"Report of {outcome.step.name}: {result.report}")
        github.summarise(self._project, outcomes)

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]

        def line(row: Sequence[str]) -> str:
            cells = zip(row, widths, headings, strict=True)
            padded = ((cell, cell.rjust(n) if head == "time" else cell.ljust(n)) for cell, n, head in cells)
            return "  ".join(self.paint(text, cell) for cell, text in padded).rstrip()

        self.say("\n".join(["", self.paint(line(headings), "bold"), *map(line, rows), ""]))

    def next(self, command: str) -> None:
        self.say(f"Next: {self.paint(command, 'bold')}")


def _toml_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
