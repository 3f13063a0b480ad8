"""The content of a checkout at one moment, uncommitted and untracked files included.

Git says which files there are. Their hashes are of the bytes on disk, which are what a step reads: git's own
would miss an edit that a clean filter, a line-ending rule or `core.fileMode` hides.
"""

import os
import re
import stat
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from noxship_core import unversioned
from noxship_core.errors import UserError
from noxship_core.files import digest
from noxship_core.git import LINK, SUBMODULE, Git
from noxship_core.globs import glob_regex
from noxship_core.hashes import hashes_of
from noxship_core.project import Project

LITTER = (".nox", "__pycache__", "*.egg-info", ".pytest_cache")
"""What running the steps leaves in a checkout whose .gitignore does not expect it."""


class Snapshot:
    def __init__(self, project: Project, folder: Path | None = None) -> None:
        """`folder` is a submodule, or the top of the repository, in place of the project's root."""
        self._project, self.root = project, folder or project.root
        self._index = _list(Git(self.root))
        self._readers = {} if folder else unversioned.readers(project)
        self._hashes, self._prefix = hashes_of(project.root), f"{self.root}/"
        self.paths = sorted(self._index)
        self._entries: dict[str, str] = {}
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
            paths += filter(self._index.__contains__, ("/".join(parts[: n + 1]) for n in range(len(parts))))
        if folder != pattern:
            paths = list(filter(glob_regex(pattern).fullmatch, paths))
        dropped = {path for other in without for path in self.select(other)}
        return [path for path in paths if path not in dropped] if dropped else paths

    def files(self, pattern: str, without: Sequence[str] = ()) -> dict[str, str]:
        """The selected files' hashes, by path."""
        files = {path: entry for path in self.select(pattern, without) if (entry := self.entry(path))}
        self._hashes.save(len(self.paths))
        return files

    def entry(self, path: str) -> str:
        """The hash of one file, link or submodule. Empty if it is gone or git ignores it."""
        if (entry := self._entries.get(path)) is None:
            entry = self._entries[path] = self._read(path) if path in self._index else ""
        return entry

    def holder(self, path: str) -> str | None:
        """The file, link or submodule that is this path, or that has it within."""
        while path and path not in self._index:
            path = path.rpartition("/")[0]
        return path or None

    def names_in(self, folder: str) -> set[str]:
        """The files and folders directly within one."""
        start = "" if folder == "." else f"{folder}/"
        names, position = set(), bisect_left(self.paths, start)
        while position < len(self.paths) and (path := self.paths[position]).startswith(start):
            name, slash, _ = path[len(start) :].partition("/")
            position += 1
            if os.path.lexists(self._prefix + path):
                names.add(name)
                position = bisect_left(self.paths, f"{start}{name}0") if slash else position
        return names

    @cached_property
    def above(self) -> "Snapshot":
        """The whole repository, of which the project may be one folder."""
        return Snapshot(self._project, top_of(self.root))

    def digest(self, pattern: str, without: Sequence[str] = ()) -> str:
        """One hash for the selected files."""
        if (key := (pattern, *without)) not in self._digests:
            files = self.files(pattern, without)
            self._digests[key] = digest(os.fsencode("\0".join([*files, *files.values()])))
        return self._digests[key]

    def stamps(self, pattern: str, without: Sequence[str] = ()) -> dict[str, int]:
        """When the selected files were last written. This notices an edit that was undone again."""
        paths = (path for path in self.select(pattern, without) if path not in self._readers)
        return {path: status.st_mtime_ns for path in paths if (status := _status(self._prefix + path))}

    def _read(self, path: str) -> str:
        if (status := _status(file := self._prefix + path)) is None:
            return ""
        if stat.S_ISLNK(status.st_mode):
            return self._link(path)
        if stat.S_ISDIR(status.st_mode):
            return self._nested_repository(path)
        if path in self._readers:
            return digest(self._readers[path](Path(file)))
        return self._hashes.of(file, status) if stat.S_ISREG(status.st_mode) else ""

    def _link(self, path: str) -> str:
        """A link counts with all that it leads to, through other links too."""
        reached: dict[str, str] = {}
        waiting = [path]
        while waiting:
            if (path := waiting.pop()) in reached:
                continue
            if (file := self.root / path).is_symlink():
                reached[path] = str(file.readlink())
                waiting += self.select(os.path.relpath(os.path.realpath(file), self.root))
            else:
                reached[path] = self.entry(path)
        return digest(os.fsencode(str(sorted(item for item in reached.items() if item[1]))))

    def _nested_repository(self, path: str) -> str:
        """A clean submodule counts as its commit, checked out or not. Whatever differs on disk counts too."""
        if not (self.root / path / ".git").exists():
            return self._index[path] if self._index[path].startswith(SUBMODULE) else ""
        git, inner = Git(self.root / path), Snapshot(self._project, self.root / path)
        head = git.ask("rev-parse", "--verify", "HEAD")
        committed = {name: f"{b.mode} {b.id}" for name, b in (git.files(head) if head else {}).items()}
        on_disk = inner.files(".")
        for name in (name for name in on_disk if (inner.root / name).is_symlink()):
            target = os.fsencode((inner.root / name).readlink())
            on_disk[name] = f"{LINK} {git('hash-object', '--stdin', stdin=target)}"
        changes = sorted(committed.items() ^ on_disk.items())
        return f"{SUBMODULE} {head} {digest(os.fsencode(str(changes)))}" if changes else f"{SUBMODULE} {head}"


def top_of(folder: Path) -> Path:
    """The top of the repository that holds a folder."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _list(git: Git) -> dict[str, str]:
    """The files that git does not ignore, each with its mode and id in the index if it has them."""
    kinds = ("--stage", "--cached", "--others", "--exclude-standard")
    try:
        listing = git.paths("ls-files", "-z", "-t", *kinds, *(f"--exclude={name}" for name in LITTER))
    except UserError as error:
        if "not a git repository" in error.detail:
            raise UserError(git.folder, "is not in a git repository", "Run `git init`.") from None
        raise
    entries = {}
    for line in listing:
        if line[0] == "?":
            entries[line[2:].rstrip("/")] = ""
        else:
            head, _, path = line.partition("\t")
            entries[path] = head[2:-2]
    return entries


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
