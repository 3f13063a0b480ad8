"""The dimensions of parallelism, and layouts: how many ways a step is split along each."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import product

from msgspec import Struct

Sizes = Mapping[str, int]


class Dimension(Struct, frozen=True):
    name: str
    """Its key in `sizes`, its placeholder, and its part of a layout's name."""
    takes_the_rest: bool = False
    """Whether its size follows from the number of ranks, and so is no key of `sizes`."""
    adds_ranks: bool = True
    """The others arrange the ranks that these give, and are named only where they are not the default."""
    follows: str | None = None
    """The dimension whose size is its default, in place of 1."""
    fits: Callable[[Sizes], bool] = lambda sizes: True
    rule: str = ""
    """What `fits` asks, in words."""

    def default(self, sizes: Sizes) -> int:
        return sizes[self.follows] if self.follows else 1

    @property
    def condition(self) -> str:
        """What is true of a layout in which it is not the default."""
        return f"{self.name} != {self.follows}" if self.follows else f"{self.name} > 1"


def _experts_fit(sizes: Sizes) -> bool:
    return sizes["tp"] * sizes["cp"] * sizes["dp"] % (sizes["ep"] * sizes["etp"]) == 0


DIMENSIONS = (
    Dimension("tp"),
    Dimension("pp"),
    Dimension("cp"),
    Dimension("dp", takes_the_rest=True),
    Dimension("ep", adds_ranks=False, fits=_experts_fit, rule="ep * etp must divide tp * cp * dp"),
    Dimension("etp", adds_ranks=False, follows="tp"),
    Dimension("vpp", adds_ranks=False, fits=lambda s: s["vpp"] == 1 or s["pp"] > 1, rule="vpp needs pp > 1"),
)
NAMES = tuple(dimension.name for dimension in DIMENSIONS)
CHOSEN = tuple(dimension.name for dimension in DIMENSIONS if not dimension.takes_the_rest)


class Layout(Struct, frozen=True, order=True):
    values: tuple[int, ...]
    """In the order of `DIMENSIONS`."""

    @classmethod
    def of(cls, **sizes: int) -> "Layout":
        for dimension in DIMENSIONS:
            sizes.setdefault(dimension.name, dimension.default(sizes))
        return cls(tuple(sizes[name] for name in NAMES))

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """Reads `tp2-pp2-cp1-dp2`. A dimension that is left out has its default."""
        layout = cls.of(**sizes_in(text))
        if rule := layout.broken_rule:
            raise ValueError(f"`{text}` is not a layout: {rule}")
        return layout

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(NAMES, self.values, strict=True))

    @property
    def ranks(self) -> int:
        return math.prod(size for each, size in zip(DIMENSIONS, self.values, strict=True) if each.adds_ranks)

    @property
    def broken_rule(self) -> str | None:
        sizes = self.sizes
        return next((dimension.rule for dimension in DIMENSIONS if not dimension.fits(sizes)), None)

    @property
    def in_use(self) -> tuple[Dimension, ...]:
        """The dimensions whose size is not the default."""
        return _in_use(self)

    def __str__(self) -> str:
        sizes, in_use = self.sizes, self.in_use
        named = (each.name for each in DIMENSIONS if each.adds_ranks or each in in_use)
        return "-".join(f"{name}{sizes[name]}" for name in named)


BASELINE = Layout.of()


@cache
def _in_use(layout: Layout) -> tuple[Dimension, ...]:
    sizes = layout.sizes
    return tuple(each for each in DIMENSIONS if sizes[each.name] != each.default(sizes))


def sizes_in(text: str) -> dict[str, int]:
    """The sizes that a layout's name spells out."""
    parts = [re.fullmatch(r"([a-z]+)([1-9][0-9]{0,5})", part) for part in text.split("-")]
    sizes = {part[1]: int(part[2]) for part in parts if part and part[1] in NAMES}
    if len(sizes) != len(parts):
        raise ValueError(f"`{text}` is not a layout such as tp2-pp2-cp1-dp2")
    return sizes


def combine(ranks: Iterable[int], sizes: Mapping[str, Sequence[int]]) -> list[Layout]:
    """Every choice of sizes that fits a number of ranks. Data parallelism takes the rest."""
    choices = [Layout.of(**dict(zip(sizes, values, strict=True))) for values in product(*sizes.values())]
    dividing = ((each, n) for each, n in product(choices, ranks) if n % each.ranks == 0)
    layouts = (Layout.of(**each.sizes | {"dp": n // each.ranks}) for each, n in dividing)
    return [layout for layout in layouts if not layout.broken_rule]
