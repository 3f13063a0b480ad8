"""Annotations and the job summary, where the run is a GitHub Actions job."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from noxship_core import Finding, Project
from noxship_core.errors import redact
from noxship_core.findings import blocking
from noxship_core.markup import markdown, markdown_table
from noxship_core.wording import clipped
from noxship_engine.outcomes import HEADINGS, Outcome


def annotate(project: Project, finding: Finding) -> None:
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    properties = {"title": finding.id or "noxship"}
    path, line = re.fullmatch(r"([^:]*)(?::(\d+))?.*", finding.place, re.DOTALL).groups()  # type: ignore[union-attr]
    if os.path.isfile(file := project.root / path):  # noqa: PTH113 (it takes any text without raising)
        properties["file"] = os.path.relpath(file, os.environ.get("GITHUB_WORKSPACE", project.root))
        properties |= {"line": line} if line else {}
    where = ",".join(f"{key}={_escaped(value, ':,')}" for key, value in properties.items())
    text = _escaped(clipped(redact(f"{finding.place}: {finding.message}\n{finding.mend}"), 4_000))
    print(f"::{'warning' if finding.warning else 'error'} {where}::{text}", file=sys.stdout, flush=True)


def summarise(project: Project, outcomes: Sequence[Outcome]) -> None:
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    findings = (f for outcome in outcomes if outcome.receipt for f in outcome.receipt.result.findings)
    lines = [markdown_table(HEADINGS, [outcome.cells for outcome in outcomes]), ""]
    lines += [
        f"- {markdown(f'{f.place}: {f.message}. {f.mend}')}" for f in blocking(findings, project.waivers)
    ]
    with Path(path).open("a", encoding="utf-8") as summary:
        summary.write(redact("\n".join(lines)) + "\n")


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda match: f"%{ord(match[0]):02X}", redact(text))
