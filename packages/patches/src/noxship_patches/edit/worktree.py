"""The git repository in which a series is edited: the upstream, and one commit a patch."""

import os
import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from noxship_core import UserError
from noxship_core.files import sha256, write_atomic
from noxship_core.processes import Log
from noxship_patches.apply.application import Applied, apply_series
from noxship_patches.config import Declared
from noxship_patches.diffs.messages import message_of
from noxship_patches.sources.pins import Pin
from noxship_patches.sources.store import Store

_TRAILER = re.compile(r"(?m)^Patch-File: (.+)\n?")
_UNDER_WAY = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_LITTER = "__pycache__/\n*.egg-info/\n*.orig\n*.rej\n*.swp\n*~\n.DS_Store\n.idea/\n.vscode/\n"


class Commit(Struct):
    """A patch, as a commit holds it."""

    tree: str
    message: str
    path: str | None


class Upgrade(Struct, frozen=True):
    pin: Pin
    version: str
    carried: int = 0
    """How many of the old patches have been merged."""
    conflicts: list[str] = []


class State(Struct, frozen=True):
    pin: Pin
    """What the patch files apply to."""
    files: dict[str, str]
    """The hashes of those files and of the lock, which a save must find unchanged."""
    upgrade: Upgrade | None
    base: str
    head: str


class WorkTree:
    def __init__(self, upstream: Declared) -> None:
        self.upstream = upstream
        # Not in .nox/noxship, whose loss must cost only time.
        self.folder = upstream.project.root / ".nox" / "patch-work" / upstream.name
        self._state_file = self.folder / ".git" / "noxship.json"

    @property
    def store(self) -> Store:
        return Store(self.folder / ".git", self.folder)

    def state(self) -> State | None:
        try:
            return msgspec.json.decode(self._state_file.read_bytes(), type=State)
        except (OSError, msgspec.DecodeError):
            return None

    def prepare(self, source: Store, trees: Sequence[str]) -> None:
        """Make the repository if need be, and copy the trees in, so that it outlives the cache."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomic(self.folder.parent / ".gitignore", "*\n")
        store = self.store
        if not (exclude := store.path / "info" / "exclude").exists():
            write_atomic(exclude, _LITTER)
        present = {tree for tree in trees if store.git.ask("cat-file", "-e", tree) is not None}
        if not present.issuperset(trees):
            wanted = "".join(f"{'^' * (tree in present)}{tree}\n" for tree in trees).encode()
            pack = source.git.output("pack-objects", "--revs", "--stdout", "--window=0", "-q", stdin=wanted)
            store.git("index-pack", "--stdin", stdin=pack)

    def refuse_unsaved(self) -> None:
        state, save = self.state(), self.upstream.command("patch-save")
        if state is None:
            unsaved = any(entry.name != ".git" for entry in self.folder.glob("*"))
        else:
            git = self.store.git
            tips = {git.ask("rev-parse", "--verify", "-q", name) or state.head for name in ("HEAD", "work")}
            unsaved = bool(state.upgrade or tips != {state.head} or git("status", "-s") or self._under_way())
        if unsaved:
            cause = "holds an unfinished upgrade" if state and state.upgrade else "holds unsaved work"
            raise UserError(self.folder, cause, f"Run `{save}`, or delete the folder to give that up.")

    def check_out(
        self, base: str, commits: Sequence[Commit], pin: Pin, upgrade: Upgrade | None = None
    ) -> None:
        """Show these patches on the tree `base`, and note what they were made from."""
        store = self.store
        head = root = store.commit(base, None, (upgrade.pin if upgrade else pin).label)
        for commit in commits:
            head = store.commit(commit.tree, head, f"{commit.message}\n\nPatch-File: {commit.path}\n")
        store.git("update-ref", "refs/tags/upstream", root)
        store.git("checkout", "--quiet", "--force", "-B", "work", head)
        write_atomic(self._state_file, msgspec.json.encode(State(pin, self.hashes(), upgrade, root, head)))

    def hashes(self) -> dict[str, str]:
        paths = (self.upstream.lock_file, *self.upstream.series.lists, *self.upstream.series.paths)
        return {path: sha256(file) for path in paths if (file := self.upstream.project.root / path).exists()}

    def commits(self, state: State) -> tuple[str, list[Commit]]:
        """The upstream's tree, and the patches. A file belongs to the first commit that names it."""
        if self._under_way():
            raise UserError(self.folder, "is in the middle of a rebase or a merge", "Finish it, or abort it.")
        log = self.store.git.paths("log", "-z", "--reverse", "--format=%H%n%P%n%T%n%B", f"{state.base}..HEAD")
        commits, parent, unclaimed = [], state.base, set(self.upstream.series.paths)
        for commit_id, parents, tree, message in (entry.split("\n", 3) for entry in log):
            if parents != parent or message.startswith(("fixup! ", "squash! ", "amend! ")):
                fix = "Run `git rebase -i --autosquash upstream` there."
                raise UserError(self.folder, "its commits are not one for each patch, in one line", fix)
            path = next((path for path in _TRAILER.findall(message) if path in unclaimed), None)
            unclaimed.discard(path or "")
            commits.append(Commit(tree, _TRAILER.sub("", message).strip(), path))
            parent = commit_id
        return self.store.git("rev-parse", f"{state.base}^{{tree}}"), commits

    def files_as_tree(self) -> str:
        """The files as they are on disk, committed or not."""
        git = self.store.git
        if untracked := git.paths("ls-files", "-z", "--others", "--exclude-standard"):
            fix = "`git add` those that belong in a patch, and delete the others."
            raise UserError(self.folder, "has files that git does not track", fix, "\n".join(untracked))
        git("add", "--update")
        return git("write-tree")

    def _under_way(self) -> bool:
        return any(os.path.lexists(self.folder / ".git" / name) for name in _UNDER_WAY)


def commits_of(applied: Applied) -> list[Commit]:
    pairs = zip(applied.patches, applied.trees[1:], strict=True)
    return [Commit(tree, message_of(patch), patch.path) for patch, tree in pairs]


def edit(upstream: Declared, log: Log) -> WorkTree:
    """`patch-edit`."""
    work = WorkTree(upstream)
    work.refuse_unsaved()
    applied = apply_series(upstream, log).complete()
    work.prepare(applied.store, applied.trees)
    work.check_out(applied.pristine, commits_of(applied), applied.pin)
    return work
