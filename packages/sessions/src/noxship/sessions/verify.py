"""`verify`: a tag's record, checked against its commit."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from noxship.context import Context, Failed, Session
from noxship_core import Project
from noxship_core.processes import Log
from noxship_core.versions import Line
from noxship_engine.fingerprints import Fingerprints, parts
from noxship_engine.plan import Plan

if TYPE_CHECKING:
    from noxship_release.verification import Expected


def _verify(context: Context, options: Namespace) -> None:
    from noxship_release.verification import verify

    project, console = context.project, context.console
    log = Log(
        project.log_file("verify"),
        (lambda text: None) if options.json else partial(console.working, "verify"),
    )
    record, checks = verify(project, options.tag, _expected, log)
    failed = [check.name for check in checks if check.state == "failed"]
    if options.json:
        answer = {"tag": options.tag, "verified": not failed, "checks": checks, "record": record}
        print(json.dumps(msgspec.to_builtins(answer), indent=2))
    else:
        console.table(
            ("check", "result", "detail"), [(c.name, c.state, " ".join(c.detail.split())) for c in checks]
        )
        verdict = (
            f"does not match its commit: {', '.join(failed)}"
            if failed
            else "matches its commit, as far as checked"
        )
        console.say(f"{options.tag} {verdict}.")
    if failed:
        raise Failed


def _expected(past: Project, line: Line) -> "Expected":
    from noxship_release.record import Fingerprint
    from noxship_release.selection import concerning
    from noxship_release.verification import Expected

    plan = Plan.of(past)
    plan = plan.demanding(concerning(past, [line], plan.steps))
    fingerprints = Fingerprints(past, plan)
    # The noxfile's own sessions are those of today's noxfile, not the commit's.
    demanded = [name for name in plan.release if plan.kind_of(plan.by_name[name][0]).description]
    return Expected(
        demanded, {(s.name, s.device): Fingerprint(*parts(fingerprints.tree(s))) for s in plan.steps}
    )


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("tag", help="the release's tag")
    parser.add_argument("--json", action="store_true", help="print the checks and the record as JSON")


SESSIONS = [Session("verify", "Check a tag's record against its commit", _verify, _options, optional=True)]
