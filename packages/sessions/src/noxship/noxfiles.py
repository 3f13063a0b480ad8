"""Which of its own sessions a noxfile makes part of a release. A past noxfile is read, and never run."""

import ast
import warnings
from collections.abc import Iterator

from noxship_core import Project
from noxship_core.demands import Demand

NOXFILE = "noxfile.py"


def demands(project: Project) -> list[Demand]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(project.reader.read(NOXFILE) if project.reader.is_file(NOXFILE) else "")
        calls = _calls([module], "register")
        given = _followed(
            [k.value for call in calls for k in call.keywords if k.arg in ("steps", None)], module
        )
        names = {name for call in _calls(given, "SessionStep") for name in _names(call, module)}
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [Demand(f"session.{name}", file=NOXFILE) for name in sorted(names)]


def _calls(nodes: list[ast.AST], function: str) -> Iterator[ast.Call]:
    parts = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call))
    return (call for call in parts if ast.unparse(call.func).rpartition(".")[2] == function)


def _names(call: ast.Call, module: ast.Module) -> list[str]:
    """The strings that a step's name is made from, as in a loop over several. With none, its expression."""
    given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "name")]
    parts = (part for node in _followed(given, module) for part in ast.walk(node))
    strings = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    return strings or list(map(ast.unparse, given))


def _followed(start: list[ast.expr], module: ast.Module) -> list[ast.AST]:
    """These expressions, and all that the module puts into the names that they use."""
    nodes, seen = list[ast.AST](start), set[str]()
    for node in nodes:
        for name in {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - seen:
            seen.add(name)
            nodes += (value for part in ast.walk(module) for value in _put_into(name, part))
    return nodes


def _put_into(name: str, node: ast.AST) -> list[ast.AST]:
    match node:
        case (
            ast.Assign(targets=[ast.Name(target)], value=value)
            | ast.AnnAssign(target=ast.Name(target), value=ast.expr() as value)
            | ast.AugAssign(target=ast.Name(target), value=value)
            | ast.For(target=ast.Name(target), iter=value)
            | ast.comprehension(target=ast.Name(target), iter=value)
            | ast.Call(func=ast.Attribute(ast.Name(target), "append" | "extend"), args=[value])
        ) if target == name:
            return [value]
        case ast.FunctionDef(name=target) if target == name:
            return [node]
    return []
