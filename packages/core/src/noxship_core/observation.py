"""What a step's Python processes read: how to have it recorded, and the form in which a receipt keeps it."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from noxship_core import startup
from noxship_core.startup import observe

How = Literal["file", "text", "exists", "folder", "imports", "tree"]
"""A file that was opened; a pyproject.toml whose every word counts; a path that was tested for; a folder that
was listed; a folder in which Python looked for modules; or any file, by a program that cannot be observed."""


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
    """One of `How`; "write"; "module", whose path is its name; or "line", whose stamp is its number."""
    path: str
    stamp: str

    @property
    def holds(self) -> bool:
        """Whether the path is still as it was then."""
        return self.how in ("module", "line") or observe.stamp(self.how, self.path) == self.stamp


def outdated(records: Collection[Record]) -> list[Record]:
    """Those that no longer hold, apart from what the step itself wrote."""
    written = {record.path for record in records if record.how == "write"}
    return [record for record in records if record.path not in written and not record.holds]


class Observer:
    """Has processes record, in `folder`, what they use below `root`."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        folder.mkdir(parents=True, exist_ok=True)

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Observer | None":
        """The one whose variables these are."""
        root, folder = variables.get("NOXSHIP_OBSERVE_ROOT"), variables.get("NOXSHIP_OBSERVE_INTO")
        return cls(Path(root), Path(folder)) if root and folder else None

    @property
    def variables(self) -> dict[str, str]:
        """They take effect through `startup.activated`, which `Environment.environ` calls."""
        where = {"NOXSHIP_OBSERVE_ROOT": str(self.root), "NOXSHIP_OBSERVE_INTO": str(self.folder)}
        return startup.hook("observe", observe.__file__) | where

    def records(self) -> set[Record]:
        """With absolute paths."""
        files = (os.fsdecode(file.read_bytes()).split("\0")[:-1] for file in self.folder.glob("*.reads"))
        return {Record(*fields[n : n + 3]) for fields in files for n in range(0, len(fields) - 2, 3)}

    def adopt(self, other: "Observer", name: str) -> None:
        """Take in the records of a part of the step that was observed apart."""
        records = (field for record in other.records() for field in record)
        (self.folder / f"{name}.reads").write_bytes(os.fsencode("".join(f"{field}\0" for field in records)))

    def lines(self) -> dict[str, list[int]]:
        """The added lines that ran, by `UPSTREAM/PATH`."""
        found: dict[str, list[int]] = {}
        for path, line in sorted((r.path, int(r.stamp)) for r in self.records() if r.how == "line"):
            found.setdefault(os.fsencode(path).decode(errors="backslashreplace"), []).append(line)
        return found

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
