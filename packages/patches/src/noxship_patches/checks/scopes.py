"""Which class or function a line of Python belongs to."""

import ast
import warnings
from collections.abc import Iterator

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def parse_python(source: bytes) -> ast.Module | None:
    """None for what this Python cannot read."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The upstream's invalid escapes are not ours.
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def all_statements(node: ast.AST) -> Iterator[ast.AST]:
    """At any depth. It passes over expressions, which are most of a tree."""
    for child in (child for field in _BLOCKS for child in getattr(node, field, ())):
        yield child
        yield from all_statements(child)


class Scopes:
    def __init__(self, source: bytes) -> None:
        self._names: dict[int, str] = {}
        module = parse_python(source)
        self.known = module is not None
        if module:
            self._visit(module, "")

    def at(self, line: int) -> str:
        """Such as `Pool.get_copy`, and empty at the top level. A `def` line is within its function."""
        return self._names.get(line, "")

    def _visit(self, node: ast.AST, outer: str) -> None:
        for child in (child for field in _BLOCKS for child in getattr(node, field, ())):
            if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                name = f"{outer}.{child.name}" if outer else child.name
                first = min(part.lineno for part in (child, *child.decorator_list))
                self._names |= dict.fromkeys(range(first, (child.end_lineno or first) + 1), name)
                self._visit(child, name)
            else:
                self._visit(child, outer)
