"""The evidence page: all that a release or a rehearsal found, in one file that needs no other."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from noxship.evidence import html
from noxship_core import Finding, Project
from noxship_core.files import write_atomic
from noxship_core.findings import blocking
from noxship_core.sections import Cell, Section
from noxship_core.wording import counted
from noxship_engine.outcomes import Outcome


def write(
    project: Project,
    name: str,
    title: str,
    outcomes: Sequence[Outcome],
    findings: Sequence[Finding] = (),
    distributions: Mapping[str, str] = {},
) -> Path:
    """The last outcome is the tag's. `findings` belong to no step. `distributions` are SHA-256 by file."""
    found = [*findings, *(f for o in outcomes if o.receipt for f in o.receipt.result.findings)]
    errors, warnings = blocking(found, project.waivers), [f for f in found if f.warning]
    waived = [f for f in found if not f.warning and f not in errors]
    skipped = [outcome for outcome in outcomes if outcome.verdict == "skipped"]
    tally = {"error": errors, "warning": warnings, "waived finding": waived, "skipped step": skipped}
    counts = [counted(len(items), noun) for noun, items in tally.items() if items]
    tables = [
        Section("Waivers", ("finding", "what it covers", "reason"), [*_waivers(project, waived)]),
        Section("Skipped steps", ("step", "reason"), [(o.step.name, o.summary) for o in skipped]),
        Section("Distributions", ("file", "SHA-256"), list(distributions.items())),
    ]
    parts = [
        html.banner(title, outcomes[-1], counts),
        html.timeline(outcomes),
        html.findings([*errors, *warnings]),
        *(html.table(section, level=2) for section in tables if section.rows),
        *(html.step(o.step.key, [*_sections(project, o)]) for o in outcomes if o.receipt),
    ]
    path = project.state / "evidence" / f"{name}.html"
    write_atomic(path, html.page(title, parts).replace(f"{project.root}/", "").encode(errors="replace"))
    return path


def _waivers(project: Project, waived: Sequence[Finding]) -> Iterator[tuple[str | Cell, ...]]:
    for finding in waived:
        yield finding.id, f"{finding.place}: {finding.message}", project.waivers[finding.id]


def _sections(project: Project, outcome: Outcome) -> Iterator[Section]:
    assert outcome.receipt
    if facts := outcome.receipt.result.evidence:
        yield Section("", rows=list(facts.items()))
    for kind in project.kinds:
        if kind.name == outcome.step.kind:
            yield from kind.sections(outcome.receipt)
