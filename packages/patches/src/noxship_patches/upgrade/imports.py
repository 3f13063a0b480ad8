"""The one conflict that is certain: the patch only adds imports, where the upstream changed its own."""

import ast
import re
import textwrap

from noxship_patches.checks.scopes import all_statements, parse_python
from noxship_patches.diffs.model import encoded, split_lines
from noxship_patches.upgrade.conflicts import Conflicted

Import = ast.Import | ast.ImportFrom
Binding = tuple[str, str, str | None]
"""The module after `from`, the name, and what follows `as`."""


def settle(file: Conflicted, index: int) -> str | None:
    """The text for one block, or None unless all three of its sides are nothing but imports."""
    block = file.blocks[index]
    texts = (block.upstream, block.base, block.patch)
    names_only = all(re.fullmatch(r"(\s*\w+( as \w+)?,\r?\n)*", text) for text in texts)
    sides = [_statements(textwrap.dedent(text)) for text in texts]
    if "#" in block.base + block.patch or not (names_only or None not in sides):
        return None
    if (module := parse_python(encoded(file.side(lambda each: each.upstream)))) is None:
        return None
    first = file.line_of(index, lambda each: each.upstream)
    imports = [node for node in all_statements(module) if isinstance(node, Import)]
    last = first + block.upstream.count("\n") - 1
    around = next((n for n in imports if n.lineno < first and last < (n.end_lineno or 0)), None)
    if isinstance(around, ast.ImportFrom) and names_only:  # Within the brackets of one statement.
        sides = [_statements(text and f"from {_source(around)} import (\n{text})") for text in texts]
    elif (
        around
        or not any(first <= n.lineno <= last for n in imports)
        or len({*map(_indents, texts)} - {()}) > 1
    ):
        return None
    upstream, base, patch = sides
    if upstream is None or base is None or patch is None or _bindings(base) - _bindings(patch):
        return None
    added = _bindings(patch) - _bindings(base) - _bindings(upstream)
    taken = {_bound(binding): binding for binding in _bindings(imports)}
    if any(
        each[0] == "__future__" or each[1] == "*" or taken.get(_bound(each), each) != each for each in added
    ):
        return None

    indent, end = _indents(block.patch or block.upstream)[0], "\r\n" if "\r\n" in block.marked else "\n"
    lines = split_lines(block.upstream)
    for node in patch:
        if not (
            names := [alias for alias in node.names if (_source(node), alias.name, alias.asname) in added]
        ):
            continue
        if around:
            lines += [f"{indent}{ast.unparse(alias)},{end}" for alias in names]
        elif row := _same_source(node, upstream, lines):
            lines[row - 1] = ", ".join([lines[row - 1].rstrip(), *map(ast.unparse, names)]) + end
        elif len(names) == len(node.names):
            lines += split_lines(block.patch)[node.lineno - 1 : node.end_lineno]
        else:
            node.names = names
            lines.append(f"{indent}{ast.unparse(node)}{end}")
    return "".join(lines)


def _statements(text: str) -> list[Import] | None:
    module = parse_python(encoded(text))
    imports = [node for node in module.body if isinstance(node, Import)] if module else []
    alone = len({node.lineno for node in imports}) == len(imports)
    return imports if module and len(imports) == len(module.body) and alone else None


def _same_source(node: Import, others: list[Import], lines: list[str]) -> int | None:
    """The line of a plain one-line statement that can take the names of `node` too."""
    same = (other.lineno for other in others if _source(node) and _source(other) == _source(node))
    return next((row for row in same if not set("(#*\\") & set(lines[row - 1])), None)


def _indents(text: str) -> tuple[str, ...]:
    """Of the first line that is not blank, if there is one."""
    return tuple(re.findall(r"(?m)^([ \t]*)\S", text)[:1])


def _source(node: Import) -> str:
    return "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""


def _bindings(nodes: list[Import]) -> set[Binding]:
    return {(_source(node), alias.name, alias.asname) for node in nodes for alias in node.names}


def _bound(binding: Binding) -> str:
    return binding[2] or binding[1]
