"""`status`: how each step stands, for people and for CI."""

import json
from argparse import ArgumentParser, Namespace

from noxship.context import Context, Session
from noxship.gate import Standing


def status(context: Context, options: Namespace) -> None:
    gate, project = context.gate(), context.project
    standings, problems = [gate.standing(step) for step in context.plan.steps], gate.verdict().problems
    if options.json:
        steps = [_as_json(context, standing) for standing in standings]
        print(json.dumps({"ready": not problems, "steps": steps, "jobs": _jobs(context)}, indent=2))
        return
    context.console.findings(gate.idle_waivers())
    rows = [
        (branch + standing.step.key, standing.state, standing.reason + _aside(standing))
        for branch, standing in _tree(standings, None, "")
    ]
    context.console.table(("step", "state", "why"), rows)
    context.console.next(project.command("release") if problems else project.command("tag", "patch"))


def _tree(standings: list[Standing], parent: str | None, indent: str) -> list[tuple[str, Standing]]:
    """The plan as a drawing: each step hangs under the last of its needs."""
    children = [s for s in standings if (s.step.needs[-1] if s.step.needs else None) == parent]
    lines = []
    for child in children:
        branch, stem = (
            ("", "") if parent is None else ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        )
        lines += [(indent + branch, child), *_tree(standings, child.step.name, indent + stem)]
    return lines


def _aside(standing: Standing) -> str:
    return "" if standing.step.release else " (does not count for a release)"


def _as_json(context: Context, standing: Standing) -> dict[str, object]:
    step = standing.step
    return {
        "name": step.name,
        "session": context.project.prefix + step.name,
        "kind": step.kind,
        "device": step.device or "cpu",
        "needs": step.needs,
        "release": step.release,
        "state": standing.state,
        "reason": standing.reason,
    }


def _jobs(context: Context) -> list[dict[str, str]]:
    """A CI matrix that covers every step: one job for each kind and device, so that steps share set-up."""
    steps = (step for step in context.plan.steps if step.name not in context.plan.on_demand)
    jobs = dict.fromkeys((step.name if step.kind == "session" else step.kind, step.device) for step in steps)
    return [{"session": context.project.prefix + name, "device": device or "cpu"} for name, device in jobs]


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a CI matrix")


SESSIONS = [Session("status", "Show each step as passed, failed, or stale and why", status, _options)]
