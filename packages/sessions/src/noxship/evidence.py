"""The evidence page: all that a release or a rehearsal found, in one file that needs no other."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from noxship_core import Finding, Project, pages
from noxship_core.files import write_atomic
from noxship_core.findings import blocking
from noxship_core.sections import Cell, Section
from noxship_core.wording import counted
from noxship_engine.outcomes import Outcome

_STATES = {"passed": "passed", "failed": "failed", "skipped": "warning", "not run": "idle"}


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
    tally: dict[str, Sequence[object]]
    tally = {"error": errors, "warning": warnings, "waived finding": waived, "skipped step": skipped}
    counts = [counted(len(items), noun) for noun, items in tally.items() if items]
    tables = [
        Section("Waivers", ("finding", "what it covers", "reason"), [*_waivers(project, waived)]),
        Section("Skipped steps", ("step", "reason"), [(o.step.name, o.summary) for o in skipped]),
        Section("Distributions", ("file", "SHA-256"), list(distributions.items())),
    ]
    passed = outcomes[-1].verdict == "passed"
    parts = [
        pages.header(
            title,
            f"{'Passed' if passed else 'Stopped'}: {outcomes[-1].summary}",
            ", ".join(counts) or "No finding, no waiver and no skipped step",
            state="passed" if passed else "failed",
        ),
        _timeline(outcomes),
        pages.findings([*errors, *warnings]),
        *(pages.table(section, level=2) for section in tables if section.rows),
        *(_step(o.step.key, [*_sections(project, o)]) for o in outcomes if o.receipt),
    ]
    path = project.state / "evidence" / f"{name}.html"
    write_atomic(path, pages.page(title, parts).replace(f"{project.root}/", "").encode(errors="replace"))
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


def _timeline(outcomes: Sequence[Outcome]) -> str:
    """A row for each step, with a bar for when it ran."""
    spans = {o.step.name: (o.started, o.receipt.seconds) for o in outcomes if o.receipt and not o.reused}
    first = min((start for start, _ in spans.values()), default=0)
    total = max((start + seconds - first for start, seconds in spans.values()), default=0) or 1
    rows = []
    for outcome in outcomes:
        name, verdict, how, time, summary = map(pages.text, outcome.cells)
        state, bar = _STATES[outcome.verdict], ""
        if span := spans.get(outcome.step.name):
            place = f"left:{(span[0] - first) / total:.1%};width:{span[1] / total:.1%}"
            bar = f'<i class="{state}" style="{place}"></i>'
        rows.append(
            f'<li><code>{name}</code><b class="{state}">{verdict}</b><span class="summary">{summary}</span>'
            f'<span class="bar">{bar}</span><span class="time">{time or how}</span></li>'
        )
    return f'<h2>Steps</h2><ol class="timeline">{"".join(rows)}</ol>'


def _step(name: str, sections: Sequence[Section]) -> str:
    return (
        f"<h2><code>{pages.text(name)}</code></h2>{''.join(map(pages.table, sections))}" if sections else ""
    )
