"""Skips and xfails that were added to tests which used to run without them."""

import ast
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from noxship_guard.syntax.changes import Change, Weakening, overlap
from noxship_guard.syntax.code import Module, Scope
from noxship_guard.syntax.nodes import callee, dotted_name, expressions, words
from noxship_guard.syntax.tables import column_values, gained_cases, marks_by_row

_CONDITIONAL = ("skipif", "skipIf", "skipUnless", "xfail")
_MARKS = (*_CONDITIONAL, "skip", "expectedFailure")
_CALLS = ("pytest.skip", "pytest.xfail", "pytest.importorskip", "self.skipTest")
_SKIPPING = {"skip", "skipTest", "xfail", "add_marker", "collect_ignore", "collect_ignore_glob"}
COLLECTION_HOOKS = ("pytest_collection_modifyitems", "pytest_ignore_collect")
_GATE = re.compile(r"(requires?|needs|skip)_")


class Skip(NamedTuple):
    conditions: tuple[str, ...]
    """Any of these skips the test. Empty if it is always skipped."""
    scope: Scope
    node: ast.expr


def added_skips(change: Change) -> Iterator[Weakening]:
    """A skip is reported where it is written, however many tests lie under it."""
    for old, new in change.pairs():
        if not (new.module.is_test and new.short_name.startswith("test")):
            continue
        files = frozenset({old.module.path, new.module.path})
        for skip in _added(*_before_and_after(old, new)):
            if not _spares_old_cases(skip, old, new):
                yield _weakening(skip, "", files)
        old_rows, new_rows = marks_by_row(old), marks_by_row(new)
        for row in old_rows.keys() & new_rows.keys():
            for skip in _added(_among(old_rows[row], old), _among(new_rows[row], new)):
                yield _weakening(skip, f" on the case {row}", files)


def conditions_in(module: Module) -> Iterator[tuple[ast.expr, Scope, bool]]:
    """Each condition that decides whether tests run, and the truth at which they do not."""
    for scope in module.scopes.values():
        for written in (*scope.decorators, *scope.assigned.get("pytestmark", ())):
            for skip in _among([written], scope):
                bound = scope.lookup(skip.node)
                mark = bound.values[0] if bound else skip.node
                if callee(mark) in _CONDITIONAL and (condition := _condition(mark)):
                    yield condition, bound.scope if bound else scope, callee(mark) != "skipUnless"
        for branch in (statement for statement in scope.statements if isinstance(statement, ast.If)):
            if any(_SKIPPING.intersection(words(statement)) for statement in branch.body):
                yield branch.test, scope, True
            elif scope.short_name in COLLECTION_HOOKS:  # `if wanted: return` comes before the skipping.
                yield (
                    branch.test,
                    scope,
                    not isinstance(branch.body[-1], ast.Return) or bool(branch.body[-1].value),
                )


def _weakening(skip: Skip, where: str, files: frozenset[str]) -> Weakening:
    scope, after = skip.scope, ast.unparse(skip.node) + where
    place = scope.module.path, skip.node.lineno, scope.name
    return Weakening("skip", scope.label, "a skip or xfail was added", "no such skip", after, *place, files)


def _added(before: list[Skip], after: list[Skip]) -> list[Skip]:
    """The skips that are left when each old one has taken the new one most like it."""
    known = {skip.conditions for skip in before}
    after = [
        skip for skip in after if skip.conditions in known or not any(_narrows(skip, old) for old in before)
    ]
    if _weight(after) <= _weight(before):
        return []
    pairs = [(old, new) for old in before for new in after if _may_become(old, new)]
    taken: set[Skip] = set()
    for old, new in sorted(pairs, key=lambda pair: -overlap(*map(_terms, pair))):
        if not {old, new} & taken:
            taken |= {old, new}
    return [skip for skip in after if skip not in taken and skip.conditions not in known]


def _weight(skips: list[Skip]) -> float:
    """How many ways there are to be skipped. A condition that is only reworded adds none."""
    if any(not skip.conditions for skip in skips):
        return math.inf
    return len({condition for skip in skips for condition in skip.conditions})


def _may_become(old: Skip, new: Skip) -> bool:
    return 0 < len(new.conditions) <= len(old.conditions)


def _terms(skip: Skip) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", " ".join(skip.conditions)))


def _narrows(new: Skip, old: Skip) -> bool:
    """`on_cuda and too_old` skips nothing that `too_old` did not."""
    match [ast.parse(condition).body for condition in new.conditions]:
        case [[ast.Expr(ast.BoolOp(ast.And(), parts))]]:
            return any(ast.unparse(part) in old.conditions for part in parts)
    return False


