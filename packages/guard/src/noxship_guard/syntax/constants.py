"""The number that an expression stands for, following named constants."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from noxship_guard.syntax.code import Scope
from noxship_guard.syntax.nodes import callee, dotted_name

_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_MOST_STEPS = 6
_MOST_VALUES = 16


class Origin(NamedTuple):
    """The named constant that a number came from."""

    name: str
    scope: Scope
    node: ast.expr
    values: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.name} = {Number(self.values)}"


class Number(NamedTuple):
    """A constant. It has several values where the code chooses, as in `1e-2 if bf16 else 1e-5`."""

    values: tuple[float, ...]
    origin: Origin | None = None
    written: bool = True
    """False for a default."""

    def __neg__(self) -> Number:
        return Number(tuple(-value for value in self.values), self.origin)

    def __str__(self) -> str:
        return " or ".join(f"{value:.12g}" for value in self.values)

    def exceeds(self, other: Number) -> bool:
        """Whether this is larger than `other` in any of its cases."""
        if len(self.values) != len(other.values):
            return _larger(max(self.values), max(other.values)) or _larger(
                min(self.values), min(other.values)
            )
        return any(map(_larger, sorted(self.values), sorted(other.values)))


ZERO = Number((0,), written=False)


def evaluate(node: ast.expr, scope: Scope, steps: int = _MOST_STEPS) -> Number | None:
    """The constant that `node` stands for in `scope`, or None if it is not one."""
    match node:
        case ast.Constant(value=int(value) | float(value)) if not isinstance(value, bool):
            return Number((value,)) if abs(value) < 1e308 else Number((math.inf,))
        case ast.Attribute(attr="inf") | ast.Call(args=[ast.Constant(value="inf")]):
            return Number((math.inf,))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            number = evaluate(operand, scope, steps)
            return -number if number else None
        case ast.BinOp():
            return _calculate(node, scope, steps)
        case ast.IfExp(body=body, orelse=orelse):
            return _either([body, orelse], scope, steps)
        case ast.Call(args=[argument]) if callee(node) in ("float", "tensor"):
            return evaluate(argument, scope, steps)
        case ast.Subscript(value=table, slice=key) if steps:
            return _entry(table, key, scope, steps - 1)
        case ast.Name() | ast.Attribute() if steps and (bound := scope.lookup(node)):
            if number := _either(bound.values, bound.scope, steps - 1):
                origin = Origin(bound.name, bound.scope, bound.values[0], number.values)
                return Number(number.values, number.origin or origin)
    return None


def _larger(one: float, other: float) -> bool:
    return one > other and not math.isclose(one, other, rel_tol=1e-12)  # 3 * 0.1 is 0.3


def _either(nodes: list[ast.expr], scope: Scope, steps: int) -> Number | None:
    if len(nodes) > _MOST_VALUES:
        return None
    numbers = []
    for node in nodes:
        if not (number := evaluate(node, scope, steps)):
            return None
        numbers.append(number)
    if len(numbers) <= 1:
        return numbers[0] if numbers else None
    return Number(tuple(value for number in numbers for value in number.values))


def _calculate(node: ast.BinOp, scope: Scope, steps: int) -> Number | None:
    apply = _OPERATORS.get(type(node.op))
    right = evaluate(node.right, scope, steps) if apply else None
    left = evaluate(node.left, scope, steps) if right else None
    if not (apply and left and right) or len(left.values) * len(right.values) > _MOST_VALUES:
        return None
    try:
        return Number(tuple(apply(*pair) for pair in product(left.values, right.values)))
    except (ArithmeticError, ValueError):
        return None


def _entry(table: ast.expr, key: ast.expr, scope: Scope, steps: int) -> Number | None:
    """`LIMITS["loss"]` is that entry; `LIMITS[dtype]` is any of them."""
    bound = scope.lookup(table) if dotted_name(table) else None
    if not bound or len(bound.values) != 1 or not isinstance(literal := bound.values[0], ast.Dict):
        return None
    entries = zip(literal.keys, literal.values, strict=True)
    named = [value for name, value in entries if name and ast.dump(name) == ast.dump(key)]
    if not named and isinstance(key, ast.Constant):
        return None
    number = _either(named or literal.values, bound.scope, steps)
    name = f"{bound.name}[{ast.unparse(key)}]" if named else bound.name
    return number and Number(number.values, Origin(name, bound.scope, literal, number.values))
