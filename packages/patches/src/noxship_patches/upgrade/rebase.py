"""`patch-upgrade`: a series carried to another version of its upstream, one patch after the other."""

from msgspec import structs

from noxship_core import UserError
from noxship_core.processes import Log
from noxship_patches.apply.application import Applied, apply_series
from noxship_patches.checks.defects import CONFLICT_MARKER, new_defects
from noxship_patches.config import Declared
from noxship_patches.edit.save import Saved, opened, write
from noxship_patches.edit.worktree import Commit, Upgrade, WorkTree, commits_of
from noxship_patches.sources import pins
from noxship_patches.sources.pristine import pristine, resolve
from noxship_patches.upgrade.merge import merge
from noxship_patches.upgrade.scope_changes import scope_changes


def begin(upstream: Declared, new: str, version: str, log: Log) -> Saved:
    work = WorkTree(upstream)
    work.refuse_unsaved()
    target = _retargeted(upstream, new, version)
    # The lock knows the old base, even where the configuration already names the new one.
    locked = pins.read(upstream)
    old = locked if locked and bool(locked.pypi) == bool(upstream.config.pypi) else pins.current(upstream)
    applied = apply_series(upstream, log, old).complete()
    base = pristine(target, pin := resolve(target, log), applied.store, log)
    work.prepare(applied.store, [*applied.trees, base])
    return _carry(work, applied, base, [], Upgrade(pin, version), Saved(), log)


def resume(upstream: Declared, log: Log) -> Saved | None:
    """None if no upgrade is under way. All that was done since it stopped, committed or not, resolves it."""
    work = WorkTree(upstream)
    state = opened(work)
    if (upgrade := state.upgrade) is None:
        return None
    base, commits = work.commits(state)
    store, resolved = work.store, work.files_as_tree()
    files = store.git.files(resolved)
    contents = zip(upgrade.conflicts, store.git.contents([*map(files.get, upgrade.conflicts)]), strict=True)
    if marked := [path for path, content in contents if CONFLICT_MARKER.search(content)]:
        fix = f"Resolve them, and run `{upstream.command('patch-save')}` again."
        raise UserError(work.folder, "still has conflict markers", fix, "\n".join(marked))

    applied = apply_series(upstream, log, state.pin).complete()
    stopped = commits_of(applied)[upgrade.carried - 1]
    earlier = upstream.series.paths[: upgrade.carried - 1]
    message = next((commit.message for commit in commits if commit.path == stopped.path), stopped.message)
    commits = [
        *(commit for commit in commits if commit.path in earlier),
        Commit(resolved, message, stopped.path),
    ]
    old = applied.trees[upgrade.carried - 1], stopped.tree
    new = [base, *(commit.tree for commit in commits)][-2], resolved
    saved = Saved(findings=scope_changes(store, upstream.name, old, new))
    return _carry(work, applied, base, commits, upgrade, saved, log)


def _retargeted(upstream: Declared, new: str, version: str) -> Declared:
    config, place = upstream.config, upstream.command("patch-upgrade", new)
    if config.version and not version:
        raise UserError(place, f"`version` would stay {config.version}", "Give the new one with --version.")
    keys = {"rev": new} if config.git else {"pypi": f"{config.package}=={new.rpartition('==')[2]}"}
    try:
        config = structs.replace(config, version=version, **keys)
        config.__post_init__()
    except ValueError as error:
        raise UserError(place, str(error), "Correct the arguments.") from None
    return Declared(upstream.project, upstream.name, config)


def _carry(
    work: WorkTree,
    applied: Applied,
    base: str,
    commits: list[Commit],
    upgrade: Upgrade,
    saved: Saved,
    log: Log,
) -> Saved:
    """Merge the patches that are left. Like a rebase, stop at the first that is in conflict."""
    store, upstream = work.store, work.upstream
    for number in range(upgrade.carried, len(applied.patches)):
        patch, commit, old = applied.patches[number], commits_of(applied)[number], applied.trees[number]
        log.progress(f"merging {patch.path} onto {upgrade.pin.label}")
        new = commits[-1].tree if commits else base
        merged = merge(store, patch, old, commit.tree, new)
        saved.merged[patch.path] = merged.results
        saved.findings += scope_changes(store, upstream.name, (old, commit.tree), (new, merged.tree))
        commits.append(structs.replace(commit, tree=merged.tree))
        if merged.conflicts:
            stopped = structs.replace(upgrade, carried=number + 1, conflicts=merged.conflicts)
            work.check_out(base, commits, applied.pin, stopped)
            saved.conflicts = [work.folder / path for path in merged.conflicts]
            so_far = Applied(upstream, upgrade.pin, store, [base, merged.tree], broken=set(merged.conflicts))
            saved.findings += new_defects(so_far, "Edit it in the work tree, with the conflicts.")
            saved.waiting = len(applied.patches) - number - 1
            return saved

    done = write(work, base, commits, applied.pin, upgrade, refresh=True)
    findings = [*saved.findings, *new_defects(apply_series(upstream.reloaded(), log))]
    return structs.replace(done, merged=saved.merged, findings=findings)
