"""The lines that the upstream added and removed between two versions."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from noxship_patches.diffs.model import decoded, unquote
from noxship_patches.sources.store import Store

_MOST_PLACES = 20
"""A line that was added more often than this says nothing about where code went."""


class Place(NamedTuple):
    path: str
    line: int
    found: int
    """How many of the lines that were looked for are there."""


class UpstreamDiff:
    """Of the files with the same suffixes as `paths`. Lines are compared without their indentation."""

    def __init__(self, store: Store, old: str, new: str, paths: Iterable[str]) -> None:
        self._store, self._trees = store, (old, new)
        self._globs = sorted(
            {f"*{posixpath.splitext(path)[1] or posixpath.basename(path)}" for path in paths}
        )

    def added(self, path: str) -> set[str]:
        return {line.strip() for line in re.findall(r"(?m)^\+(.*)", self._hunks.get(path, ""))}

    def removed(self, path: str) -> set[str]:
        return {line.strip() for line in re.findall(r"(?m)^-(.*)", self._hunks.get(path, ""))}

    def new_place(self, lines: Collection[str]) -> Place | None:
        """Where at least half of these lines were added."""
        clues = {line for line in lines if len(line) >= 8 and len(self._places.get(line, ())) <= _MOST_PLACES}
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for clue in clues:
            for path, number in self._places.get(clue, ()):
                found[path].setdefault(clue, number)
        for path in sorted(found, key=lambda path: (-len(found[path]), path))[:1]:
            telling = sum(map(len, found[path])) >= 25 and (len(found[path]) > 1 or len(found) == 1)
            if telling and 2 * len(found[path]) >= len(clues):
                numbers = sorted(found[path].values())
                middle = numbers[len(numbers) // 2]
                return Place(path, next(n for n in numbers if n >= middle - 2 * len(lines)), len(numbers))
        return None

    @cached_property
    def _hunks(self) -> dict[str, str]:
        diff = self._store.git.output(
            "diff-tree", "-p", "-U0", "--no-prefix", *self._trees, "--", *self._globs
        )
        hunks = {}
        for part in f"\n{decoded(diff)}".split("\ndiff --git "):
            if head := re.search(r"\n--- (.*)\n\+\+\+ (.*)\n", part):
                name = head[1] if head[2] == "/dev/null" else head[2]
                hunks[unquote(name.removesuffix("\t"))] = part[head.end() :]
        return hunks

    @cached_property
    def _places(self) -> dict[str, list[tuple[str, int]]]:
        places, number = defaultdict(list), 0
        for path, text in self._hunks.items():
            for line in text.split("\n"):
                if line[:1] == "+":
                    places[line[1:].strip()].append((path, number))
                    number += 1
                elif line[:1] == "@":
                    number = int(line.partition("+")[2].partition(" ")[0].partition(",")[0])
        return places


def significant(lines: Iterable[str]) -> list[str]:
    """Without their indentation, and without blank lines and lone brackets."""
    return [line.strip() for line in lines if any(map(str.isalnum, line))]
