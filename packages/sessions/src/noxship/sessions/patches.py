"""`patch-apply`, `patch-edit`, `patch-save` and `patch-upgrade`: working with a series."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from noxship.context import Context, Failed, Session
from noxship_core.files import locked
from noxship_core.findings import blocking
from noxship_core.processes import Log
from noxship_core.wording import counted
from noxship_patches.config import Declared, named

if TYPE_CHECKING:
    from noxship_patches.edit.report import Note, Report


def apply(context: Context, options: Namespace) -> None:
    from noxship_patches.apply.installation import install
    from noxship_patches.edit.worktree import WorkTree

    with _working_on(context, "patch-apply", options.name) as (upstream, log):
        left_out = blocking(upstream.unused_patches(), context.project.waivers)
        left_out += filter(None, [WorkTree(upstream).unsaved()])
        context.console.findings([replace(finding, warning=True) for finding in left_out])
        context.console.say(install(upstream, Path(options.folder).expanduser().resolve(), log))


def edit(context: Context, options: Namespace) -> None:
    from noxship_patches.edit import worktree

    with _working_on(context, "patch-edit", options.name) as (upstream, log):
        folder = worktree.edit(upstream, log).folder
    context.console.say(f"{folder} has one commit for each patch, above the tag `upstream`.")
    context.console.say("Edit its files, or commit, amend and rebase there.")
    context.console.next(upstream.command("patch-save"))


def save(context: Context, options: Namespace) -> None:
    from noxship_patches.edit.save import save as save_series
    from noxship_patches.upgrade import rebase

    with _working_on(context, "patch-save", options.name) as (upstream, log):
        report = rebase.resume(upstream, log) or save_series(upstream, options.refresh, log)
    _conclude(context, upstream, report)


def upgrade(context: Context, options: Namespace) -> None:
    from noxship_patches.upgrade import rebase

    with _working_on(context, "patch-upgrade", options.name, recover=not options.dry_run) as (upstream, log):
        run = rebase.forecast if options.dry_run else rebase.begin
        report = run(upstream, options.new, options.version, log)
    if not options.dry_run:
        _conclude(context, upstream, report)
        return
    _show(context, report, "These would be in conflict:", Path())
    if report.conflicts and len(report.merged) > 1:
        context.console.say("\nFor later patches, this takes the patch's side of each earlier conflict.")
    context.console.say("\nThis was a forecast. Nothing has changed.")
    version = ["--version", options.version or "VERSION"] * bool(options.version or upstream.config.version)
    context.console.next(upstream.command("patch-upgrade", options.new, *version))


@contextmanager
def _working_on(
    context: Context, session: str, name: str, recover: bool = True
) -> Iterator[tuple[Declared, Log]]:
    """The upstream, once no other command works on it and any that was interrupted is finished."""
    from noxship_patches.edit.worktree import WorkTree

    project = context.project
    context.plan.named("patches", name, place=project.command(session))
    lock = project.state / "locks" / f"patch-work-{name}"
    with locked(lock, lambda: context.console.working(session, "waiting for another nox process")):
        upstream, log = named(project.afresh(), name), context.job(session).log
        if not recover and upstream.journal_file.exists():
            WorkTree(upstream).refuse_unsaved()
        if report := WorkTree(upstream).recover(log):
            if report.conflicts:
                _conclude(context, upstream, report)
            _show(context, report, "", Path())
            context.console.say("That finishes the interrupted command. Now for this one.")
        yield upstream.reloaded(), log


def _conclude(context: Context, upstream: Declared, report: "Report") -> None:
    console = context.console
    waiting = f" Patches still to be merged after that: {report.waiting}." if report.waiting else ""
    _show(context, report, f"Nothing is written yet. Resolve these conflicts.{waiting}", upstream.work_folder)
    if report.conflicts:
        console.next(upstream.command("patch-save"))
        raise Failed
    if not (report.written or report.deleted):
        console.say("Nothing has changed.")
    if blocking(report.findings, context.project.waivers):
        console.next(upstream.command("patch-edit"))
        raise Failed
    # Environments and pins follow a new version through `lock`.
    console.next(context.project.command("lock") if report.upgraded else upstream.command("patches"))


def _show(context: Context, report: "Report", conflicts: str, folder: Path) -> None:
    """`conflicts` is the heading for those, and `folder` holds their files."""
    console = context.console

    def notes(heading: str, notes: "list[Note]", folder: Path) -> None:
        if notes:
            console.say(f"\n{heading}")
        for note in notes:
            console.say("\n      ".join([f"  {folder / note.path}:{note.line}", *note.lines]))

    for patch, files in report.merged.items():
        console.table(("result", patch), [(file.result, file.shown) for file in files])
        console.say(_counts(file.result for file in files))
    notes("Resolved for you:", report.resolved, Path())
    if report.ledger:
        results = ("carried", "changed", "adopted", "lost")
        counts = Counter[tuple[str, str]]((entry.file, entry.result) for entry in report.ledger)
        paths = dict.fromkeys(entry.file for entry in report.ledger)
        rows = [(*(str(counts[path, result] or "") for result in results), path) for path in paths]
        console.table((*results, "hunks of the old series for"), rows)
        total = counted(len(report.ledger), "old hunk")
        console.say(f"{total}: {_counts(entry.result for entry in report.ledger)}")
    console.findings(report.findings)
    notes(conflicts, report.conflicts, folder)
    notes("These files still hold the old version or commit:", report.old_version, Path())
    lines = [*(f"wrote {path}" for path in report.written), *(f"deleted {path}" for path in report.deleted)]
    if lines:
        console.say("\n".join(["", *lines]))


def _counts(results: Iterable[str]) -> str:
    return ", ".join(f"{count} {result}" for result, count in Counter(results).most_common())


def _name(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the upstream, as pyproject.toml names it")


def _apply_options(parser: ArgumentParser) -> None:
    _name(parser)
    parser.add_argument("folder", metavar="DIR", help="a checkout, a site-packages, or a folder to make")


def _save_options(parser: ArgumentParser) -> None:
    _name(parser)
    parser.add_argument("--refresh", action="store_true", help="also rewrite patches that apply at an offset")


def _upgrade_options(parser: ArgumentParser) -> None:
    _name(parser)
    parser.add_argument("new", metavar="NEW", help="a version on the index, or a tag, branch or commit")
    parser.add_argument("--version", default="", help="the new value of the key `version`")
    parser.add_argument(
        "--dry-run", action="store_true", help="forecast the whole series, and change nothing"
    )


SESSIONS = [
    Session(
        "patch-apply", "Patch a checkout or a site-packages, or write out the tree", apply, _apply_options
    ),
    Session("patch-edit", "Open a series as a git work tree, one commit a patch", edit, _name),
    Session("patch-save", "Write that work tree back to the patch files", save, _save_options),
    Session("patch-upgrade", "Carry a series to another version of its upstream", upgrade, _upgrade_options),
]
