"""Observed inputs: turning a run's records into its receipt's reads, and telling later which have changed."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import cast, get_args

import msgspec
from msgspec.structs import replace

from noxship_core import Project, Receipt, Step, Upstream, startup, unversioned
from noxship_core.files import digest
from noxship_core.git import SUBMODULE
from noxship_core.observation import How, Observed, Observer, Read, outdated
from noxship_core.snapshot import Snapshot, top_of
from noxship_core.startup import lines, observe

_WORDING = {
    "folder": "the folder {}",
    "imports": "the folder {}",
    "tree": "a file that an unobserved program may read",
}


class Reads:
    """The state of what steps read, in one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._names: dict[str, tuple[set[str], set[str]]] = {}

    def changes(self, observed: Observed, *, local: bool) -> list[str]:
        """What is no longer as it was read. `local` takes in what only this checkout has."""
        modules = set(observed.modules)
        pairs = ((then, self.state(then.how, then.path, modules)) for then in observed.reads)
        changed = (a for a, b in pairs if a.tracked != b.tracked or (local and a.local != b.local))
        return [_WORDING.get(read.how, "{}").format(read.path) for read in changed]

    def state(self, how: How, path: str, modules: Collection[str]) -> Read:
        if how == "tree":
            return Read(how, ".", self.snapshot.digest("."))
        if how in ("folder", "imports"):
            sets = self._names_in(path)
            kept = ([n for n in names if how == "folder" or _may_be(n, modules)] for names in sets)
            return Read(how, path, *(_hash("/".join(sorted(names))) for names in kept))
        file = self.snapshot.root / path
        plain = self.snapshot.entry(path) and not file.is_symlink()
        snapshot, target = (self.snapshot, path) if plain else self._resolved(path)
        tracked = snapshot.entry(snapshot.holder(target) or target)
        if how == "exists":
            if not tracked.startswith(SUBMODULE):
                tracked = "file" if tracked else "folder" if snapshot.names_in(target) else ""
            return Read(how, path, _hash(tracked), "" if tracked else observe.stamp(how, str(file)))
        if how == "text" and tracked:
            tracked += digest(unversioned.wording(file))
        return Read(
            how, path, _hash(tracked), "" if snapshot.entry(target) else _hash(observe.stamp(how, str(file)))
        )

    def _names_in(self, path: str) -> tuple[set[str], set[str]]:
        """Those that git does not ignore, and the others."""
        if path not in self._names:
            snapshot, target = self._resolved(path)
            submodule = snapshot.holder(target)
            tracked = {f"/{snapshot.entry(submodule)}"} if submodule else snapshot.names_in(target)
            self._names[path] = tracked, {*observe.names_in(f"{self.snapshot.root}/{path}")} - tracked
        return self._names[path]

    def _resolved(self, path: str) -> tuple[Snapshot, str]:
        real, snapshot = Path(os.path.realpath(self.snapshot.root / path)), self.snapshot
        if not real.is_relative_to(snapshot.root) and real.is_relative_to(top_of(snapshot.root)):
            snapshot = snapshot.above
        return snapshot, os.path.relpath(real, snapshot.root)


class Observation:
    """The records of one run of a step, and of the earlier runs whose partial results it may reuse."""

    def __init__(self, project: Project, step: Step, fingerprint: str, *, afresh: bool) -> None:
        self._root, self._told_what_it_reads = project.root, bool(step.named_inputs)
        self._start = time.time_ns()
        self._observer = Observer(top_of(project.root), project.state / "observed" / step.key)
        self.variables = self._observer.variables
        records, mark = self._observer.records(), self._observer.folder / "fingerprints"
        declared, _, full = (mark.read_text("ascii", "replace") if mark.exists() else "").partition(" ")
        if afresh or declared != fingerprint or outdated(records):
            # No hash can tell earlier partial results from new ones, since their reads are about to be lost.
            full = digest([fingerprint, os.urandom(8).hex()])
            self._observer.clear()
            mark.write_text(f"{fingerprint} {full}")
        self.fingerprint = full
        """What partial results are filed under."""

    def count_lines(self, receipts: Iterable[Receipt], *, resume: bool) -> None:
        """Also record the lines that run of the patched upstreams among these steps' outputs."""
        tables = []
        for receipt in receipts:
            with suppress(msgspec.ValidationError):
                tables.append(msgspec.convert(receipt.result.outputs, Upstream).added_lines)
        if any(tables):
            self.variables |= startup.hook("lines", lines.__file__) | {"NOXSHIP_LINES": "\n".join(tables)}
        # An earlier run with other arguments may have run lines that this one does not.
        for file in () if resume else self._observer.folder.glob(f"*{lines.SUFFIX}"):
            file.unlink()

    def lines_run(self) -> dict[str, list[int]]:
        return self._observer.lines()

    def finish(self, before: Reads, after: Reads, declared: Collection[str]) -> tuple[Observed, list[str]]:
        """What was read, and the files among it that somebody else changed meanwhile."""
        records = self._observer.records()
        modules = {record.path for record in records if record.how == "module"}
        written = {record.path for record in records if record.how == "write"}
        stale = {record.path for record in outdated(records) if record.how in ("file", "text", "exists")}
        reads, changed = [], []
        for how, file in sorted({record[:2] for record in records if record.how in get_args(How)}):
            path = os.path.relpath(file, self._root)
            if how == "tree":
                if not self._told_what_it_reads:
                    reads.append(before.state("tree", ".", ()))
                    changed += self._written_meanwhile(after.snapshot, but=written)
                continue
            read = after.state(cast(How, how), path, modules)
            if how in ("folder", "imports"):  # A file that came after the listing was not seen.
                read = Read(read.how, path, before.state(read.how, path, modules).tracked, read.local)
            elif file in written and not (read.tracked or read.local):
                continue  # A temporary file.
            elif file in stale and (read.tracked or before.snapshot.holder(path)):
                changed.append(path)
            elif file in stale and read.local:
                read = Read(read.how, path, "", "changed while it ran")
            # JSON cannot hold a name that is not UTF-8. Under another it is gone, which makes the step stale.
            if (name := os.fsencode(path).decode(errors="replace")) == path or path not in declared:
                reads.append(replace(read, path=name))
        return Observed(reads, sorted(filter(str.isidentifier, modules))), changed

    def _written_meanwhile(self, snapshot: Snapshot, *, but: Collection[str]) -> list[str]:
        run, stamps = range(self._start, time.time_ns()), snapshot.stamps(".")
        return [path for path, stamp in stamps.items() if stamp in run and f"{self._root}/{path}" not in but]


def _may_be(name: str, modules: Collection[str]) -> bool:
    """Whether a name in a folder could be one of the modules. Any of them could be in a submodule."""
    stem, _, suffixes = name.partition(".")
    return name[0] == "/" or (stem in modules and suffixes.rpartition(".")[2] in ("", "py", "pyc", "so"))


def _hash(text: str) -> str:
    return text and digest(os.fsencode(text))
