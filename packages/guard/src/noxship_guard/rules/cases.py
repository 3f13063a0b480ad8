"""Rows that were dropped from a table of test cases."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from itertools import product

from noxship_guard.syntax.changes import Change, Weakening
from noxship_guard.syntax.code import Scope
from noxship_guard.syntax.nodes import callee, words
from noxship_guard.syntax.tables import Table, row_text, tables_of


def dropped_rows(change: Change) -> Iterator[Weakening]:
    """Tables that got shorter. A row that was edited, moved, or went with its feature is not dropped."""
    gone = _all_rows(change.old_scopes) - _all_rows(change.new_scopes)
    for old_scope, new_scope in change.pairs():
        for old, new in _partners(tables_of(old_scope), tables_of(new_scope)):
            if len(new.rows) >= len(old.rows) or _expects_an_error(old_scope):
                continue
            before, after = set(map(row_text, old.rows)), set(map(row_text, new.rows))
            dropped = (before - after) & gone.keys()
            missing = {row_text(row): row for row in old.rows if row_text(row) in dropped}
            kept = {term for row in new.rows for term in _terms(row)}
            lost = [row for row in missing.values() if not any(map(change.unsupported, _terms(row) - kept))]
            if len(lost) > len(after - before):
                scopes = (old_scope, new_scope, old.scope, new.scope)
                yield Weakening(
                    "cases",
                    new.scope.label if new.name == ",".join(new.columns) else new.name,
                    "rows were dropped from a table of cases",
                    f"{len(old.rows)} rows",
                    f"{len(new.rows)}, without {', '.join(sorted(before - after))}",
                    new.scope.module.path,
                    new.node.lineno,
                    f"{new.scope.name} {new.name}",
                    frozenset(scope.module.path for scope in scopes),
                )


def _terms(row: ast.expr) -> set[str]:
    """Its names and strings, and the options that the strings set, as in "optim.fused=true"."""
    return {term for word in words(row) for term in (word, *re.findall(r"(\w+)=", word))}


def _expects_an_error(test: Scope) -> bool:
    """Its rows are inputs that are refused, and one goes when it comes to be supported."""
    blocks = (statement for statement in test.node.body if isinstance(statement, ast.With))
    calls = (item.context_expr for block in blocks for item in block.items)
    # A command line that succeeds raises SystemExit too.
    return any(callee(call) == "raises" and "SystemExit" not in words(call) for call in calls)


def _partners(olds: list[Table], news: list[Table]) -> Iterator[tuple[Table, Table]]:
    """Tables with the same columns, the most alike first."""
    pairs = [
        (old, new)
        for old, new in product(olds, news)
        if set(old.columns) == set(new.columns) or old.name == new.name
    ]
    taken: set[int] = set()
    for old, new in sorted(pairs, key=lambda pair: _distance(*pair)):
        if not taken & {id(old), id(new)}:
            taken |= {id(old), id(new)}
            yield old, new


def _distance(old: Table, new: Table) -> int:
    return len(set(map(row_text, old.rows)) ^ set(map(row_text, new.rows)))


def _all_rows(scopes: list[Scope]) -> Counter[str]:
    tables = {table.node: table for scope in scopes for table in tables_of(scope)}
    return Counter(row_text(row) for table in tables.values() for row in table.rows)
