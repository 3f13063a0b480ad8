"""Findings, and the waivers that excuse them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import Struct

from noxship_core.config import Table
from noxship_core.errors import UserError


class Finding(Struct, frozen=True, omit_defaults=True):
    """One thing that is wrong."""

    id: str
    """Made from content, never from line numbers, so that a waiver survives unrelated edits."""
    place: str
    """`path` or `path:line` from the project's root where there is one, else a name."""
    message: str
    mend: str
    """How to fix it. Receipts store it under this name."""
    detail: str = ""
    """Preformatted lines: a diff, a table, the end of a log."""
    waivable: bool = True
    warning: bool = False
    """Shown, but no reason to fail."""
    session: str = ""
    """The session that fixes it, where running the step again would not."""
    step: str = ""
    """For a finding made before the steps run: the step whose skip turns it into a warning."""
    before: str = ""
    after: str = ""
    """For a check that got weaker: what it was, and what it is. The tag records both with a waiver."""

    @classmethod
    def of(cls, id: str, error: UserError, *, warning: bool = False) -> "Finding":
        """An error, where the work goes on to find the others. It cannot be waived."""
        return cls(id, error.place, error.cause, error.mend, error.detail, waivable=False, warning=warning)


class Refused(UserError):
    """Findings that stop work which is no step. They are shown as a step's are, and may be waived."""

    def __init__(self, place: str, cause: str, findings: list[Finding]) -> None:
        detail = "\n".join(f"{each.place}: {each.message} ({each.id})" for each in findings)
        super().__init__(place, cause, "Fix or waive each finding.", detail)
        self.findings = findings


class Waiver(Table):
    """One entry of `[[tool.noxship.waive]]`."""

    finding: str
    reason: str

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a waiver needs a reason")


def blocking(findings: Iterable[Finding], waivers: Mapping[str, str]) -> list[Finding]:
    """The findings that fail a step."""
    return [f for f in findings if not f.warning and not (f.waivable and f.id in waivers)]


def sized(id: str, size: float, waivers: Mapping[str, str]) -> str:
    """The id of a fault that can grow, such as an error: `ID~SIZE`, with room for twice its size.

    Where a waiver of the same fault has room for it, that waiver's id is the result, so that noise voids no
    waiver and a much larger fault needs a new one. A waiver with no size has room for any finite size.
    """
    for waiver in waivers:
        stem, _, room = waiver.partition("~")
        with suppress(ValueError):
            if stem == id and (size <= float(room) if room else size < float("inf")):
                return waiver
    return f"{id}~{2 * size:.2g}"
