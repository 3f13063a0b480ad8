"""The evidence page's parts as HTML. Every text passes through `_text`."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from noxship_core import Finding
from noxship_core.errors import redact
from noxship_core.sections import Cell, Section
from noxship_engine.outcomes import Outcome

_STATES = {"passed": "passed", "failed": "failed", "skipped": "warning", "not run": "idle"}
_LONG = 16
"""A table with more rows than this is folded, unless something in it failed."""


def page(title: str, parts: Sequence[str]) -> str:
    style = Path(__file__).with_name("style.css").read_text("utf-8")
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    body = "\n".join(filter(None, parts))
    return (
        f'<!doctype html>\n<html lang="en">{head}<title>{_text(title)}</title>\n'
        f"<style>\n{style}</style>\n<main>\n{body}\n</main></html>\n"
    )


def banner(title: str, tag: Outcome, counts: Sequence[str]) -> str:
    passed = tag.verdict == "passed"
    return (
        f'<header class="{"passed" if passed else "failed"}"><h1>{_text(title)}</h1>'
        f"<p><b>{'Passed' if passed else 'Stopped'}</b>: {_text(tag.summary)}</p>"
        f"<p>{_text(', '.join(counts) or 'No finding, no waiver and no skipped step')}</p></header>"
    )


def timeline(outcomes: Sequence[Outcome]) -> str:
    """A row for each step, with a bar for when it ran."""
    spans = {o.step.name: (o.started, o.receipt.seconds) for o in outcomes if o.receipt and not o.reused}
    first = min((start for start, _ in spans.values()), default=0)
    total = max((start + seconds - first for start, seconds in spans.values()), default=0) or 1
    rows = []
    for outcome in outcomes:
        name, verdict, how, time, summary = map(_text, outcome.cells)
        state, bar = _STATES[outcome.verdict], ""
        if span := spans.get(outcome.step.name):
            place = f"left:{(span[0] - first) / total:.1%};width:{span[1] / total:.1%}"
            bar = f'<i class="{state}" style="{place}"></i>'
        rows.append(
            f'<li><code>{name}</code><b class="{state}">{verdict}</b><span class="summary">{summary}</span>'
            f'<span class="bar">{bar}</span><span class="time">{time or how}</span></li>'
        )
    return f'<h2>Steps</h2><ol class="timeline">{"".join(rows)}</ol>'


def findings(found: Sequence[Finding]) -> str:
    cards = (
        f'<article class="{"warning" if finding.warning else "failed"}">'
        f"<p><b>{_text(finding.place)}</b>: {_text(finding.message)}</p>"
        + (f"<pre>{_text(finding.detail)}</pre>" if finding.detail else "")
        + f"<p>{_text(finding.mend)}</p><code>{_text(finding.id)}</code></article>"
        for finding in found
    )
    return f"<h2>Findings</h2>{''.join(cards)}" if found else ""


def step(name: str, sections: Sequence[Section]) -> str:
    return f"<h2><code>{_text(name)}</code></h2>{''.join(map(table, sections))}" if sections else ""


def table(section: Section, level: int = 3) -> str:
    cells = [cell for row in section.rows for cell in row if isinstance(cell, Cell)]
    kind = "heat" if any(cell.heat is not None for cell in cells) else "plain"
    head = "".join(f'<th scope="col"><span>{_text(heading)}</span></th>' for heading in section.headings)
    rows = "".join(
        f"<tr>{_cell(row[0], 'th')}{''.join(_cell(cell, 'td') for cell in row[1:])}</tr>"
        for row in section.rows
    )
    body = f'<div class="scroll"><table class="{kind}"><thead><tr>{head}</tr></thead>{rows}</table></div>'
    body = (f'<p class="note">{_text(section.note)}</p>' if section.note else "") + body
    title = f"<h{level}>{_text(section.title)}</h{level}>" if section.title else ""
    if len(section.rows) <= _LONG or level == 2 or any(cell.state == "failed" for cell in cells):
        return title + body
    return f"<details><summary>{title} {len(section.rows)} rows</summary>{body}</details>"


def _cell(cell: str | Cell, tag: str) -> str:
    if isinstance(cell, str):
        return f"<{tag}>{_text(cell)}</{tag}>"
    # Errors spread over powers of ten, and so do the shades.
    shade = "" if cell.heat is None else f"heat{(cell.heat >= 0.01) + (cell.heat >= 0.1)}"
    tooltip = f' title="{_text(cell.tooltip)}"' if cell.tooltip else ""
    return f'<{tag} class="{cell.state} {shade}"{tooltip}>{_text(cell.text)}</{tag}>'


def _text(text: str) -> str:
    return escape(redact(text))
