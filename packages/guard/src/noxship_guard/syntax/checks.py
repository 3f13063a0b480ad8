"""Assertions in one normal form, so that two spellings of a check compare equal.

`-1 < x < 0` is two checks. `abs(a - b) < 1e-5`, `allclose(a, b, atol=1e-5)` and
`a == approx(b, abs=1e-5)` are each the operands `a` and `b` with an absolute slack of 1e-5.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from noxship_guard.syntax.code import Scope
from noxship_guard.syntax.constants import ZERO, Number, Origin, evaluate
from noxship_guard.syntax.nodes import callee
from noxship_guard.syntax.tolerances import closeness, from_digits, named_tolerances


class Kind(Enum):
    EQUAL = "a == b"
    CLOSE = "a is near b"
    BELOW = "a < constant"
    ABOVE = "a > constant"
    ORDERED = "a < b"
    TOLERANCE = "a tolerance that is set outside any assertion"


@dataclass(eq=False)
class Check:
    """One claim about numbers. In `slack`, larger is always weaker; None is not a constant."""

    kind: Kind
    operands: tuple[ast.expr, ...]
    slack: dict[str, Number | None]
    scope: Scope
    node: ast.expr
    strict: bool = False
    expected: Number | None = None
    cell: tuple[str, ...] = ()
    """For a tolerance in a table of cases: its column, and the names and strings of its row."""

    @cached_property
    def subject(self) -> tuple[str, ...]:
        """What is measured. For an equality with a constant, that is the other side alone."""
        texts = [ast.unparse(_bare(operand)) for operand in self.operands]
        return tuple(texts if self.kind is Kind.ORDERED else sorted(texts))

    @cached_property
    def limits(self) -> dict[str, tuple[float, ...]]:
        return {name: number.values for name, number in self.slack.items() if number}

    @property
    def target(self) -> tuple[float, ...]:
        return self.expected.values if self.expected else ()

    @cached_property
    def claim(self) -> tuple[object, ...]:
        """All but the subject: equal for a check whose variables were renamed."""
        return self.kind, self.limits, self.strict, self.target

    @cached_property
    def key(self) -> tuple[object, ...]:
        return self.subject, self.claim

    @property
    def is_numeric(self) -> bool:
        """Whether it holds a number or a tolerance; `a == b` and `a < b` may be about anything."""
        if self.kind is Kind.EQUAL:
            return self.expected is not None
        return self.kind in (Kind.CLOSE, Kind.BELOW, Kind.ABOVE)

    @property
    def origins(self) -> list[Origin]:
        return [number.origin for number in self.slack.values() if number and number.origin]

    @property
    def files(self) -> frozenset[str]:
        scopes = (self.scope, *(origin.scope for origin in self.origins))
        return frozenset(scope.module.path for scope in scopes)

    def __str__(self) -> str:
        if self.kind is Kind.TOLERANCE:
            return f"{self.subject[0]} = {self.slack['abs']}"
        constants = " and ".join(dict.fromkeys(map(str, self.origins)))
        return ast.unparse(_without_message(self.node)) + (constants and f", where {constants}")


_UNITTEST: dict[str, ast.cmpop] = {
    "assertLess": ast.Lt(),
    "assert_array_less": ast.Lt(),
    "assertLessEqual": ast.LtE(),
    "assertGreater": ast.Gt(),
    "assertGreaterEqual": ast.GtE(),
    "assertEqual": ast.Eq(),
    "assert_equal": ast.Eq(),
    "assert_array_equal": ast.Eq(),
}
_OPPOSITE: dict[type[ast.cmpop], ast.cmpop] = {
    ast.Lt: ast.GtE(),
    ast.LtE: ast.Gt(),
    ast.Gt: ast.LtE(),
    ast.GtE: ast.Lt(),
    ast.NotEq: ast.Eq(),
}
_CONVERSIONS = {"item", "float", "double", "cpu", "cuda", "detach", "numpy", "tolist", "to"}
_REDUCTIONS = {"max", "amax", "mean"}


def asserted(scope: Scope) -> list[Check]:
    """The checks that a scope asserts, and the tolerances that it sets."""
    checks: list[Check] = []
    read: set[ast.AST] = set()
    for statement in scope.statements:
        match statement:
            case ast.Assert(test=ast.UnaryOp(ast.Not(), ast.Call() as call)) if closeness(call, scope):
                read.update(ast.walk(call))  # To tell two values apart, a higher tolerance is stricter.
            case ast.Assert(test=test):
                checks += _condition(test, scope)
            # The tuple is `assert_close(a, b), "message"`, a slip that does no harm.
            case ast.Expr(value=ast.Tuple(elts=[call, *_]) | call) if callee(call).startswith("assert"):
                checks += _claims(call, scope)
            case ast.If(test=test, body=[*_, last]) if _fails_a_test(last):
                checks += _condition(test, scope, holds=False)
    read |= {node for check in checks if check.kind is Kind.CLOSE for node in ast.walk(check.node)}
    for label, value, number, cell in named_tolerances(scope):
        if number and value not in read:
            checks.append(Check(Kind.TOLERANCE, (ast.Name(label),), {"abs": number}, scope, value, cell=cell))
    return checks


def raised(scope: Scope) -> list[Check]:
    """The checks that a scope makes by an `if` that fails, which is what assertions often become."""
    return [
        check
        for statement in scope.statements
        if isinstance(statement, ast.If) and _signals_failure(statement.body[-1])
        for check in _condition(statement.test, scope, holds=False)
    ]


def _signals_failure(statement: ast.stmt) -> bool:
    """A process that must not leave its peers waiting sets `ok = False`, and raises nothing."""
    match statement:
        case ast.Assign(value=ast.Constant(value=False)) | ast.Return(value=ast.Constant(value=False)):
            return True
    return isinstance(statement, ast.Raise)


def _without_message(node: ast.expr) -> ast.expr:
    if not isinstance(node, ast.Call):
        return node
    return ast.Call(node.func, node.args, [kw for kw in node.keywords if kw.arg not in ("msg", "err_msg")])


def _fails_a_test(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise(exc=ast.Call() as call):
            return callee(call) == "AssertionError"
        case ast.Expr(value=call):
            return callee(call) == "fail"
    return False


def _condition(test: ast.expr, scope: Scope, holds: bool = True) -> list[Check]:
    """The checks in a statement's condition, which may have been named first: `ok = …; assert ok`."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _condition(operand, scope, not holds)
        case ast.Name(id=name):
            return [check for value in scope.assigned.get(name, ()) for check in _claims(value, scope, holds)]
    return list(_claims(test, scope, holds))


