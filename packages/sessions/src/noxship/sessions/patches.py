"""`patch-apply`, `patch-edit`, `patch-save` and `patch-upgrade`: working with a series."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from noxship.context import Context, Failed, Session
from noxship_core.files import locked
from noxship_core.findings import blocking
from noxship_core.processes import Log
from noxship_patches.config import Declared, named

if TYPE_CHECKING:
    from noxship_patches.edit.save import Saved


def apply(context: Context, options: Namespace) -> None:
    from noxship_patches.apply.installation import install

    with _working_on(context, "patch-apply", options.name) as (upstream, log):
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
        saved = rebase.resume(upstream, log) or save_series(upstream, options.refresh)
    _show(context, upstream, saved)


def upgrade(context: Context, options: Namespace) -> None:
    from noxship_patches.upgrade import rebase

    with _working_on(context, "patch-upgrade", options.name) as (upstream, log):
        saved = rebase.begin(upstream, options.new, options.version, log)
    _show(context, upstream, saved)


@contextmanager
def _working_on(context: Context, session: str, name: str) -> Iterator[tuple[Declared, Log]]:
    project = context.project
    context.plan.named("patches", name, place=project.command(session))
    lock = project.state / "locks" / f"patch-work-{name}"
    with locked(lock, lambda: context.console.working(session, "waiting for another nox process")):
        yield named(project, name), context.job(session).log


def _show(context: Context, upstream: Declared, saved: "Saved") -> None:
    console = context.console
    for patch, results in saved.merged.items():
        console.table(("result", patch), [(file.result, file.shown) for file in results])
        counts = Counter(file.result for file in results)
        console.say(", ".join(f"{count} {result}" for result, count in counts.most_common()))
    console.findings(saved.findings)
    if saved.conflicts:
        waiting = f" Patches still to be merged after that: {saved.waiting}." if saved.waiting else ""
        console.say(f"\nNothing is written yet. Resolve the conflict markers in these files.{waiting}")
        console.say("\n".join(f"  {path}" for path in saved.conflicts))
        console.next(upstream.command("patch-save"))
        raise Failed
    lines = [*(f"wrote {path}" for path in saved.written), *(f"deleted {path}" for path in saved.deleted)]
    console.say("\n".join(lines) or "Nothing has changed.")
    if blocking(saved.findings, context.project.waivers):
        console.next(upstream.command("patch-edit"))
        raise Failed
    # Environments and pins follow a new version through `lock`.
    upgraded = upstream.lock_file in saved.written
    console.next(context.project.command("lock") if upgraded else upstream.command("patches"))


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


SESSIONS = [
    Session(
        "patch-apply", "Patch a checkout or a site-packages, or write out the tree", apply, _apply_options
    ),
    Session("patch-edit", "Open a series as a git work tree, one commit a patch", edit, _name),
    Session("patch-save", "Write that work tree back to the patch files", save, _save_options),
    Session("patch-upgrade", "Carry a series to another version of its upstream", upgrade, _upgrade_options),
]
