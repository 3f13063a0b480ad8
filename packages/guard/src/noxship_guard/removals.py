"""Whether a check that has no successor is a loss. Most are not: they go with the code they were about."""

from __future__ import annotations

import ast

from noxship_guard.changes import Change
from noxship_guard.checks import Check, Kind
from noxship_guard.code import Scope, expressions, is_assertion, words
from noxship_guard.looseness import is_count, is_whole

_SAYS_NOTHING = {"self", "cls", "args", "config", "len", "all", "any", "sum", "abs", "torch", "np"}


def is_loss(old: Check, scope: Scope, change: Change, partners: set[ast.expr]) -> bool:
    """`scope` is what its function is now. `partners` are the numeric checks that old ones became."""
    return (
        old.is_numeric
        and not refuses_input(old)
        and not _demands_some(old)
        and _code_remains(old, scope, change)
        and not _said_another_way(old, scope, partners)
    )


def refuses_input(old: Check) -> bool:
    """Outside tests, `assert pp_size == 1` refuses an input, and goes when that is supported."""
    return not old.scope.module.is_test and old.kind is Kind.EQUAL and is_count(old)


def _demands_some(old: Check) -> bool:
    """Outside tests, `assert len(batch) > 0` validates an argument and measures nothing."""
    at_least_one = old.kind is Kind.ABOVE and old.limits["bound"] in ((0,), (-1,))
    return not old.scope.module.is_test and at_least_one and is_count(old)


def _code_remains(old: Check, scope: Scope, change: Change) -> bool:
    """False if the check went together with the variable or the feature that it was about."""
    measured = {n.id for node in old.operands for n in ast.walk(node) if isinstance(n, ast.Name)}
    for name in measured & {*old.scope.assigned, *old.scope.parameters}:
        if _times_bound(name, scope) < _times_bound(name, old.scope):
            return False
    about = (*old.operands, *old.scope.branches_around(old.node))
    return not any(change.retired(word) for node in about for word in words(node))


def _times_bound(name: str, scope: Scope) -> int:
    return len(scope.assigned.get(name, ())) or int(name in scope.parameters)


def _said_another_way(old: Check, scope: Scope, partners: set[ast.expr]) -> bool:
    """Counts and indices can be checked in many ways, so any new assertion on them may be the old one."""
    number = old.expected or old.slack.get("bound")
    if old.kind is Kind.CLOSE or not number or not is_whole(number):
        return False
    measured = {word for operand in old.operands for word in words(operand)} - _SAYS_NOTHING
    known = {ast.dump(test) for test in _asserted(old.scope)}
    fresh = (test for test in _asserted(scope) if ast.dump(test) not in known)
    return any(measured.intersection(words(test)) and partners.isdisjoint(ast.walk(test)) for test in fresh)


def _asserted(scope: Scope) -> list[ast.expr]:
    statements = (s for s in scope.statements if is_assertion(s) and not isinstance(s, ast.If))
    return [next(expressions(statement)) for statement in statements]
