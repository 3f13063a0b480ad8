"""`publish`: the targets of `[tool.noxship.publish]`, for a release that is pushed."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial

from noxship.context import Context, Failed, Session
from noxship_core import UserError
from noxship_core.errors import redact
from noxship_core.processes import Log


def publish(context: Context, tags: Sequence[str], *, dry_run: bool = False) -> None:
    """With no tags, those of HEAD."""
    from noxship_release.publish.publisher import Publisher, releases

    project, console = context.project, context.console
    log = Log(project.log_file("publish"), partial(console.working, "publish"))
    for release in releases(project, tags):
        publisher, rows = Publisher(project, release, log), []
        try:
            for done in publisher.run(dry_run=dry_run):
                verdict = "done earlier" if done.earlier else "not run" if dry_run else "done"
                rows.append((done.name, verdict, redact(done.summary)))
        except UserError as error:
            console.error(error)
            rows += ((name, "not done", "") for name in list(publisher.targets)[len(rows) :])
            console.table((release.tag, "verdict", "summary"), rows)
            console.next(project.command("publish", *tags))
            raise Failed from None
        console.table((release.tag, "verdict", "summary"), rows)


def check_arguments(context: Context, options: Namespace) -> None:
    """Those of `release --publish`, before any step runs."""
    from noxship_release.publish.publisher import check_configuration

    if options.prepare:
        raise UserError("--publish", "needs a tag, and --prepare makes none", "Publish with `current`.")
    if not options.push:
        raise UserError("--publish", "needs --push: only a pushed release is published", "Give both.")
    check_configuration(context.project)


def _session(context: Context, options: Namespace) -> None:
    publish(context, options.tags, dry_run=options.dry_run)


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("tags", nargs="*", metavar="TAG", help="the releases; by default, those at HEAD")
    parser.add_argument("--dry-run", action="store_true", help="say what is left to do, and do nothing")


SESSION = Session("publish", "Upload a pushed release, and run its other targets", _session, _options)
