"""What a step's Python processes read: how to have it recorded, and the form in which a receipt keeps it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from noxship_core import startup
from noxship_core.startup import observe

How = Literal["file", "text", "folder", "imports"]
"""A file that was opened; a pyproject.toml whose every word counts; a folder that was listed; or a folder in
which Python looked for modules."""


class Read(Struct, frozen=True, array_like=True):
    how: How
    path: str
    """From the project's root."""
    tracked: str
    """A hash of what git does not ignore there. It is the same in every clone."""
    local: str = ""
    """A hash of the rest, such as an ignored file, which only this checkout has."""


class Observed(Struct, frozen=True, omit_defaults=True):
    reads: list[Read] = []
    modules: list[str] = []
    """The names that Python looked for."""

    def files(self) -> list[str]:
        """Those that were opened and existed, ignored or not."""
        return [r.path for r in self.reads if r.how in ("file", "text") and (r.tracked or r.local)]

    def portable(self) -> "Observed":
        """Without what only this checkout has."""
        return Observed([Read(read.how, read.path, read.tracked) for read in self.reads], self.modules)


class Record(NamedTuple):
    how: str
    """One of `How`, or "write", or "module", whose path is a module's name."""
    path: str
    stamp: str

    @property
    def holds(self) -> bool:
        """Whether the path is still as it was then."""
        return self.how == "module" or observe.stamp(self.how, self.path) == self.stamp


class Observer:
    """Has processes record, in `folder`, what they use below `root`."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def variables(self) -> dict[str, str]:
        """They take effect through `startup.activated`, which `Environment.environ` calls."""
        where = {"NOXSHIP_OBSERVE_ROOT": str(self.root), "NOXSHIP_OBSERVE_INTO": str(self.folder)}
        return startup.hook("observe", observe.__file__) | where

    def records(self) -> set[Record]:
        """With absolute paths."""
        files = (os.fsdecode(file.read_bytes()).split("\0")[:-1] for file in self.folder.glob("*.reads"))
        return {Record(*fields[n : n + 3]) for fields in files for n in range(0, len(fields) - 2, 3)}

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()


@contextmanager
def paused() -> Iterator[None]:
    """Within a user's session that is being observed, leave out what noxship reads for itself."""
    os.environ["NOXSHIP_OBSERVE_PAUSED"] = "1"
    try:
        yield
    finally:
        os.environ.pop("NOXSHIP_OBSERVE_PAUSED", None)
