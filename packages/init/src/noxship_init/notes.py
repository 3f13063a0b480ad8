"""What `init` has to tell the maintainer: each thing that it left out, guessed or found amiss."""

from collections.abc import Iterable, Iterator
from enum import Enum, IntEnum
from typing import NamedTuple

from noxship_init.disk import CHECKOUT


class Place(NamedTuple):
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Topic(Enum):
    """The headings of the report, in its order."""

    LEFT_OUT = "Not translated"
    FLOATING = "Floating refs: what they name can change"
    UNSET = "Variables that nothing sets"
    UNQUOTED = "Unquoted bounds: the shell reads a redirect, and the bound is lost"
    DISAGREES = "Pins that disagree"
    GUESSED = "To check"


class Decision(IntEnum):
    """What is left for the maintainer to decide, the most important first."""

    VERSION, PATCHES, WORKFLOW, IMAGE, SUITES, CHECKS, BUILDS, INSTALL, PARALLEL = range(9)


class Note(NamedTuple):
    topic: Topic
    place: Place
    text: str


def report(notes: Iterable[Note]) -> Iterator[str]:
    unique = sorted(dict.fromkeys(notes), key=lambda note: note.place)
    for topic in Topic:
        if lines := [f"  {n.place}: {n.text.replace(CHECKOUT, '.')}" for n in unique if n.topic is topic]:
            yield from (topic.value, *lines, "")
