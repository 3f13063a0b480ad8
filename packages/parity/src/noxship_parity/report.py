"""One self-contained HTML page: the findings, and a heat map of layouts by parameters."""

import math
import re
from collections.abc import Iterator, Sequence
from html import escape

from noxship_core import Finding
from noxship_parity.layouts import NAMES
from noxship_parity.verdicts import Comparison, Verdict

STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 24px }
h1 { font-size: 20px; margin: 0 } h2 { font-size: 16px; margin: 22px 0 6px }
p { margin: 6px 0 } pre { white-space: pre-wrap; font-size: 12px }
details { border-left: 4px solid #b3261e; background: #fcf1f0; padding: 6px 12px; margin: 10px 0 }
details.warning { border-color: #9a6700; background: #fff8e5 }
table { border-spacing: 1px; font: 11px/13px ui-monospace, monospace }
thead { position: sticky; top: 0; background: #fff }
th { font-weight: normal; text-align: right; padding-right: 8px; white-space: nowrap }
td, .key span { min-width: 19px; padding: 0; text-align: center }
.key span { display: inline-block; margin: 0 5px 0 14px } .key span:first-child { margin-left: 0 }
.one { color: #98a2b0 } .none { background: #eceef1 }
.e0 { background: #e6f1f8 } .e1 { background: #b5d6ea } .e2 { background: #6aaad2 }
.e3 { background: #f0883e; color: #000 } .e4 { background: #b3261e; color: #fff }
tr.first > * { border-top: 6px solid #fff } tbody tr:hover th { font-weight: bold }
"""
CROSS = "&times;"
KEY = (
    '<p class="key"><span class="e0">&nbsp;</span>under 1% of the tolerance'
    '<span class="e1">&nbsp;</span>under 10%<span class="e2">&nbsp;</span>within it'
    f'<span class="e3">{CROSS}</span>up to 10 times it<span class="e4">{CROSS}</span>beyond, or no value'
    '<span class="none">&nbsp;</span>not run</p>'
)


def page(name: str, summary: str, findings: Sequence[Finding], verdicts: Sequence[Verdict]) -> str:
    labels = dict.fromkeys(verdict.case.label for verdict in verdicts)
    variants = [[v for v in verdicts if v.case.label == label] for label in labels]
    variants.sort(key=lambda cases: all(verdict.state != "failed" for verdict in cases))
    parts = [
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>parallel-{escape(name)}</title>',
        f"<style>{STYLE}</style><h1>parallel-{escape(name)}</h1><p>{escape(summary)}</p>",
        *map(_finding, findings),
        KEY,
        *(line for cases in variants for line in _heat_map(sorted(cases, key=lambda v: v.case.layout))),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _finding(finding: Finding) -> str:
    return (
        f'<details class="{"warning" if finding.warning else "failure"}">'
        f"<summary><b>{escape(finding.message)}</b><br>{escape(finding.mend)}</summary>"
        f"<pre>{escape(finding.detail)}</pre><code>{escape(finding.id)}</code></details>"
    )


def _heat_map(verdicts: Sequence[Verdict]) -> Iterator[str]:
    yield f"<h2>{escape(verdicts[0].case.label or 'Relative error against one rank')}</h2><table><thead>"
    for dimension in NAMES:
        sizes = (verdict.case.layout.sizes[dimension] for verdict in verdicts)
        yield _row(dimension, [f"<td><b>{n}</b></td>" if n > 1 else '<td class="one">1</td>' for n in sizes])
    yield "</thead><tbody>"
    for columns in ([v.scalars for v in verdicts], [v.gradients for v in verdicts]):
        names = sorted({name for column in columns for name in column}, key=_naturally)
        for index, name in enumerate(names):
            cells = [_cell(v, column.get(name)) for v, column in zip(verdicts, columns, strict=True)]
            yield _row(name, cells, first=index == 0)
    yield "</tbody></table>"


def _row(name: str, cells: Sequence[str], *, first: bool = False) -> str:
    start = '<tr class="first">' if first else "<tr>"
    return f'{start}<th scope="row">{escape(name)}</th>{"".join(cells)}</tr>'


def _cell(verdict: Verdict, comparison: Comparison | None) -> str:
    if verdict.breakdown:
        shade, mark, text = "e4", "!", verdict.breakdown.cause
    elif comparison is None:
        shade, mark, text = "none", "", verdict.skipped or "not reported"
    elif comparison.fault:
        near = comparison.tolerance < comparison.error <= 10 * comparison.tolerance
        shade, mark, text = "e3" if near else "e4", CROSS, comparison.fault
    else:
        share = comparison.error / (comparison.tolerance or math.inf)
        value = "" if comparison.value is None else f"{comparison.value:.6g}, "
        shade, mark, text = f"e{(share >= 0.01) + (share >= 0.1)}", "", f"{value}error {comparison.error:.1e}"
    return f'<td class="{shade}" title="{verdict.case.layout}: {escape(text)}">{mark}</td>'


def _naturally(name: str) -> list[str | int]:
    """Layer 2 before layer 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
