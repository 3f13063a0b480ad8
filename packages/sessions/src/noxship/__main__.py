"""The `noxship` command. Its one job is `init`: everything else is a nox session."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from noxship import sessions
from noxship.console import Console
from noxship.kinds import KINDS
from noxship_core import UserError
from noxship_core.errors import printable
from noxship_engine.plan import Plan
from noxship_init.notes import report
from noxship_init.proposal import propose


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _init(_parser().parse_args(arguments))
    except (UserError, OSError) as error:
        print(printable(f"error: {UserError.of(error)}"), file=sys.stderr)
        return 1
    return 0


def _parser() -> ArgumentParser:
    parser = ArgumentParser("noxship", description="Adopt noxship. After that, `nox -l` lists what it does.")
    about = "Write noxfile.py and [tool.noxship] from what the repository in this folder holds"
    init = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "init", help=about, description=about
    )
    init.add_argument("--dry-run", action="store_true", help="show the diff and write nothing")
    init.add_argument(
        "--from",
        action="append",
        default=[],
        dest="builds",
        metavar="FILE",
        help="a Dockerfile or a build script to translate, in place of the main ones; may be repeated",
    )
    init.add_argument("--ci", choices=["github"], help="also write a workflow that checks and releases")
    return parser


def _session_names(plan: Plan) -> list[str]:
    return [session.name for session in sessions.of(plan) if not session.optional]


def _init(options: Namespace) -> None:
    builds = [os.path.relpath(file) for file in options.builds]
    proposal = propose(Path.cwd(), builds, KINDS, _session_names, ci=bool(options.ci))
    console = Console(proposal.project)
    for line in report(proposal.notes):
        console.say(line)
    for title, names in {
        "Read": proposal.builds,
        "Kept": proposal.kept,
        "Steps": proposal.plan.by_name,
    }.items():
        if names:
            console.say(f"{title}: {', '.join(names)}")
    for addition in proposal.additions:
        if options.dry_run:
            console.say(f"\n{addition.diff()}")
        else:
            addition.write()
            console.say(f"Wrote {addition.name}")
    for number, text in enumerate(proposal.decisions, 1):
        console.say("\nFor you to decide:\n" * (number == 1) + f"  {number}. {text}")
    if not proposal.additions:
        console.say("Nothing to add")
    elif not options.dry_run:
        console.next(proposal.project.command("lock"))


if __name__ == "__main__":
    sys.exit(main())
