"""The dimensions of parallelism, and layouts: how many ways a step is split along each."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from msgspec import Struct


class Dimension(Struct, frozen=True):
    name: str
    """Its key in `sizes`, its placeholder, and its part of a layout's name."""
    takes_the_rest: bool = False
    """Whether its size follows from the number of ranks, and so is no key of `sizes`."""

    @property
    def condition(self) -> str:
        return f"{self.name} > 1"


DIMENSIONS = (Dimension("tp"), Dimension("pp"), Dimension("cp"), Dimension("dp", takes_the_rest=True))
NAMES = tuple(dimension.name for dimension in DIMENSIONS)
CHOSEN = tuple(dimension.name for dimension in DIMENSIONS if not dimension.takes_the_rest)


class Layout(Struct, frozen=True, order=True):
    values: tuple[int, ...]
    """In the order of `DIMENSIONS`."""

    @classmethod
    def of(cls, **sizes: int) -> "Layout":
        return cls(tuple(sizes.get(name, 1) for name in NAMES))

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """Reads `tp2-pp2-cp1-dp2`. A dimension that is left out is 1."""
        parts = [re.fullmatch(r"([a-z]+)([1-9][0-9]{0,5})", part) for part in text.split("-")]
        sizes = {part[1]: int(part[2]) for part in parts if part and part[1] in NAMES}
        if len(sizes) != len(parts):
            raise ValueError(f"`{text}` is not a layout such as tp2-pp2-cp1-dp2")
        return cls.of(**sizes)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(NAMES, self.values, strict=True))

    @property
    def ranks(self) -> int:
        return math.prod(self.values)

    @property
    def conditions(self) -> list[str]:
        """What sets it apart from one rank, such as `tp > 1`."""
        return [each.condition for each, size in zip(DIMENSIONS, self.values, strict=True) if size > 1]

    def __str__(self) -> str:
        return "-".join(f"{name}{size}" for name, size in self.sizes.items())


BASELINE = Layout.of()


def combine(ranks: Iterable[int], sizes: Mapping[str, Sequence[int]]) -> list[Layout]:
    """Every choice of sizes that divides a number of ranks. Data parallelism takes the rest."""
    choices = [Layout.of(**dict(zip(sizes, values, strict=True))) for values in product(*sizes.values())]
    fitting = ((each, n) for each, n in product(choices, ranks) if n % each.ranks == 0)
    return [Layout.of(**each.sizes | {"dp": n // each.ranks}) for each, n in fitting]
