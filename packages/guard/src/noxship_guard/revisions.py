"""The files of a commit or of the working tree, behind one interface."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

from noxship_core import Project
from noxship_core.git import EXECUTABLE, FILE, Git
from noxship_core.globs import glob_regex
from noxship_core.snapshot import Snapshot
from noxship_guard.code import Code


class Revision(Protocol):
    def hashes(self, pattern: str) -> dict[str, str]:
        """The files that a glob names, each with a hash that is git's where git has one."""

    def read(self, path: str) -> bytes: ...

    @property
    def code(self) -> Code: ...


class Commit:
    def __init__(self, git: Git, commit: str) -> None:
        self._git = git
        files = git.files(commit).items()
        self._blobs = {path: blob for path, blob in files if blob.mode in (FILE, EXECUTABLE)}
        self._contents: dict[str, bytes] = {}

    def hashes(self, pattern: str) -> dict[str, str]:
        matches = glob_regex(pattern).fullmatch
        return {path: blob.id for path, blob in self._blobs.items() if matches(path)}

    def read(self, path: str) -> bytes:
        self.load([path])
        return self._contents.get(path, b"")

    def load(self, paths: Iterable[str]) -> None:
        """Read many files with one git process."""
        wanted = [path for path in paths if path in self._blobs and path not in self._contents]
        if wanted:
            contents = self._git.contents([self._blobs[path] for path in wanted])
            self._contents.update(zip(wanted, contents, strict=True))

    @cached_property
    def code(self) -> Code:
        return Code((path for path in self._blobs if path.endswith(".py")), self.read)


class WorkingTree:
    """With uncommitted and untracked files."""

    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._snapshot = Snapshot(project)

    def hashes(self, pattern: str) -> dict[str, str]:
        entries = self._snapshot.files(pattern).items()
        return {path: entry.split()[-1] for path, entry in entries if self._is_plain(path)}

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes() if self._is_plain(path) else b""

    @cached_property
    def code(self) -> Code:
        return Code((path for path in self.hashes("**/*.py") if path.endswith(".py")), self.read)

    def _is_plain(self, path: str) -> bool:
        file = self._root / path
        return file.is_file() and not file.is_symlink()


def changed(old: Revision, new: Revision, pattern: str) -> set[str]:
    """The files that were added, edited or deleted."""
    return {path for path, _ in old.hashes(pattern).items() ^ new.hashes(pattern).items()}
