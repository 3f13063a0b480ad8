"""What became of a step in one run."""

from typing import Literal

from msgspec import Struct

from noxship_core import Receipt, Step

Verdict = Literal["passed", "failed", "skipped", "not run"]


class Outcome(Struct, frozen=True):
    step: Step
    verdict: Verdict
    summary: str
    receipt: Receipt | None = None
    reused: bool = False
    started: float = 0
    """When it began to run, by the monotonic clock."""

    @property
    def next_session(self) -> str:
        """The session to type next, if it failed."""
        findings = self.receipt.result.findings if self.receipt else ()
        return next((finding.session for finding in findings if finding.session), self.step.name)

    @property
    def cells(self) -> tuple[str, ...]:
        """Its row of the closing table."""
        how = "" if self.receipt is None else "reused" if self.reused else "ran"
        time = f"{self.receipt.seconds:.1f} s" if self.receipt and not self.reused else ""
        return self.step.name, self.verdict, how, time, self.summary


HEADINGS = ("step", "verdict", "how", "time", "summary")
