"""`patch-save`: the work tree's commits become the series."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from noxship_core import Finding, UserError
from noxship_patches.apply.transaction import Content, replace_files
from noxship_patches.config import Declared
from noxship_patches.edit.configuration import configuration
from noxship_patches.edit.export import patch_files
from noxship_patches.edit.worktree import Commit, State, Upgrade, WorkTree
from noxship_patches.sources.pins import Pin
from noxship_patches.upgrade.merge import FileResult


class Saved(Struct):
    """What a save or an upgrade did."""

    merged: dict[str, list[FileResult]] = {}
    """How each file fared, by patch."""
    conflicts: list[Path] = []
    """While there are any, nothing is written."""
    waiting: int = 0
    """The patches after the one that is in conflict."""
    written: list[str] = []
    deleted: list[str] = []
    findings: list[Finding] = []


def save(upstream: Declared, refresh: bool) -> Saved:
    work = WorkTree(upstream)
    state = opened(work)
    base, commits = work.commits(state)
    _absorb(work, base, commits)
    return write(work, base, commits, state.pin, None, refresh)


def opened(work: WorkTree) -> State:
    """The work tree's state, if saving it would overwrite nothing newer."""
    if (state := work.state()) is None:
        fix = f"Run `{work.upstream.command('patch-edit')}` first."
        raise UserError(work.folder, "is not being edited", fix)
    now = work.hashes()
    if changed := sorted(path for path in {*now, *state.files} if now.get(path) != state.files.get(path)):
        cause = "was made from files that have changed since, and saving would undo that"
        fix = "Put them back for now, or take your work out with `git diff` and delete the folder."
        raise UserError(work.folder, cause, fix, "\n".join(changed))
    return state


def _absorb(work: WorkTree, base: str, commits: list[Commit]) -> None:
    """Put each uncommitted change into the last patch that touches its file. No later one can conflict."""
    store, trees = work.store, [base, *(commit.tree for commit in commits)]
    if not (changes := store.changes(trees[-1], work.files_as_tree())):
        return
    owners = {c.path: n for n in range(len(commits)) for c in store.changes(trees[n], trees[n + 1])}
    if len(commits) != 1 and (orphans := [change.path for change in changes if change.path not in owners]):
        fix = "Commit them there: a new commit becomes a new patch, and an amended one changes its patch."
        raise UserError(work.folder, "has changes to files that no patch touches", fix, "\n".join(orphans))
    for number, commit in enumerate(commits):
        files = {change.path: change.after for change in changes if owners.get(change.path, 0) <= number}
        commit.tree = store.git.with_files(commit.tree, files)


def write(
    work: WorkTree, base: str, commits: Sequence[Commit], pin: Pin, upgrade: Upgrade | None, refresh: bool
) -> Saved:
    """Patches, configuration and lock change together. A patch that no longer changes anything is dropped."""
    upstream, project = work.upstream, work.upstream.project
    befores = [base, *(commit.tree for commit in commits)]
    commits = [commit for commit, before in zip(commits, befores, strict=False) if commit.tree != before]
    files = patch_files(upstream, work.store, base, commits, refresh)
    paths = [str(commit.path) for commit in commits]
    keys = {}
    if upgrade:
        pin = upgrade.pin
        keys = {"pypi": pin.pypi, "rev": pin.rev, "version": upgrade.version}
        files[upstream.lock_file] = pin.text().encode()
    files |= configuration(upstream, paths, keys)
    deleted = [path for path in upstream.series.paths if path not in paths]

    contents = {path: Content(data) for path, data in files.items()}
    replace_files(project.root, {**dict.fromkeys(deleted), **contents}, project.state / "staging")
    WorkTree(upstream.reloaded()).check_out(base, commits, pin)
    return Saved(written=list(files), deleted=deleted)
