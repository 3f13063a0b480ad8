"""A project's files, on disk or as a commit has them. Paths start from the project's root."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from noxship_core.config import parse_toml, read_toml
from noxship_core.files import matches, read_text
from noxship_core.git import EXECUTABLE, FILE, Blob, Git
from noxship_core.globs import glob_regex, within


class Disk:
    def __init__(self, root: Path) -> None:
        self.root = root

    def is_file(self, path: str) -> bool:
        return os.path.isfile(f"{self.root}/{path}")  # noqa: PTH113 (Path is slow, and this is called often)

    def read(self, path: str) -> bytes:
        return (self.root / path).read_bytes()

    def text(self, path: str) -> str:
        return read_text(self.root / path)

    def toml(self, path: str) -> dict[str, Any]:
        return read_toml(self.root / path)

    def matches(self, pattern: str) -> list[str]:
        """The files and folders that a path or a glob names."""
        return matches(self.root, pattern)

    def walk(self, folder: str) -> Iterator[str]:
        """Every file in a folder, at any depth."""
        start = len(str(self.root)) + 1
        return (f"{at}/{name}"[start:] for at, _, names in os.walk(self.root / folder) for name in names)


class Commit:
    """Answers as `Disk` does. It holds no links and no submodules."""

    def __init__(self, git: Git, commit: str) -> None:
        self.git, self.commit = git, commit
        self._contents: dict[str, bytes] = {}

    @cached_property
    def blobs(self) -> dict[str, Blob]:
        files = self.git.files(self.commit).items()
        return {path: blob for path, blob in files if blob.mode in (FILE, EXECUTABLE)}

    def load(self, paths: Iterable[str]) -> None:
        """Read many files with one git process."""
        if wanted := [path for path in paths if path in self.blobs and path not in self._contents]:
            contents = self.git.contents([self.blobs[path] for path in wanted])
            self._contents.update(zip(wanted, contents, strict=True))

    def read(self, path: str) -> bytes:
        if path.startswith("../"):
            return self.git.run("cat-file", "blob", f"{self.commit}:{path}").stdout
        self.load([path])
        return self._contents.get(path, b"")

    def is_file(self, path: str) -> bool:
        if path.startswith("../"):  # Some tools look for their settings above the project.
            return self.git.ask("cat-file", "-t", f"{self.commit}:{path}") == "blob"
        return path in self.blobs

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def toml(self, path: str) -> dict[str, Any]:
        if path not in self._contents:  # A workspace has one for each member.
            self.load(other for other in self.blobs if other.endswith("pyproject.toml"))
        return parse_toml(self.text(path), f"{self.commit}:{path}")

    def matches(self, pattern: str) -> list[str]:
        if (pattern := os.path.normpath(pattern)) == ".":
            return ["."]
        return sorted(filter(glob_regex(pattern, below=False).fullmatch, self._entries - {"."}))

    def walk(self, folder: str) -> Iterator[str]:
        return (path for path in self.blobs if within(path, folder))

    @cached_property
    def _entries(self) -> set[str]:
        folders = {path.rpartition("/")[0] for path in self.blobs}
        return {*self.blobs, *(str(above) for each in folders for above in (Path(each), *Path(each).parents))}


Reader = Disk | Commit
