"""The state of a shell that is being followed: its variables and its folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from noxship_init.disk import CHECKOUT, join
from noxship_init.shell.expansion import Value, unknown


class Scope(Struct):
    variables: dict[str, Value] = {}
    exported: frozenset[str] = frozenset()
    folder: str = CHECKOUT
    previous: str = CHECKOUT
    pushed: tuple[str, ...] = ()

    def copy(self) -> "Scope":
        return Scope(dict(self.variables), self.exported, self.folder, self.previous, self.pushed)

    def environment(self) -> dict[str, str]:
        return {name: " ".join(v.items) for name, v in self.variables.items() if name in self.exported}

    def path(self, path: str) -> str:
        return join(self.folder, path)

    def move(self, command: str, target: str = unknown("$HOME")) -> None:
        """Follow `cd`, `pushd` or `popd`."""
        if command == "popd":
            target, self.pushed = self.pushed[-1] if self.pushed else ".", self.pushed[:-1]
        elif command == "pushd":
            self.pushed += (self.folder,)
        self.previous, self.folder = self.folder, self.previous if target == "-" else self.path(target)

    @contextmanager
    def given(self, arguments: Sequence[str]) -> Iterator[None]:
        """Within the block, these are `$1`, `$2` and so on."""
        outer = self._take_arguments()
        self.set_arguments(arguments)
        yield
        self._take_arguments()
        self.variables |= outer

    def set_arguments(self, arguments: Sequence[str]) -> None:
        self._take_arguments()
        self.variables |= {str(n): Value((word,)) for n, word in enumerate(arguments[:9], 1)}
        self.variables["@"] = self.variables["*"] = Value(tuple(arguments))

    def _take_arguments(self) -> dict[str, Value]:
        return {key: self.variables.pop(key) for key in "@*123456789" if key in self.variables}
