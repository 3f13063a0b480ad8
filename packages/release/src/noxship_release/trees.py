"""Git trees, read and derived without a working folder."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

from noxship_core.git import Git, nul_separated


class Entry(NamedTuple):
    mode: str
    id: str


Changes = Mapping[str, Entry | None]
"""New entries by path. None deletes."""


class Tree:
    """Paths are from the folder that `git` runs in, so a project may lie below its repository's root."""

    def __init__(self, git: Git, revision: str) -> None:
        self.git = git
        self.id = git("rev-parse", f"{revision}^{{tree}}")

    @cached_property
    def entries(self) -> dict[str, Entry]:
        lines = (line.partition("\t") for line in self.git.paths("ls-tree", "-r", "-z", self.id))
        return {path: Entry(*head.split()[::2]) for head, _, path in lines}

    def read(self, path: str) -> bytes:
        return self.git.output("cat-file", "blob", self.entries[path].id)

    def below(self, folder: str) -> dict[str, Entry]:
        """The files in a folder, by their paths from it."""
        start = f"{folder}/"
        return {path.removeprefix(start): e for path, e in self.entries.items() if path.startswith(start)}

    def entry_for(self, path: str, content: bytes) -> Entry:
        """An entry that puts `content`, byte for byte, at `path`."""
        mode = self.entries[path].mode if path in self.entries else "100644"
        return Entry(mode, self.git("hash-object", "-w", "--stdin", stdin=content))

    def changed(self, changes: Changes) -> "Tree":
        prefix, gone = self.git("rev-parse", "--show-prefix"), Entry("0", "0" * len(self.id))
        lines = (f"{' '.join(entry or gone)}\t{prefix}{path}" for path, entry in changes.items())
        with self.index() as git:
            git("update-index", "-z", "--index-info", stdin=nul_separated(lines))
            return Tree(self.git, git("write-tree"))

    def differences(self, other: "Tree") -> list[str]:
        paths = self.entries.keys() | other.entries.keys()
        return sorted(path for path in paths if self.entries.get(path) != other.entries.get(path))

    def index(self) -> AbstractContextManager[Git]:
        return self.git.holding(self.id)
