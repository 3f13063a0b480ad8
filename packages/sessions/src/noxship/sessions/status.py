"""`status`: each step's state, for people and for CI."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from noxship.context import Context, Session
from noxship_core import Project
from noxship_core.wording import counted, listed
from noxship_engine.gate import StepStatus
from noxship_release import is_about_a_wheel


def show(context: Context, options: Namespace) -> None:
    gate, project = context.gate(), context.project
    statuses, problems = [gate.status(step) for step in context.plan.steps], gate.verdict().problems
    lines = _lines(project) if any(line.name for line in project.lines) else []
    if options.json:
        steps = [_as_json(context, status) for status in statuses]
        print(
            json.dumps(
                {"ready": not problems, "steps": steps, "jobs": _jobs(context)}
                | ({"packages": lines} if lines else {}),
                indent=2,
            )
        )
        return
    # The table shows the other problems, each of which is a step's.
    context.console.findings([*gate.idle_waivers(is_about_a_wheel), *(p for p in problems if p.session)])
    rows = [
        (branch + status.step.key, status.state, status.reason + _aside(status))
        for branch, status in _tree(statuses, None, "")
    ]
    context.console.table(("step", "state", "why"), rows)
    if lines:
        cells = [(line["name"] or "the others", line["tag"] or "none", _changed(line)) for line in lines]
        context.console.table(("package", "last release", "since then"), cells)
    context.console.next(project.command("release") if problems else project.command("tag", "patch"))


def _lines(project: Project) -> list[dict[str, Any]]:
    """What each line of versions has committed since its last release."""
    from noxship_release.unreleased import Unreleased

    unreleased = Unreleased(project, "HEAD")
    return [
        {
            "name": line.name,
            "packages": line.members,
            "tag": last and last.tag,
            "changed": not last or bool(files),
            "files": files,
        }
        for line in project.lines
        for last, files in [(project.releases.last(line), list(unreleased.files(line)))]
    ]


def _changed(line: dict[str, Any]) -> str:
    if files := line["files"]:
        return f"{counted(len(files), 'file')} changed: {listed(files, 2)}"
    return "unchanged" if line["tag"] else "never released"


def _tree(statuses: list[StepStatus], parent: str | None, indent: str) -> list[tuple[str, StepStatus]]:
    """The plan as a drawing: each step hangs under the last of its needs."""
    children = [s for s in statuses if (s.step.needs[-1] if s.step.needs else None) == parent]
    lines = []
    for child in children:
        branch, stem = (
            ("", "") if parent is None else ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        )
        lines += [(indent + branch, child), *_tree(statuses, child.step.name, indent + stem)]
    return lines


def _aside(status: StepStatus) -> str:
    return "" if status.step.release else " (does not count for a release)"


def _as_json(context: Context, status: StepStatus) -> dict[str, object]:
    step = status.step
    return {
        "name": step.name,
        "session": context.project.prefix + step.name,
        "kind": step.kind,
        "device": step.device or "cpu",
        "needs": step.needs,
        "release": step.release,
        "state": status.state,
        "reason": status.reason,
    }


def _jobs(context: Context) -> list[dict[str, str]]:
    """A CI matrix that covers every step: one job for each kind and device, so that steps share set-up."""
    plan = context.plan
    steps = (step for step in plan.steps if step.name not in plan.on_demand)
    jobs = dict.fromkeys((s.kind if plan.kind_of(s).description else s.name, s.device) for s in steps)
    return [{"session": context.project.prefix + name, "device": device or "cpu"} for name, device in jobs]


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a CI matrix")


SESSIONS = [Session("status", "Show each step as passed, failed, or stale and why", show, _options)]