def _spares_old_cases(skip: Skip, old: Scope, new: Scope) -> bool:
    """Whether a skip lies under an `if` about the cases that the test has just gained."""
    conditions = skip.scope.branches_around(skip.node)
    named = {word for condition in conditions for word in words(condition)}
    if gained := named & gained_cases(old, new):
        # `kind != "new"` skips all the others.
        return not gained <= {word for value in _excepted(conditions) for word in words(value)}
    # The condition may know a new case by a property, as in `if not has_bias(model)`.
    named |= {word for name in named for value in new.assigned.get(name, ()) for word in words(value)}
    parts = {ast.unparse(part) for condition in conditions for part in ast.walk(condition)}
    before, after = column_values(old), column_values(new)
    columns = named & before.keys() & after.keys()
    names_an_old_case = any(parts & before[column] for column in columns)
    return not names_an_old_case and any(before[column] < after[column] for column in columns)


def _excepted(conditions: list[ast.expr]) -> Iterator[ast.expr]:
    for part in (part for condition in conditions for part in ast.walk(condition)):
        match part:
            case ast.Compare(ops=[ast.NotEq() | ast.NotIn() | ast.IsNot()], comparators=[value]):
                yield value


def _before_and_after(old: Scope, new: Scope) -> tuple[list[Skip], list[Skip]]:
    """A test's skips. An informal one counts only where it went, as a proper one may have replaced it."""
    informal = _informal(old)
    after = _in_force(new)
    kept = {*_informal(new), *(ast.unparse(skip.node) for skip in after)}
    before = _in_force(old) + [skip for text, skip in informal.items() if text not in kept]
    return before, [skip for skip in after if ast.unparse(skip.node) not in informal]


def _informal(test: Scope) -> dict[str, Skip]:
    """Each early `return`, and each decorator such as `requires_gpu` whose meaning is out of sight."""
    skips = []
    for statement in test.statements:
        match statement:
            case ast.If(test=condition, body=[*_, ast.Return(value=None)]):
                skips.append(Skip(_alternatives(condition), test, condition))
    for scope in test.outward():
        marks = (mark for mark in scope.decorators if _GATE.match(callee(mark) or dotted_name(mark)))
        skips += [Skip((ast.unparse(mark),), scope, mark) for mark in marks if not _among([mark], scope)]
    return {ast.unparse(skip.node): skip for skip in skips}


def _in_force(test: Scope) -> list[Skip]:
    """The test's own skips, and those of its class and module."""
    skips = []
    for scope in test.outward():
        skips += _among([*scope.decorators, *scope.assigned.get("pytestmark", ())], scope)
        skips += _called(scope)
    return skips


def _among(marks: list[ast.expr], scope: Scope) -> list[Skip]:
    """The skips among marks and lists of them. Follows `needs_gpu = pytest.mark.skipif(…)`."""
    skips = []
    for written in marks:
        bound = scope.lookup(written)
        mark = bound.values[0] if bound else written
        name = callee(mark) or dotted_name(mark).rpartition(".")[2]
        if isinstance(written, ast.List | ast.Tuple):
            skips += _among(written.elts, scope)
        elif name in _MARKS:
            condition = _condition(mark) if name in _CONDITIONAL else None
            if not isinstance(condition, ast.Constant) or isinstance(condition.value, str):
                skips.append(Skip(_alternatives(condition) if condition else (), scope, written))
            elif bool(condition.value) != (name == "skipUnless"):
                skips.append(Skip((), scope, written))
    return skips


def _condition(mark: ast.expr) -> ast.expr | None:
    if not isinstance(mark, ast.Call):
        return None
    return next(iter([*mark.args, *(kw.value for kw in mark.keywords if kw.arg == "condition")]), None)


def _alternatives(condition: ast.expr) -> tuple[str, ...]:
    if isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.Or):
        return tuple(map(ast.unparse, condition.values))
    return (ast.unparse(condition),)


def _called(scope: Scope) -> Iterator[Skip]:
    for statement in scope.statements:
        for call in expressions(statement):
            if isinstance(call, ast.Call) and dotted_name(call.func) in _CALLS:
                yield Skip(_when(statement, call, scope), scope, call)


def _when(statement: ast.stmt, call: ast.Call, scope: Scope) -> tuple[str, ...]:
    if callee(call) == "importorskip":
        return tuple(map(ast.unparse, call.args[:1]))
    if branches := scope.branches_around(call):
        return _alternatives(branches[-1])
    return () if statement in scope.node.body else (ast.unparse(call),)
