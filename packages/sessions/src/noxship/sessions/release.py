"""`release` and `tag`: one checklist, in which `tag` leaves out running the steps."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import TYPE_CHECKING

from noxship.context import Context, Session
from noxship.sessions import publish
from noxship_core import UserError

if TYPE_CHECKING:
    from noxship.checklist import Checklist


def _release(context: Context, run: "Checklist") -> None:
    from noxship_release import staging, transaction
    from noxship_release.git import checkout, locking

    with locking.exclusive(checkout.Checkout(run.project).git):
        if staged := transaction.resume(run.project, run.request):
            run.resume(staged)
        else:
            draft, evidence = run.check()
        with run.tagging() as log:
            staged = staged or staging.stage(draft, evidence, log)
            result, next_command = transaction.finish(staged, log, push=run.options.push)
    run.close(result)
    if run.options.publish:
        publish.publish(context, list(staged.tags))
    elif run.options.push and staged.tags and "publish" in run.project.config:
        run.console.next(run.project.command("publish"))
    else:
        run.console.next(next_command)


def _rehearse(run: "Checklist") -> None:
    from noxship_release import staging

    draft, evidence = run.check()
    with run.tagging() as log:
        result, reused = staging.rehearse(draft, evidence, log, rerun=run.options.rerun)
    run.close(result, reused=reused)
    if run.obstacles:
        run.console.say(
            f"A release would be refused. First fix what is warned of above: {', '.join(run.obstacles)}."
        )
    else:
        run.console.next(run.command("release", run.request.word))


def _undo(context: Context, options: Namespace) -> None:
    from noxship_release.git import checkout, locking
    from noxship_release.undo import undo

    if any(value for name, value in vars(options).items() if name not in ("undo", "dry_run")):
        raise UserError(
            "--undo", "takes back the whole release at HEAD", "Give it no argument but --dry-run."
        )
    with locking.exclusive(checkout.Checkout(context.project).git):
        for thing in undo(context.project, dry_run=options.dry_run):
            context.console.say(f"{'Would remove' if options.dry_run else 'Removed'} {thing}")


def _run(session: str, context: Context, options: Namespace) -> None:
    from noxship.checklist import Checklist, Policy

    if options.publish and not options.undo:
        publish.check_arguments(context, options)
    if options.undo:
        _undo(context, options)
    elif options.dry_run or options.version is None:
        _rehearse(Checklist(session, context, options, Policy("Rehearsing", "Rehearsal", strict=False)))
    else:
        _release(context, Checklist(session, context, options, Policy("Releasing", "Release", strict=True)))


def _options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "version",
        nargs="?",
        help="major, minor, patch, rc, post, current or a version; with none, rehearse a patch",
    )
    package = "release this package or its line, as NAME or NAME=VERSION"
    add("--package", action="append", default=[], metavar="NAME", help=package)
    add("--dry-run", action="store_true", help="rehearse: do everything but move a ref")
    add("--prepare", action="store_true", help="make the release commit on a new branch, and no tag")
    add("--push", action="store_true", help="push the branch and the tag together")
    add("--publish", action="store_true", help="after the push, run the targets of [tool.noxship.publish]")
    skip = "leave out a step or a kind of step; the tag records the reason"
    add("--skip", action="append", default=[], metavar="STEP=REASON", help=skip)
    add("--rerun", action="store_true", help="reuse nothing from earlier runs")
    add("--undo", action="store_true", help="take back the release at HEAD, if no remote has it")


SESSIONS = [
    Session(name, description, partial(_run, name), _options)
    for name, description in {
        "release": "Run every step, then bump, commit and tag; with no version, rehearse",
        "tag": "Bump, commit and tag from the receipts, running no step",
    }.items()
]