def _claims(node: ast.expr, scope: Scope, holds: bool = True) -> Iterator[Check]:
    """The checks in a condition that must be true, or must be false."""
    name = callee(node)
    match node:
        case ast.BoolOp(values=values):
            for value in values:
                yield from _claims(value, scope, holds)
        case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr(), right=right):
            yield from _claims(left, scope, holds)
            yield from _claims(right, scope, holds)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield from _claims(operand, scope, not holds)
        case ast.Compare(left=left, ops=ops, comparators=rights):
            shown = node if holds else ast.copy_location(ast.UnaryOp(ast.Not(), node), node)
            for a, op, b in zip([left, *rights], ops, rights, strict=False):
                if needed := op if holds else _OPPOSITE.get(type(op)):
                    yield from _comparison(a, needed, b, scope, shown)
        case ast.GeneratorExp(elt=inner) | ast.ListComp(elt=inner) | ast.Lambda(body=inner):
            yield from _claims(inner, scope, holds)
        case ast.Call(args=[inner, *_]) if name in ("all", "any", "map", "bool", "assertTrue"):
            yield from _claims(inner, scope, holds)
        case ast.Call(args=[inner, *_]) if name == "assertFalse":
            yield from _claims(inner, scope, not holds)
        case ast.Call(func=ast.Attribute(value=inner), args=[]) if name in ("all", "any", "item"):
            yield from _claims(inner, scope, holds)
        case ast.Call(args=[a, b, *_]) if name in _UNITTEST:
            yield from _comparison(a, _UNITTEST[name], b, scope, node)
        case ast.Call(args=[a, b]) | ast.Call(func=ast.Attribute(value=a), args=[b]) if holds and name in (
            "equal",
            "array_equal",
        ):
            yield _pair(Kind.EQUAL, a, b, {}, scope, node)
        case ast.Call() if holds and (close := closeness(node, scope)):
            yield _pair(Kind.CLOSE, *close, scope, node)


