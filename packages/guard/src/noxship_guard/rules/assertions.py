"""Follow each old check to what it became, and report those that are weaker or gone."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from noxship_guard.rules.removals import is_loss, refuses_input, states_support
from noxship_guard.rules.strictness import follows_a_setting, judge, raised_limits
from noxship_guard.syntax.changes import Change, Weakening
from noxship_guard.syntax.checks import Check, Kind, asserted, raised
from noxship_guard.syntax.code import Scope
from noxship_guard.syntax.tables import gained_cases
from noxship_guard.syntax.tolerances import is_tolerance

_MESSAGES = {
    "bound": "a bound was widened",
    "equality": "an equality became a tolerance",
    "tolerance": "a tolerance was raised",
    "removed": "a numeric assertion was removed",
}


def weaker_assertions(change: Change) -> Iterator[Weakening]:
    """Pair checks from the surest evidence to the least sure; the unpaired were removed."""
    matching = _Matching(change)
    matching.pair(matching.beside, _identical)
    matching.pair(matching.beside, _same_subject)
    matching.pair(matching.anywhere, _identical)
    matching.pair(matching.beside, lambda old, new: _renamed(old, new) and _shares_an_operand(old, new))
    matching.pair(matching.beside, _renamed)
    matching.pair(matching.anywhere, _same_field, shared=True)
    matching.pair(matching.called, _same_subject, shared=True)
    matching.pair(matching.called, _renamed, shared=True)
    matching.pair(matching.beside, _reworded)
    matching.pair(matching.kept, _stands_in, shared=True)
    matching.pair(matching.hoisted, _shares_an_operand, shared=True)
    matching.pair(matching.looped, _renamed, shared=True)
    matching.pair(matching.anywhere, _went_with_its_code)
    matching.pair(matching.beside, lambda old, new: old.kind is new.kind is Kind.CLOSE)
    for old, new in matching.pairs:
        if (rule := judge(old, new)) and not refuses_input(old) and not _spares_old_cases(old, new):
            yield from (
                each._replace(sure=each.sure and not states_support(old))
                for each in _weakened(rule, old, new)
            )
    partners = {new.node for _, new in matching.pairs if new.is_numeric}
    for old in matching.lost:
        scope = change.successor(old.scope)
        if scope and is_loss(old, scope, change, partners):
            yield _removed(old, scope)


class _Matching:
    """The old checks that have no partner yet, and the new ones that could be it."""

    def __init__(self, change: Change) -> None:
        self.lost = [check for scope in change.old_scopes for check in asserted(scope)]
        self.pairs: list[tuple[Check, Check]] = []
        self._successor = change.successor
        self._former: dict[Check, Check] = {}
        self._all = {scope: asserted(scope) + raised(scope) for scope in change.new_scopes}
        self._free = {scope: list(checks) for scope, checks in self._all.items()}
        self._by_function: dict[str, list[Check]] = defaultdict(list)
        for scope, checks in self._all.items():
            self._by_function[scope.short_name] += checks

    def pair(
        self,
        candidates: Callable[[Check], list[Check]],
        matches: Callable[[Check, Check], bool],
        shared: bool = False,
    ) -> None:
        """Give lost checks a partner. A `shared` one can be the partner of several."""
        waiting, self.lost = self.lost, []
        for old in waiting:
            found = [new for new in candidates(old) if matches(old, new)]
            if not found:
                self.lost.append(old)
                continue
            new = min(found, key=lambda new: (old.kind is not new.kind, bool(judge(old, new))))
            self.pairs.append((old, new))
            self._former.setdefault(new, old)
            if not shared:
                self._free[new.scope].remove(new)

    def beside(self, old: Check) -> list[Check]:
        """The unpaired checks of the same function."""
        scope = self._successor(old.scope)
        return self._free[scope] if scope else []

    def kept(self, old: Check) -> list[Check]:
        """All checks of the same function."""
        scope = self._successor(old.scope)
        return self._all[scope] if scope else []

    def hoisted(self, old: Check) -> list[Check]:
        """The checks of the same function that left an `if`, and now serve its other branch too."""
        pairs = ((self._former.get(new, old), new) for new in self.kept(old))
        return [
            new for was, new in pairs if _depth(new, ast.If) < min(_depth(was, ast.If), _depth(old, ast.If))
        ]

    def looped(self, old: Check) -> list[Check]:
        """The checks of the same function that went into a loop, and now serve several operands."""
        pairs = ((self._former.get(new, new), new) for new in self.kept(old))
        return [new for was, new in pairs if _depth(new, ast.For) > _depth(was, ast.For)]

    def called(self, old: Check) -> list[Check]:
        """The checks of the functions that its function has begun to call."""
        scope = self._successor(old.scope)
        names = sorted(scope.words - old.scope.words) if scope else []
        return [check for name in names for check in self._by_function.get(name, ())]

    def anywhere(self, _old: Check) -> list[Check]:
        return [check for checks in self._free.values() for check in checks]


def _identical(old: Check, new: Check) -> bool:
    return old.key == new.key


def _same_subject(old: Check, new: Check) -> bool:
    if old.kind is new.kind:
        return old.subject == new.subject
    return _comparable(old, new) and sorted(old.subject) == sorted(new.subject)


def _renamed(old: Check, new: Check) -> bool:
    """The same claim, about something that is spelled another way."""
    return old.claim == new.claim and (old.is_numeric or _likeness(old, new) > 0.8)


def _same_field(old: Check, new: Check) -> bool:
    """`config.kl.horizon > 0` is `kl.horizon > 0` in the function that is handed `config.kl`."""
    match old.operands, new.operands:
        case [ast.Attribute(attr=was)], [ast.Attribute(attr=now)]:
            return was == now and old.claim == new.claim
    return False


def _reworded(old: Check, new: Check) -> bool:
    """A new check took the place of the old: they share an operand, or read much alike."""
    if old.is_numeric and _shares_an_operand(old, new):
        return True
    related = old.kind is new.kind or {old.kind, new.kind} == {Kind.EQUAL, Kind.CLOSE}
    return related and _likeness(old, new) > 0.6


def _stands_in(old: Check, new: Check) -> bool:
    """A check that stayed now covers for one that went, as when two branches merge."""
    another_value = old.kind is new.kind and old.target != new.target
    return _same_subject(old, new) and not another_value and (old.is_numeric or new.is_numeric)


def _shares_an_operand(old: Check, new: Check) -> bool:
    return _comparable(old, new) and not set(old.subject).isdisjoint(new.subject)


def _depth(check: Check, kind: type[ast.If | ast.For]) -> int:
    """How many statements of a kind a check lies in. An `else` belongs to its `if`."""
    blocks = (s for s in check.scope.statements if isinstance(s, kind))
    return sum(s.body[0].lineno <= check.node.lineno <= (s.end_lineno or 0) for s in blocks)


def _went_with_its_code(old: Check, new: Check) -> bool:
    """The function was split or inlined: one of the two holds most of the other."""
    if not old.is_numeric or not _same_subject(old, new):
        return False
    smaller, larger = sorted((old.scope.words, new.scope.words), key=len)
    return len(smaller & larger) >= 0.8 * len(smaller)


def _comparable(old: Check, new: Check) -> bool:
    kinds = {old.kind, new.kind}
    return len(kinds) == 1 or not (Kind.TOLERANCE in kinds or kinds == {Kind.BELOW, Kind.ABOVE})


def _likeness(old: Check, new: Check) -> float:
    if old.cell or new.cell:  # The rows of a table all read alike, and so do its columns.
        return float(old.cell == new.cell)
    return SequenceMatcher(None, " ".join(old.subject), " ".join(new.subject)).ratio()


def _spares_old_cases(old: Check, new: Check) -> bool:
    """`1e-2 if fp8 else 1e-5` loosens nothing if `fp8` is a case that the test has just gained."""
    kept = all({*values} <= {*new.limits.get(name, ())} for name, values in old.limits.items())
    fresh = new.scope.words - old.scope.words
    return bool(old.limits and kept and fresh & gained_cases(old.scope, new.scope))


def _weakened(rule: str, old: Check, new: Check) -> Iterator[Weakening]:
    """A constant that loosens many assertions is one change, and is reported where it is set."""
    files = old.files | new.files
    origins = [(a.origin, b.origin) for a, b in (raised_limits(old, new) if old.kind is new.kind else ())]
    constants = [(a, b) for a, b in origins if a and b and a.name == b.name and a.values != b.values]
    for was, now in constants:
        kind = "tolerance" if is_tolerance(now.name, now.scope) else rule
        place = now.scope.module.path, now.node.lineno, now.scope.name
        sure = not follows_a_setting(new, now)
        yield Weakening(kind, now.name, _MESSAGES[kind], str(was), str(now), *place, files, sure)
    if not constants or len(constants) < len(origins):
        place = new.scope.module.path, new.node.lineno, new.scope.name
        yield Weakening(rule, new.scope.label, _MESSAGES[rule], str(old), str(new), *place, files)


def _removed(old: Check, scope: Scope) -> Weakening:
    place = scope.module.path, getattr(scope.node, "lineno", None), scope.name
    files = old.files | {scope.module.path}
    return Weakening(
        "removed", scope.label, _MESSAGES["removed"], str(old), "no such check", *place, files, sure=False
    )
