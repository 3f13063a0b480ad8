"""The two sides of a comparison: a commit, and a later commit or the working tree."""

from contextlib import suppress
from functools import cached_property

from noxship_core import Project, UserError
from noxship_core.demands import Demand, Tests
from noxship_core.globs import glob_regex
from noxship_core.readers import Commit
from noxship_core.snapshot import Snapshot
from noxship_guard.syntax.code import Code


class Past(Commit):
    def __init__(self, project: Project, commit: str) -> None:
        super().__init__(project.git, commit)
        self._project, self.paths = project, self.blobs.keys()
        self.code = Code((path for path in self.blobs if path.endswith(".py")), self.read)

    def hashes(self, pattern: str) -> dict[str, str]:
        """The files that a glob names, each with git's hash."""
        matches = glob_regex(pattern).fullmatch
        return {path: blob.id for path, blob in self.blobs.items() if matches(path)}

    @cached_property
    def demands(self) -> dict[str, list[Demand]]:
        """By kind. A kind whose configuration was invalid then, or a project with none, is left out."""
        found = {}
        with suppress(UserError):
            past = self._project.at(self)
            for kind in past.kinds:
                with suppress(UserError):
                    found[kind.name] = kind.demanded(past)
        return found


class WorkingTree:
    """With uncommitted and untracked files."""

    def __init__(self, project: Project) -> None:
        self._root, self._snapshot = project.root, Snapshot(project)
        self.code = Code((path for path in self.hashes("**/*.py") if path.endswith(".py")), self.read)
        self.demands = {kind.name: kind.demanded(project) for kind in project.kinds}

    @cached_property
    def paths(self) -> list[str]:
        return list(filter(self.is_file, self._snapshot.paths))

    def hashes(self, pattern: str) -> dict[str, str]:
        entries = self._snapshot.files(pattern).items()
        return {path: entry.split()[-1] for path, entry in entries if self.is_file(path)}

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes() if self.is_file(path) else b""

    def is_file(self, path: str) -> bool:
        return (file := self._root / path).is_file() and not file.is_symlink()


Revision = Past | WorkingTree


def runs(revision: Revision, path: str) -> list[Tests]:
    """The steps of the release that run a test file."""
    every = (demand.tests for demands in revision.demands.values() for demand in demands)
    return [tests for tests in every if tests and tests.holds(path)]


def changed(old: Revision, new: Revision, pattern: str) -> set[str]:
    """The files that were added, edited or deleted."""
    return {path for path, _ in old.hashes(pattern).items() ^ new.hashes(pattern).items()}
