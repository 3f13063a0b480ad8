"""`patch-coverage`: each hunk of a series, with the steps that ran it."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from msgspec.structs import replace

from noxship.context import Context, Session
from noxship_core.wording import listed
from noxship_patches.config import named
from noxship_patches.coverage.counts import Coverage, shortfall


def show(context: Context, options: Namespace) -> None:
    project, plan, console = context.project, context.plan, context.console
    place = project.command("patch-coverage")
    names = [plan.named("patches", options.name, place=place)] if options.name else plan.of_kind("patches")
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        outcomes = context.perform(names)
        # A series for other hardware need not apply, unless it is the one that was asked for.
        series = [o.receipt for o in outcomes if o.receipt and o.receipt.result.outputs]
        if any(o.step.release or options.name for o in outcomes if o.receipt not in series):
            context.report(outcomes)
    gate = context.gate()
    statuses = [gate.status(step) for step in plan.steps if not plan.kind_of(step).on_demand]
    current = [status for status in statuses if status.state == "passed"]
    found = {}
    for receipt in series:
        coverage = Coverage(receipt, (status.receipt for status in current if status.receipt))
        counted = Coverage(receipt, (s.receipt for s in current if s.receipt and s.step.release))
        absent = {s.step.name for s in statuses if _builds_on(context, s.step.name, receipt.step)}
        absent -= {status.step.name for status in current}
        found[coverage.name] = _as_json(context, coverage, counted, sorted(absent))
        if not options.json:
            rows = [(h.place, h.file, h.share, ", ".join(h.steps) or "-", h.gaps) for h in coverage.hunks]
            console.table(("hunk", "file", "ran", "by", "lines not run"), rows)
            console.say(f"{coverage.name}: {coverage.summary}")
            if counted.ran != coverage.ran:
                console.say(f"The steps that count for a release ran {counted.ran} ({counted.percent:g}%).")
            if absent:
                console.say(
                    f"Not counted, for lack of a current, passing receipt: {listed(sorted(absent), 10)}."
                )
            console.findings(replace(each, warning=True, detail="") for each in shortfall(project, counted))
    if options.json:
        print(json.dumps({"upstreams": found}, indent=2))
    elif not names:
        console.say("No upstream is configured.")


def _builds_on(context: Context, name: str, other: str) -> bool:
    needs = {need for step in context.plan.by_name[name] for need in step.needs}
    return other in needs or any(_builds_on(context, need, other) for need in needs)


def _as_json(context: Context, coverage: Coverage, counted: Coverage, absent: list[str]) -> dict[str, object]:
    hunks = [
        {"patch": hunk.patch, "line": hunk.line, "file": hunk.file, "header": hunk.header}
        | {"lines": len(hunk.lines), "ran": hunk.ran, "missed": hunk.missed}
        | {"other_lines": hunk.other, "steps": hunk.steps}
        for hunk in coverage.hunks
    ]
    return {
        "lines": coverage.total,
        "ran": coverage.ran,
        "percent": coverage.percent,
        "release_percent": counted.percent,
        "required_percent": named(context.project, coverage.name).config.coverage,
        "other_lines": coverage.other,
        "steps_without_receipt": absent,
        "hunks": hunks,
    }


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="one upstream; with none, all of them")
    parser.add_argument("--json", action="store_true", help="print JSON")


SESSIONS = [
    Session("patch-coverage", "List each hunk with the steps that ran it", show, _options, optional=True)
]