def _comparison(a: ast.expr, op: ast.cmpop, b: ast.expr, scope: Scope, node: ast.expr) -> Iterator[Check]:
    match op:
        case ast.Eq():
            for actual, other in ((a, b), (b, a)):
                if callee(other) == "approx" and (close := closeness(other, scope, actual)):
                    yield _pair(Kind.CLOSE, *close, scope, node)
                    return
            yield _rounded(a, b, scope, node) or _pair(Kind.EQUAL, a, b, {}, scope, node)
        case ast.Lt() | ast.LtE():
            yield _order(a, b, isinstance(op, ast.Lt), scope, node)
        case ast.Gt() | ast.GtE():
            yield _order(b, a, isinstance(op, ast.Gt), scope, node)


def _rounded(a: ast.expr, b: ast.expr, scope: Scope, node: ast.expr) -> Check | None:
    """`round(x - y, 5) == 0` is what `assertAlmostEqual` does, and what converters write for it."""
    match a, b:
        case ast.Call(ast.Name("round"), [error, places]), ast.Constant(0):
            slack = {"abs": from_digits(evaluate(places, scope), 0.5), "rel": ZERO}
            return _pair(Kind.CLOSE, *(_distance(error) or _difference(error)), slack, scope, node)
    return None


def _order(small: ast.expr, large: ast.expr, strict: bool, scope: Scope, node: ast.expr) -> Check:
    floor, ceiling = evaluate(small, scope), evaluate(large, scope)
    if floor and ceiling:  # a parameter with a default is measured; the literal is the bound
        floor, ceiling = (floor, None) if ceiling.origin and not floor.origin else (None, ceiling)
    if ceiling and (distance := _distance(small)):
        return _pair(Kind.CLOSE, *distance, {"abs": ceiling, "rel": ZERO}, scope, node)
    if ceiling:
        return Check(Kind.BELOW, (small,), {"bound": ceiling}, scope, node, strict)
    if floor:
        return Check(Kind.ABOVE, (large,), {"bound": -floor}, scope, node, strict)
    small, small_factor, small_offset = _linear(small, scope)
    large, large_factor, large_offset = _linear(large, scope)
    slack: dict[str, Number | None] = {
        "factor of the smaller": -small_factor,
        "offset of the smaller": -small_offset,
        "factor of the larger": large_factor,
        "offset of the larger": large_offset,
    }
    return Check(Kind.ORDERED, (small, large), slack, scope, node, strict)


def _pair(
    kind: Kind,
    a: ast.expr,
    b: ast.expr,
    slack: dict[str, Number | None],
    scope: Scope,
    node: ast.expr,
) -> Check:
    if not any(number is None or any(number.values) for number in slack.values()):
        kind, slack = Kind.EQUAL, {}  # rtol=0, atol=0
    for measured, other in ((a, b), (b, a)):
        if expected := evaluate(other, scope):
            return Check(kind, (measured,), slack, scope, node, expected=expected)
    return Check(kind, (a, b), slack, scope, node)


def _linear(node: ast.expr, scope: Scope) -> tuple[ast.expr, Number, Number]:
    """`1.05 * baseline + 0.1` as (baseline, 1.05, 0.1)."""
    factor, offset = Number((1,)), ZERO
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right) if n := evaluate(right, scope):
            node, offset = left, n if isinstance(op, ast.Add) else -n
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        for constant, rest in ((node.left, node.right), (node.right, node.left)):
            if n := evaluate(constant, scope):
                return rest, n, offset
    return node, factor, offset


def _distance(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The two sides of `abs(a - b)` or `(a - b).abs().max()`; `abs(a)` is the distance from 0."""
    node = _bare(node)
    if not isinstance(node, ast.Call) or not (inner := _argument(node)):
        return None
    if callee(node) in _REDUCTIONS:
        return _distance(inner)
    if callee(node) not in ("abs", "fabs"):
        return None
    return _difference(inner)


def _difference(node: ast.expr) -> tuple[ast.expr, ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
        return node.left, node.right
    return node, ast.Constant(0)


def _argument(call: ast.Call) -> ast.expr | None:
    """The `x` of both `f(x)` and `x.f()`."""
    match call:
        case ast.Call(args=[only]) | ast.Call(func=ast.Attribute(value=only), args=[]):
            return only
    return None


def _bare(node: ast.expr) -> ast.expr:
    """An operand without the conversions that come and go around it."""
    match node:
        case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _CONVERSIONS:
            return _bare(inner)
        case ast.Call(func=ast.Name(id="float"), args=[inner]):
            return _bare(inner)
    return node
