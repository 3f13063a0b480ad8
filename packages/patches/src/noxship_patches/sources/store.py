"""A private git repository in which trees are patched, compared and merged with no checkout."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from msgspec import Struct

from noxship_core.files import cache_folder, locked, write_atomic
from noxship_core.git import Blob, Git

# These outrank the upstream's own .gitattributes, so that its files stay byte for byte as committed.
_ATTRIBUTES = "* -text -filter -ident -export-ignore -export-subst !eol !working-tree-encoding !diff !merge\n"

# The user's settings, such as apply.whitespace or diff.noprefix, must not change a verdict.
_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "'core.quotepath=false' 'merge.directoryRenames=true' 'gc.auto=0'",
    **{f"GIT_{role}_NAME": "noxship" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "noxship@example.org" for role in ("AUTHOR", "COMMITTER")},
}
_INIT = ("init", "--template=", "--object-format=sha1", "-b", "work")


class Change(Struct, frozen=True):
    old_path: str
    path: str
    before: Blob | None
    after: Blob | None


class Store:
    def __init__(self, git_dir: Path, folder: Path | None = None) -> None:
        self.path = git_dir
        # With GIT_DIR named, git never mistakes a repository around this folder for the one to work in.
        self.git = Git(folder or git_dir, {**_ISOLATED, "GIT_DIR": str(git_dir)})
        self.remote = Git(git_dir, {"GIT_DIR": str(git_dir)})  # With the user's credentials and proxies.
        if not (attributes := git_dir / "info" / "attributes").exists():
            with self.lock():
                git_dir.mkdir(parents=True, exist_ok=True)
                self.git(*_INIT, *["--bare"] * (not folder))
                write_atomic(attributes, _ATTRIBUTES)
        (git_dir / "refs").mkdir(exist_ok=True)  # Some ways of copying a cache drop its empty folders.

    @classmethod
    def cached(cls, name: str) -> "Store":
        """Its refs are named by content, so projects that use the same name can share it."""
        return cls(cache_folder() / "upstreams" / f"{name}.git")

    def lock(self) -> AbstractContextManager[None]:
        return locked(self.path / "noxship.lock")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.path) as folder:
            yield Path(folder)

    def kept(self, key: str) -> str | None:
        return self.git.ask("rev-parse", "--verify", "--quiet", f"refs/noxship/{key}^{{tree}}")

    def keep(self, key: str, target: str) -> Path:
        """Name an object, and return the file whose presence shows that it is here."""
        write_atomic(ref := self.path / "refs" / "noxship" / key, f"{target}\n")
        return ref

    def changes(self, before: str, after: str, renames: bool = False) -> list[Change]:
        fields = iter(self.git.paths("diff-tree", "-r", "-z", *["-M", "-l0"] * renames, before, after))
        changes = []
        for head in fields:
            old_mode, mode, old_id, new_id, status = head[1:].split()
            old_path = next(fields)
            path = next(fields) if status[0] == "R" else old_path
            old = None if status == "A" else Blob(old_mode, old_id)
            changes.append(Change(old_path, path, old, None if status == "D" else Blob(mode, new_id)))
        return changes

    def sides(self, changes: Sequence[Change]) -> list[bytes]:
        """The content before each change, and then after it."""
        return self.git.contents([blob for change in changes for blob in (change.before, change.after)])

    def nested(self, tree: str, folder: str) -> str:
        """A tree that holds `tree` at `folder`."""
        for name in reversed(folder.split("/") if folder else []):
            tree = self.git("mktree", "-z", stdin=os.fsencode(f"040000 tree {tree}\t{name}\0"))
        return tree

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        return self.git("commit-tree", tree, *(["-p", parent] if parent else []), stdin=os.fsencode(message))

    def export(self, tree: str, folder: Path) -> None:
        """Make `folder`, which is missing or empty, hold `tree`: whole or not at all."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
            (partial := Path(scratch, "tree")).mkdir()
            with self.git.holding(tree, partial) as git:
                git("checkout-index", "--all")
            partial.replace(folder)
