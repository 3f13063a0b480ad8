"""The content of a checkout at one moment, uncommitted and untracked files included.

Git's index already holds the hash of every file that has not changed, so one `git ls-files` does the
work and only changed files are read. The hashes are git's, and so the same in every clone.
"""

import os
import re
import stat
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

from noxship_core import unversioned
from noxship_core.errors import UserError
from noxship_core.files import digest
from noxship_core.git import EXECUTABLE, FILE, LINK, SUBMODULE, Git
from noxship_core.globs import glob_regex
from noxship_core.project import Project

LITTER = (".nox", "__pycache__", "*.egg-info", ".pytest_cache")
"""What running the steps leaves in a checkout whose .gitignore does not expect it."""


class Snapshot:
    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._entries, self._unread = _list(project.git)
        self._readers = unversioned.readers(project)
        self._unread |= self._readers.keys() & self._entries.keys()
        self.paths = sorted(self._entries)
        self._digests: dict[tuple[str, ...], str] = {}

    def select(self, pattern: str, without: Sequence[str] = ()) -> list[str]:
        """The files that a path, a folder or a glob names, less those that `without` does."""
        folder = re.split(r"/?[^/]*[*?]", pattern, maxsplit=1)[0]
        if folder in ("", "."):
            paths = self.paths
        else:  # "0" is the character after "/".
            paths = self.paths[bisect_left(self.paths, f"{folder}/") : bisect_left(self.paths, f"{folder}0")]
            # The pattern may name a file, or lie within a link or a submodule.
            parts = folder.split("/")
            paths += filter(self._entries.__contains__, ("/".join(parts[: n + 1]) for n in range(len(parts))))
        if folder != pattern:
            paths = list(filter(glob_regex(pattern).fullmatch, paths))
        dropped = {path for other in without for path in self.select(other)}
        return [path for path in paths if path not in dropped] if dropped else paths

    def files(self, pattern: str, without: Sequence[str] = ()) -> dict[str, str]:
        """The selected files' hashes, by path."""
        paths = self.select(pattern, without)
        if unread := self._unread.intersection(paths):
            self._unread -= unread
            self._read(unread)
        return {path: self._entries[path] for path in paths if self._entries[path]}

    def digest(self, pattern: str, without: Sequence[str] = ()) -> str:
        """One hash for the selected files."""
        if (key := (pattern, *without)) not in self._digests:
            files = self.files(pattern, without)
            self._digests[key] = digest(os.fsencode("\0".join([*files, *files.values()])))
        return self._digests[key]

    def stamps(self, pattern: str, without: Sequence[str] = ()) -> dict[str, int]:
        """When the selected files were last written. This notices an edit that was undone again."""
        paths = (path for path in self.select(pattern, without) if path not in self._readers)
        return {path: status.st_mtime_ns for path in paths if (status := _status(self._root / path))}

    def _read(self, paths: set[str]) -> None:
        plain = {}
        for path in paths:
            file, status = self._root / path, _status(self._root / path)
            if status is None:
                self._entries[path] = ""
            elif stat.S_ISLNK(status.st_mode):
                target = os.path.relpath(os.path.realpath(file), self._root)
                self._entries[path] = digest([str(file.readlink()), self.files(target)])
            elif stat.S_ISDIR(status.st_mode):
                self._entries[path] = _nested_repository(file, self._entries[path])
            elif path in self._readers:
                self._entries[path] = digest(self._readers[path](file))
            else:
                plain[path] = EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
        names = list(plain)
        for batch in (names[start : start + 500] for start in range(0, len(names), 500)):
            for path, blob in zip(batch, Git(self._root)("hash-object", "--", *batch).split(), strict=True):
                self._entries[path] = f"{plain[path]} {blob}"


def _list(git: Git) -> tuple[dict[str, str], set[str]]:
    """Each path's mode and hash in the index, and the paths for which that is not the whole truth."""
    kinds = ("--stage", "--cached", "--modified", "--others", "--exclude-standard")
    try:
        listing = git.paths("ls-files", "-z", "-v", *kinds, *(f"--exclude={name}" for name in LITTER))
    except UserError as error:
        if "not a git repository" in error.detail:
            raise UserError(git.folder, "is not in a git repository", "Run `git init`.") from None
        raise
    entries, unread = {}, set()
    for line in listing:
        if line[0] == "?":
            path, entry = line[2:].rstrip("/"), ""
        else:
            head, _, path = line.partition("\t")
            entry = head[2:-2]
        entries[path] = entry
        if line[0] != "H" or entry.startswith((LINK, SUBMODULE)):
            unread.add(path)
    return entries, unread


def _nested_repository(folder: Path, entry: str) -> str:
    """A clean submodule counts as its commit, checked out or not. Changes in it count too."""
    if not (folder / ".git").exists():
        return entry if entry.startswith(SUBMODULE) else ""
    git = Git(folder)
    untracked = git.paths(
        "ls-files", "-z", "--others", "--exclude-standard", *(f"-x{name}" for name in LITTER)
    )
    changes = [git.ask("diff", "--binary", "HEAD"), *untracked, git.ask("hash-object", "--", *untracked)]
    commit = f"{SUBMODULE} {git.ask('rev-parse', 'HEAD')}"
    return f"{commit} {digest(os.fsencode(str(changes)))}" if any(changes) else commit


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
