"""Where tolerances are written: in the calls that compare with one, and under their usual names."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from noxship_guard.syntax.code import Module, Scope
from noxship_guard.syntax.constants import ZERO, Number, evaluate
from noxship_guard.syntax.nodes import callee, dotted_name, expressions, words
from noxship_guard.syntax.tables import parametrized


class _Signature(NamedTuple):
    positional: tuple[str, ...]
    rel: Number
    abs: Number


def _signature(positional: str, rel: float, absolute: float) -> _Signature:
    defaults = (Number((value,), written=False) for value in (rel, absolute))
    return _Signature(tuple(positional.split()), *defaults)


# The defaults of assert_close follow the dtype, which the code does not show. These are float32's.
_SIGNATURES = {
    "allclose": _signature("rtol atol", 1e-5, 1e-8),
    "isclose": _signature("rtol atol", 1e-5, 1e-8),
    "math.isclose": _signature("", 1e-9, 0),
    "assert_allclose": _signature("rtol atol", 1e-7, 0),
    "assert_close": _signature("", 1.3e-6, 1e-5),
    "approx": _signature("rel abs", 1e-6, 1e-12),
    "assertAlmostEqual": _signature("places", 0, 5e-8),
    "assert_almost_equal": _signature("decimal", 0, 1.5e-7),
    "assert_array_almost_equal": _signature("decimal", 0, 1.5e-6),
}
_RELATIVE = ("rtol", "rel_tol", "rel")
_ABSOLUTE = ("atol", "abs_tol", "abs", "delta")
_DIGITS = {"places": 0.5, "decimal": 1.5}

_ANYWHERE = re.compile(r"(^|[_.])([ar]tols?|(rel|abs)_tol)($|_)", re.IGNORECASE)
# Outside tests, a plain "tolerance" is as often a solver's or a scheduler's.
_IN_TESTS = re.compile(r"(^|[_.])([ar]?tols?|tolerances?)($|_)", re.IGNORECASE)


def closeness(
    call: ast.expr, scope: Scope, actual: ast.expr | None = None
) -> tuple[ast.expr, ast.expr, dict[str, Number | None]] | None:
    """The two operands and the slack of a call such as `allclose`. `approx` is given `actual`."""
    if not isinstance(call, ast.Call):
        return None
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    name = "math.isclose" if given.keys() & {"rel_tol", "abs_tol"} else dotted_name(call.func)
    signature = _SIGNATURES.get(name) or _SIGNATURES.get(callee(call))
    operands = [*filter(None, [actual]), *call.args]
    operands += [given[name] for name in ("actual", "expected", "desired") if name in given]
    if len(operands) == 1 and isinstance(call.func, ast.Attribute):
        operands.insert(0, call.func.value)
    if not signature or len(operands) < 2:
        return None
    given |= zip(signature.positional, operands[2:], strict=False)
    slack: dict[str, Number | None] = {"rel": signature.rel, "abs": signature.abs}
    if None in given:  # **tolerances
        slack = {"rel": None, "abs": None}
    elif actual and "abs" in given:  # approx drops its relative default then
        slack["rel"] = ZERO
    for keyword, value in given.items():
        if keyword in _RELATIVE or keyword in _ABSOLUTE:
            slack["rel" if keyword in _RELATIVE else "abs"] = evaluate(value, scope)
        elif keyword in _DIGITS:
            slack["abs"] = from_digits(evaluate(value, scope), _DIGITS[keyword])
    return operands[0], operands[1], slack


def from_digits(digits: Number | None, factor: float) -> Number | None:
    return digits and Number(tuple(factor * 0.1 ** max(n, -300) for n in digits.values))


class Setting(NamedTuple):
    """A tolerance that is known by its name, with a label that tells it from its neighbours."""

    label: str
    value: ast.expr
    number: Number | None
    cell: tuple[str, ...] = ()


def named_tolerances(scope: Scope) -> Iterator[Setting]:
    """Variables, defaults, columns of cases, arguments and dictionary entries."""
    for name, values in scope.assigned.items():
        if not is_tolerance(name, scope):
            continue
        yield Setting(name, values[0], evaluate(ast.parse(name, mode="eval").body, scope))
        for key, value in _entries(values[0]):
            if not is_tolerance(key, scope):
                yield Setting(f"{name}[{key}]", value, evaluate(value, scope))
    for cells in parametrized(scope):
        names = [name for name in cells if is_tolerance(name, scope)]
        others = [value for name, value in cells.items() if name not in names]
        for name in names:
            case = ", ".join(map(ast.unparse, others))
            cell = name, *(word for value in others for word in words(value))
            yield Setting(f"{name} of ({case})", cells[name], evaluate(cells[name], scope), cell)
    hints = [b"tol", *(name.lower().encode() for name in _helpers(scope.module))]
    parts = [part for statement in scope.statements for part in expressions(statement)]
    for part in (*scope.decorators, *parts):
        text = scope.text(part).lower()
        if any(hint in text for hint in hints):
            yield from _within(part, scope, "")


def _within(node: ast.AST, scope: Scope, prefix: str) -> Iterator[Setting]:
    """The tolerances in an expression. The keys that lead to one are part of its label."""
    if isinstance(node, ast.Call):
        for setting in _arguments(node, scope, _helpers(scope.module).get(callee(node))):
            yield setting._replace(label=prefix + setting.label)
    for key, value in _entries(node):
        if is_tolerance(key, scope):
            yield Setting(prefix + key, value, evaluate(value, scope))
        yield from _within(value, scope, f"{prefix}{key}: ")
    for child in () if isinstance(node, ast.Dict) else ast.iter_child_nodes(node):
        yield from _within(child, scope, prefix)


def is_tolerance(name: str, scope: Scope) -> bool:
    return bool((_IN_TESTS if scope.module.is_test else _ANYWHERE).search(name))


def _entries(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from ((ast.unparse(key).strip("'"), value) for key, value in pairs if key)


@lru_cache(maxsize=4)
def _helpers(module: Module) -> dict[str, Scope]:
    """The module's own functions that take a tolerance."""
    return {
        scope.short_name: scope
        for scope in module.scopes.values()
        if any(is_tolerance(name, scope) for name in scope.parameters)
    }


def _arguments(call: ast.Call, scope: Scope, helper: Scope | None) -> Iterator[Setting]:
    """A call's tolerances. One that is left out counts too, where its default is in sight."""
    parameters = [name for name in helper.parameters if name != "self"] if helper else []
    given = dict(zip(parameters, call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    names = [name for name in dict.fromkeys([*parameters, *given]) if is_tolerance(name, scope)]
    for name in names:
        others = (arg for arg in call.args if not any(given.get(n) is arg for n in names))
        label = f"{name} of {callee(call)}({', '.join(map(ast.unparse, others))})"
        if name in given:
            yield Setting(label, given[name], evaluate(given[name], scope))
        elif helper:
            yield Setting(label, call, evaluate(ast.Name(name), helper))
