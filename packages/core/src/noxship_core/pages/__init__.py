"""Self-contained HTML pages. Every text passes through `text`."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from noxship_core.errors import redact
from noxship_core.findings import Finding
from noxship_core.sections import Cell, Section

_LONG = 16
"""A table with more rows than this is folded, unless something in it failed."""


def page(title: str, parts: Sequence[str]) -> str:
    style = Path(__file__).with_name("style.css").read_text("utf-8")
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    body = "\n".join(filter(None, parts))
    return (
        f'<!doctype html>\n<html lang="en">{head}<title>{text(title)}</title>\n'
        f"<style>\n{style}</style>\n<main>\n{body}\n</main></html>\n"
    )


def header(title: str, *lines: str, state: str = "idle") -> str:
    paragraphs = "".join(f"<p>{text(line)}</p>" for line in lines)
    return f'<header class="{state}"><h1>{text(title)}</h1>{paragraphs}</header>'


def findings(found: Sequence[Finding]) -> str:
    cards = (
        f'<article class="{"warning" if finding.warning else "failed"}">'
        f"<p><b>{text(finding.place)}</b>: {text(finding.message)}</p>"
        + (f"<pre>{text(finding.detail)}</pre>" if finding.detail else "")
        + f"<p>{text(finding.mend)}</p><code>{text(finding.id)}</code></article>"
        for finding in found
    )
    return f"<h2>Findings</h2>{''.join(cards)}" if found else ""


def table(section: Section, level: int = 3) -> str:
    cells = [cell for row in section.rows for cell in row if isinstance(cell, Cell)]
    kind = "heat" if any(cell.heat is not None for cell in cells) else "plain"
    head = "".join(f'<th scope="col"><span>{text(heading)}</span></th>' for heading in section.headings)
    rows = "".join(
        f"<tr>{_cell(row[0], 'th')}{''.join(_cell(cell, 'td') for cell in row[1:])}</tr>"
        for row in section.rows
    )
    body = f'<div class="scroll"><table class="{kind}"><thead><tr>{head}</tr></thead>{rows}</table></div>'
    body = (f'<p class="note">{text(section.note)}</p>' if section.note else "") + body
    title = f"<h{level}>{text(section.title)}</h{level}>" if section.title else ""
    if len(section.rows) <= _LONG or level == 2 or any(cell.state == "failed" for cell in cells):
        return title + body
    return f"<details><summary>{title} {len(section.rows)} rows</summary>{body}</details>"


def _cell(cell: str | Cell, tag: str) -> str:
    if isinstance(cell, str):
        return f"<{tag}>{text(cell)}</{tag}>"
    # Errors spread over powers of ten, and so do the shades.
    shade = "" if cell.heat is None else f"heat{(cell.heat >= 0.01) + (cell.heat >= 0.1)}"
    tooltip = f' title="{text(cell.tooltip)}"' if cell.tooltip else ""
    return f'<{tag} class="{cell.state} {shade}"{tooltip}>{text(cell.text)}</{tag}>'


def text(plain: str) -> str:
    return escape(redact(plain))
