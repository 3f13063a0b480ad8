"""The releases that a clone's tags record, and which of them the next one follows."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from noxship_core.git import Git
from noxship_core.versions import Line

_TRUNKS = ("main", "master", "trunk")


class Release(Struct, frozen=True):
    tag: str
    version: Version
    commit: str
    base: str = ""
    """The commit, if HEAD's history has it. For a tag on a release branch, where that branch left."""


class Releases:
    """Reads the tags once, however many lines ask."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._last: dict[tuple[str, bool], Release | None] = {}

    def of(self, line: Line) -> list[Release]:
        """On every branch, the highest version first."""
        return among(line, self.commits)

    def in_history(self, release: Release) -> bool:
        return release.tag in self._merged

    def last(self, line: Line, *, final: bool = False) -> Release | None:
        """The highest release in HEAD's history, or on a release branch that left it later.

        With `final`, pre-releases count only if there is nothing else.
        """
        if (key := (line.tag, final)) not in self._last:
            every = self.of(line)
            finals = [release for release in every if final and not release.version.is_prerelease]
            self._last[key] = self._highest(finals) or self._highest(every)
        return self._last[key]

    def _highest(self, releases: list[Release]) -> Release | None:
        own = next(filter(self.in_history, releases), None)
        for release in releases:
            if release is own:
                return replace(release, base=release.commit)
            if release.tag in self._later_on_trunk:
                continue
            fork = self._git.ask("merge-base", release.commit, "HEAD")
            if fork and (own is None or self._on_trunk or not self._is_ancestor(fork, own.commit)):
                return replace(release, base=fork)
        return None

    def _is_ancestor(self, commit: str, of: str) -> bool:
        return self._git.ask("merge-base", "--is-ancestor", commit, of) is not None

    @cached_property
    def commits(self) -> dict[str, str]:
        """By tag."""
        listing = self._git.ask(
            "for-each-ref", "--format=%(refname:strip=2) %(objectname) %(*objectname)", "refs/tags"
        )
        return {words[0]: words[-1] for words in map(str.split, (listing or "").splitlines())}

    @cached_property
    def _merged(self) -> set[str]:
        return self._tags_in(["HEAD"])

    @cached_property
    def _trunk(self) -> list[str]:
        """The refs of the main branch: the one that a remote calls its HEAD, or else a usual name's."""
        listing = self._git("for-each-ref", "--format=%(refname) %(symref)", "refs/heads", "refs/remotes")
        refs = [line.split() for line in listing.splitlines()]
        for name in (*(_branch(ref[1]) for ref in refs if ref[0].endswith("/HEAD") and ref[1:]), *_TRUNKS):
            if found := [ref[0] for ref in refs if _branch(ref[0]) == name]:
                return found
        return []

    @cached_property
    def _on_trunk(self) -> bool:
        return self._git.ask("symbolic-ref", "--quiet", "HEAD") in self._trunk

    @cached_property
    def _later_on_trunk(self) -> set[str]:
        """Seen from a hotfix branch or an old commit, these releases come after."""
        return self._tags_in(self._trunk) if self._trunk and not self._on_trunk else set()

    def _tags_in(self, refs: Iterable[str]) -> set[str]:
        merged = (f"--merged={ref}" for ref in refs)
        return set(
            (self._git.ask("for-each-ref", "--format=%(refname:strip=2)", *merged, "refs/tags") or "").split()
        )


def among(line: Line, commits: Mapping[str, str]) -> list[Release]:
    """Those of the tags that are the line's releases, the highest first. `commits` is by tag."""
    found = []
    for tag, commit in commits.items():
        if text := line.version_of(tag):
            with suppress(InvalidVersion):
                found.append(Release(tag, Version(text), commit))
    longest = max((len(release.version.release) for release in found), default=0)
    fixed = [r for r in found if len(r.version.release) == longest or not any(_floats(r, o) for o in found)]
    return sorted(fixed, key=lambda release: (release.version, len(release.tag)), reverse=True)


def _floats(release: Release, other: Release) -> bool:
    """Whether it is a short name that moves, as `v1` beside `v1.4.2`, or `v1.4` on that commit."""
    short, long = release.version.release, other.version.release
    starts = len(short) < len(long) and long[: len(short)] == short and not release.version.is_prerelease
    return starts and (len(short) == 1 or release.commit == other.commit)


def _branch(ref: str) -> str:
    return ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]
