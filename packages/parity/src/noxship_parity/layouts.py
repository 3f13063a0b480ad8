"""A layout says how many ways a step is split along each dimension."""

import re
from collections.abc import Iterable, Sequence
from itertools import product

from msgspec import Struct

DIMENSIONS = ("tp", "pp", "cp", "dp")


class Layout(Struct, frozen=True, order=True):
    tp: int = 1
    pp: int = 1
    cp: int = 1
    dp: int = 1

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """Reads `tp2-pp2-cp1-dp2`. A dimension that is left out is 1."""
        parts = [re.fullmatch(r"([tpcd]p)([1-9][0-9]{0,5})", part) for part in text.split("-")]
        sizes = {part[1]: int(part[2]) for part in parts if part}
        if len(sizes) != len(parts):
            raise ValueError(f"`{text}` is not a layout such as tp2-pp2-cp1-dp2")
        return cls(**sizes)

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.cp * self.dp

    def __str__(self) -> str:
        return f"tp{self.tp}-pp{self.pp}-cp{self.cp}-dp{self.dp}"


BASELINE = Layout()


def combine(ranks: Iterable[int], tps: Sequence[int], pps: Sequence[int], cps: Sequence[int]) -> list[Layout]:
    """Every choice of sizes that divides a number of ranks. Data parallelism takes the rest."""
    choices = product(ranks, tps, pps, cps)
    return [Layout(tp, pp, cp, n // (tp * pp * cp)) for n, tp, pp, cp in choices if n % (tp * pp * cp) == 0]


def shared_dimensions(layouts: Sequence[Layout]) -> list[str]:
    """The dimensions along which every one of the layouts is split."""
    return [name for name in DIMENSIONS if all(getattr(layout, name) > 1 for layout in layouts)]
