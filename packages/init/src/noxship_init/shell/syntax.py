"""Shell text as a syntax tree, by tree-sitter. What its grammar would misread is spelled anew first."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_LINE_END = re.compile(rb"[ \t]*[#\n]")


def parse(text: str) -> Node:
    """Every line keeps its number."""
    # The grammar breaks `a$B.$C` into two words, but not `a${B}.${C}`.
    data = re.sub(r"(?<![\\$])\$([A-Za-z_]\w*)", r"${\1}", f"{text}\n", flags=re.ASCII).encode()
    program = _parser().parse(data).root_node
    # It also takes a line of several assignments for the start of the next line's command.
    while end := next(_unended_assignments(program, data), None):
        data = data[:end] + b";" + data[end:]
        program = _parser().parse(data).root_node
    return program


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def errors(program: Node) -> Iterator[Node]:
    """The outermost nodes that the grammar could not fit in."""
    if program.is_error or program.is_missing:
        yield program
    elif program.has_error:
        for child in program.children:
            yield from errors(child)


def _unended_assignments(node: Node, data: bytes) -> Iterator[int]:
    for child in node.named_children:
        is_prefix = node.type == "command" and child.type == "variable_assignment"
        if is_prefix and _LINE_END.match(data, child.end_byte):
            yield child.end_byte
        yield from _unended_assignments(child, data)


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))
