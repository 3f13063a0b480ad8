"""What a configuration demands of a release. A kind of step states it, and `guard` compares then with now.

A loss's `before` and `after` are hashed into its finding's id, so rewording them voids users' waivers.
"""

from collections.abc import Iterator
from fnmatch import fnmatch
from typing import Any, NamedTuple, Self

from msgspec import Struct

from noxship_core.globs import covered


class Loss(NamedTuple):
    """One thing that a release demands less of. `key` is its place below `tool.noxship`."""

    key: str
    before: object
    after: object


class Term(Struct, frozen=True):
    """One measure of how much a step checks."""

    def losses(self, key: str, now: Self | None) -> Iterator[Loss]:
        """How `now` asks for less. None means that the step has no such term any more."""
        raise NotImplementedError


class Every(Term, frozen=True):
    """Each of these cases runs. With a `noun`, such as "layouts", a finding lists only the lost ones."""

    cases: tuple[str, ...]
    noun: str = ""

    def losses(self, key: str, now: Self | None) -> Iterator[Loss]:
        kept = now.cases if now else ()
        if (lost := sorted({*self.cases} - {*kept})) and self.noun:
            yield Loss(key, f"{len(self.cases)} {self.noun}", f"{len(kept)}, without {', '.join(lost)}")
        elif lost:
            yield Loss(key, list(self.cases), list(kept) or "not set")


class AtLeast(Term, frozen=True):
    """A number that may only grow, such as a share of lines or a number of steps."""

    value: float

    def losses(self, key: str, now: Self | None) -> Iterator[Loss]:
        if now is None or now.value < self.value:
            yield Loss(key, f"{self.value:g}", f"{now.value:g}" if now else "not set")


class Required(Term, frozen=True):
    """Holds or does not: state it only where it holds. `otherwise` says what is enough without it."""

    what: str
    otherwise: str

    def losses(self, key: str, now: Self | None) -> Iterator[Loss]:
        if now is None:
            yield Loss(key, self.what, self.otherwise)


class Tests(Struct, frozen=True):
    """Test files that a step runs. They may move to another step of the same kind."""

    paths: tuple[str, ...]
    """Files, folders and globs."""
    without: tuple[str, ...] = ()
    names: tuple[str, ...] = ("*",)
    """Which files count in a folder, as pytest's `python_files`."""
    filters: tuple[str, ...] = ()
    """What leaves out some tests of a file, such as `-k fast`."""

    @property
    def whole_files(self) -> bool:
        """Whether each file is one test, as a script is."""
        return "*" in self.names

    def holds(self, path: str) -> bool:
        inside = covered(path, self.paths) and not covered(path, self.without)
        return inside and (path in self.paths or is_named(path, self.names))


def is_named(path: str, patterns: tuple[str, ...]) -> bool:
    name = path.rpartition("/")[2]
    return any(fnmatch(f"/{path}", f"*/{p}") if "/" in p else fnmatch(name, p) for p in patterns)


class Demand(Struct, frozen=True):
    """One step that a release must pass. State none for a step with `release = false`."""

    key: str
    """Its table below `tool.noxship`, such as `parallel.qwen`."""
    terms: dict[str, Term] = {}
    """By their keys within the table."""
    tests: Tests | None = None
    subject: Any = None
    """What it checks, such as its command. A new step with the same subject is this one, renamed."""
    file: str = "pyproject.toml"
    """The file that makes it a step."""
    variables: dict[str, str] = {}
    """Those that it sets. They count where a test's skip reads them."""
    runs_in: str = ""
    """The key of its environment, whose variables it gets too."""
