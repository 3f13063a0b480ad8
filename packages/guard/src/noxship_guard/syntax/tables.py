"""Tables of test cases, in `parametrize` or under a test's `for`."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from noxship_guard.syntax.code import TEST_FILE, Scope
from noxship_guard.syntax.nodes import callee, dotted_name, words

_MOST_STEPS = 4
_MOST_ROWS = 10_000
_INSPECTIONS = ("isinstance", "hasattr", "getattr", "len", "exists", "type")
_WRAPPERS = ("list", "tuple", "sorted", "enumerate", "reversed")


class Table(NamedTuple):
    columns: tuple[str, ...]
    rows: list[ast.expr]
    name: str
    """The constant that holds the rows, or else the columns."""
    scope: Scope
    node: ast.expr


def parametrized(scope: Scope) -> Iterator[dict[str, ast.expr]]:
    """Each row of a test's `parametrize` tables, as cells by column."""
    for table in _decorated(scope):
        for row in table.rows:
            cells = _cells(row) if len(table.columns) > 1 or callee(row) == "param" else [row]
            yield dict(zip(table.columns, cells, strict=False))


def column_values(test: Scope) -> dict[str, set[str]]:
    """The values that each of a test's parameters takes."""
    values = defaultdict(set)
    for column, cell in _parameters(test):
        values[column].add(ast.unparse(cell))
    return values


def gained_cases(old: Scope, new: Scope) -> set[str]:
    """The names of the columns, and the names and strings in the rows, that a test's cases have gained."""

    def case_words(test: Scope) -> set[str]:
        # A column counts even if its rows are computed.
        marked = {word for mark in test.decorators for word in words(mark)}.intersection(test.parameters)
        return marked.union(*({column, *words(cell)} for column, cell in _parameters(test)))

    return case_words(new) - case_words(old)


def _parameters(test: Scope) -> Iterator[tuple[str, ast.expr]]:
    """Each cell with its column, from a test's own tables and its class's."""
    yield from (cell for scope in test.outward() for cells in parametrized(scope) for cell in cells.items())
    for call in test.decorators:
        if isinstance(call, ast.Call) and dotted_name(call.func).endswith("parameterized.expand"):
            rows = (
                row for table in call.args[:1] for row in _rows(table, test.parent or test, _MOST_STEPS) or ()
            )
            yield from (cell for row in rows for cell in zip(test.parameters[1:], _cells(row), strict=False))


def marks_by_row(scope: Scope) -> dict[str, list[ast.expr]]:
    """Each row of a test's `parametrize` tables, with what `pytest.param` marks it."""
    return {
        row_text(row): [keyword.value for keyword in getattr(row, "keywords", ()) if keyword.arg == "marks"]
        for table in _decorated(scope)
        for row in table.rows
    }


def tables_of(scope: Scope) -> list[Table]:
    if not TEST_FILE.search(scope.module.path):  # The loops of a tool among the tests run no cases.
        return list(_decorated(scope))
    loops = (s for s in scope.statements if isinstance(s, ast.For) and _runs_cases(s))
    looped = (_table(tuple(words(loop.target)), loop.iter, scope) for loop in loops)
    return [*_decorated(scope), *filter(None, looped)]


def _runs_cases(loop: ast.For) -> bool:
    """Whether a loop runs code for each row. `for key in KEYS: assert key in result` does not."""
    calls = {callee(node) for statement in loop.body for node in ast.walk(statement)}
    return any(name not in _INSPECTIONS and not name.startswith("assert") for name in calls if name)


def _decorated(scope: Scope) -> Iterator[Table]:
    for call in scope.decorators:
        if not isinstance(call, ast.Call):
            continue
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        given |= zip(("argnames", "argvalues"), call.args, strict=False)
        table = None
        if callee(call) == "parametrize" and given.keys() >= {"argnames", "argvalues"}:
            columns = tuple(" ".join(words(given["argnames"])).replace(",", " ").split())
            table = _table(columns, given["argvalues"], scope.parent or scope)
            if table and table.node is given["argvalues"]:
                table = table._replace(scope=scope)
        elif callee(call) == "fixture" and "params" in given:
            table = _table((scope.short_name,), given["params"], scope)
        if table:
            yield table


def _table(columns: tuple[str, ...], node: ast.expr, scope: Scope) -> Table | None:
    rows = _rows(node, scope, _MOST_STEPS)
    if rows is None:
        return None
    if bound := scope.lookup(node):
        return Table(columns, rows, bound.name, bound.scope, bound.values[0])
    return Table(columns, rows, ",".join(columns), scope, node)


def _rows(node: ast.expr, scope: Scope, steps: int) -> list[ast.expr] | None:
    """The rows that an expression stands for, or None if only running it would tell."""
    match node:
        case ast.List(elts=rows) | ast.Tuple(elts=rows) | ast.Set(elts=rows):
            parts = [
                _rows(row.value, scope, steps) if isinstance(row, ast.Starred) else [row] for row in rows
            ]
            return _joined(parts)
        case ast.Dict(keys=keys) if all(keys):
            return list(filter(None, keys))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _joined([_rows(left, scope, steps), _rows(right, scope, steps)])
        case ast.Call(args=[inner]) if callee(node) in _WRAPPERS:
            return _rows(inner, scope, steps)
        case ast.Call(func=ast.Attribute(value=inner, attr="items" | "values" | "keys"), args=[]):
            return _rows(inner, scope, steps)
        case ast.Call(args=[_, *_] as factors, keywords=[]) if callee(node) == "product":
            return _product([_rows(factor, scope, steps) for factor in factors])
        case ast.Subscript(value=inner, slice=ast.Slice(None, ast.Constant(int(stop)), None)):
            whole = _rows(inner, scope, steps)
            return whole and whole[:stop]
        case _ if steps and dotted_name(node) and (bound := scope.lookup(node)):
            if len(bound.values) == 1 and not _is_filled_later(bound.name, bound.scope):
                return _rows(bound.values[0], bound.scope, steps - 1)
    return None


def _is_filled_later(name: str, scope: Scope) -> bool:
    calls = (s.value for s in scope.statements if isinstance(s, ast.Expr))
    growers = (f"{name}.append", f"{name}.extend", f"{name}.update")
    return any(isinstance(call, ast.Call) and dotted_name(call.func) in growers for call in calls)


def _joined(parts: list[list[ast.expr] | None]) -> list[ast.expr] | None:
    return None if None in parts else [row for part in parts for row in part or ()]


def _product(factors: list[list[ast.expr] | None]) -> list[ast.expr] | None:
    rows: list[list[ast.expr]] = [[]]
    for factor in factors:
        if factor is None or len(rows) * len(factor) > _MOST_ROWS:
            return None
        rows = [[*row, cell] for row in rows for cell in factor]
    return [ast.Tuple(row) for row in rows]


def _cells(row: ast.expr) -> list[ast.expr]:
    match row:
        case ast.Tuple(elts=cells) | ast.List(elts=cells):
            return cells
        case ast.Call(args=cells) if callee(row) == "param":
            return cells
    return [row]


@lru_cache(maxsize=4096)  # hundreds of tests can share one long table
def row_text(row: ast.expr) -> str:
    """A row, the same with or without `pytest.param` around it."""
    cells = [ast.unparse(cell) for cell in _cells(row)]
    return cells[0] if len(cells) == 1 else f"({', '.join(cells)})"
