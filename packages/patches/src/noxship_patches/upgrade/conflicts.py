"""A file with conflict markers, as its blocks and the text between them."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

UPSTREAM, PATCH = "upstream-side", "patch-side"
"""Tags in the work tree, and so the labels of the conflict markers."""

_BLOCK = re.compile(
    rf"(?ms)^<{{7}} {UPSTREAM}[^\n]*\n(.*?)^\|{{7}} [^\n]*\n(.*?)^={{7}}\r?\n(.*?)^>{{7}} {PATCH}[^\n]*\n"
)


class Block(Struct, frozen=True):
    upstream: str
    base: str
    patch: str
    marked: str = ""
    """All three, with the markers."""


class Conflicted(Struct, frozen=True):
    between: list[str]
    """The text before each block, and after the last."""
    blocks: list[Block]

    @classmethod
    def of(cls, text: str) -> "Conflicted":
        found = list(_BLOCK.finditer(text))
        starts, ends = [0, *(each.end() for each in found)], [*(each.start() for each in found), len(text)]
        between = [text[start:end] for start, end in zip(starts, ends, strict=True)]
        return cls(between, [Block(each[1], each[2], each[3], _labelled(each[0])) for each in found])

    def joined(self, texts: Sequence[str]) -> str:
        """With these in the places of the blocks."""
        return "".join(a + b for a, b in zip(self.between, [*texts, ""], strict=True))

    def side(self, choose: Callable[[Block], str]) -> str:
        return self.joined([*map(choose, self.blocks)])

    def line_of(self, index: int, choose: Callable[[Block], str]) -> int:
        """Where a block begins in the text that `side` gives."""
        before = [*self.between[: index + 1], *map(choose, self.blocks[:index])]
        return 1 + sum(text.count("\n") for text in before)


def _labelled(marked: str) -> str:
    """Git names the base by the id of a made-up commit, which tells nothing."""
    return re.sub(r"(?m)^(\|{7}) [^\r\n]*", r"\1 before the patch and the upgrade", marked, count=1)
