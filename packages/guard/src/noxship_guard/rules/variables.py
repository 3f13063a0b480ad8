"""Tests that a step's variables switch off, through a skip whose condition reads them."""

import ast
import operator
import posixpath
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from noxship_guard.rules.skips import conditions_in
from noxship_guard.syntax.code import Code, Scope
from noxship_guard.syntax.nodes import callee, dotted_name

_OPERATORS: dict[type[ast.cmpop], Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "bool": bool,
    "int": int,
    "lower": str.lower,
    "strip": str.strip,
}
_MOST_STEPS = 5


def skipping_variables(
    path: str, code: Code, before: Mapping[str, str], after: Mapping[str, str]
) -> list[str]:
    """The changed variables that may skip tests of this file, each as `NAME=VALUE` or `no NAME`."""
    if not (changed := {name for name, _ in before.items() ^ after.items()}):
        return []
    conftests = [posixpath.normpath(f"{folder}/conftest.py") for folder in PurePosixPath(path).parents]
    found: set[str] = set()
    for module in filter(None, map(code.module, (path, *conftests))):
        for condition, scope, skips_if in conditions_in(module):
            if read := changed.intersection(_strings(condition, scope, _MOST_STEPS)):
                then, now = (_truth(condition, scope, variables) for variables in (before, after))
                if then != skips_if and now != (not skips_if):
                    found |= read
    return [f"{name}={after[name]}" if name in after else f"no {name}" for name in sorted(found)]


def _strings(node: ast.expr, scope: Scope, steps: int) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
        elif steps and isinstance(part, ast.Name | ast.Attribute) and (bound := scope.lookup(part)):
            yield from (text for value in bound.values for text in _strings(value, bound.scope, steps - 1))
        elif function := scope.module.top.children.get(callee(part)):
            yield from function.words


def _truth(condition: ast.expr, scope: Scope, variables: Mapping[str, str]) -> bool | None:
    """None where only running it would tell."""
    try:
        return bool(_value(condition, scope, variables, _MOST_STEPS))
    except (LookupError, TypeError, ValueError):
        return None


def _value(node: ast.expr, scope: Scope, variables: Mapping[str, str], steps: int) -> Any:
    def value(part: ast.expr) -> Any:
        return _value(part, scope, variables, steps)

    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return not value(operand)
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)(map(value, parts))
        case ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](value(left), value(right))
        case ast.Call(func, args) if dotted_name(func).endswith(("getenv", "environ.get")):
            return variables.get(*map(value, args))
        case ast.Call(args=[inner]) | ast.Call(func=ast.Attribute(value=inner), args=[]):
            return _CONVERSIONS[callee(node)](value(inner))
        case ast.Subscript(inner, key):
            return value(inner)[value(key)]
        case _ if dotted_name(node).endswith("environ"):
            return variables
        case _ if steps and (bound := scope.lookup(node)):
            [only] = bound.values
            return _value(only, bound.scope, variables, steps - 1)
    return ast.literal_eval(node)
