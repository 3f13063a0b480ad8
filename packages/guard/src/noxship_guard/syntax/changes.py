"""Two revisions side by side: which function became which, and what a weakening is."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from noxship_guard.syntax.code import Code, Scope


class Weakening(NamedTuple):
    """One check that got weaker."""

    rule: str
    name: str
    message: str
    before: str
    after: str
    path: str
    line: int | None
    within: str
    sources: frozenset[str]
    """The files that it takes to see this change, which is where to look for its commit."""
    sure: bool = True
    """False where the check may well live on in another form, so that it is only a warning."""

    @property
    def identity(self) -> tuple[str, ...]:
        """What stays the same when the code around the check moves."""
        return self.rule, self.name, self.before, self.after


class Change:
    """The code before and after, in the files that differ."""

    def __init__(self, old: Code, new: Code, paths: Iterable[str]) -> None:
        self.old = old
        self.new = new
        self.paths = sorted(paths)
        self.old_scopes = _scopes(old, self.paths)
        self.new_scopes = _scopes(new, self.paths)

    def successor(self, scope: Scope) -> Scope | None:
        """What an old scope is now: itself, renamed or moved. None if it is gone."""
        return _namesake(scope, self.new) or self._moved.get(scope)

    def pairs(self) -> Iterator[tuple[Scope, Scope]]:
        return ((old, new) for old in self.old_scopes if (new := self.successor(old)))

    def retired(self, word: str) -> bool:
        """Whether the changed files used to work with a name or string, and now lack it."""
        if any(word in scope.words for scope in self.new_scopes):
            return False
        return any(word in scope.working_words or word == scope.short_name for scope in self.old_scopes)

    def unsupported(self, word: str) -> bool:
        """Whether the source lost most uses of a name or string. One often stays, to refuse it."""
        before, after = (
            sum(word in scope.words for scope in scopes if not scope.module.is_test)
            for scopes in (self.old_scopes, self.new_scopes)
        )
        return before > 2 * after

    @cached_property
    def _moved(self) -> dict[Scope, Scope]:
        gone = [scope for scope in self.old_scopes if not _namesake(scope, self.new)]
        fresh = [scope for scope in self.new_scopes if not _namesake(scope, self.old)]
        likely = [(score, old, new) for old in gone for new in fresh if (score := _like(old, new))]
        moved: dict[Scope, Scope] = {}
        taken = set()
        for _, old, new in sorted(likely, key=lambda entry: -entry[0]):
            if old not in moved and new not in taken:
                moved[old] = new
                taken.add(new)
        return moved


def _scopes(code: Code, paths: list[str]) -> list[Scope]:
    modules = filter(None, map(code.module, paths))
    return [scope for module in modules for scope in module.scopes.values()]


def _namesake(scope: Scope, code: Code) -> Scope | None:
    module = code.module(scope.module.path)
    return module.scopes.get(scope.name) if module else None


def _like(old: Scope, new: Scope) -> float:
    """How surely `new` is `old` under another name or in another file; 0 if it is not."""
    if type(old.node) is not type(new.node):
        return 0
    same_name = bool(old.name) and old.short_name == new.short_name
    same_file = old.module.path == new.module.path
    needed = 0.5 if same_name else 0.7 if same_file else 0.85
    shared = overlap(old.words, new.words)
    return shared + same_name + same_file / 2 if shared >= needed else 0


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """The share of two sets that is in both."""
    both = len(one & other)
    return both and both / (len(one) + len(other) - both)
