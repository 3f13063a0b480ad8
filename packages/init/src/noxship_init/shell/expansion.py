"""The shell's expansion of words, for values that can be known without running anything.

A value that cannot be known stays in the text between marks, as `⟨$HOME⟩/src`. Two uses of it then
still compare equal, and nothing that holds one is taken for a literal.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from tree_sitter import Node

from noxship_init.notes import Place
from noxship_init.shell.syntax import source

_BREAK = "\0"
"""Between the fields that one word splits into."""

_GIVEN = re.compile(r"HOME|USER|PATH|SHELL|TMPDIR|CONDA_\w+|VIRTUAL_ENV|GITHUB_\w+")
"""Variables that a script may expect to find set."""

_PARAMETER = re.compile(r"(?s)\$\{?(\w+|[@*])(?:\[([@*]|\d+)\])?(:?[-=+?]|##?|%%?|\}?$).*")


class Value(NamedTuple):
    items: tuple[str, ...]
    """More than one for an array."""
    sources: frozenset[Place] = frozenset()
    """The assignments that went into it."""


def unknown(what: str) -> str:
    return f"⟨{what}⟩"


def known(text: str) -> bool:
    return "⟨" not in text


def unset_in(text: str) -> list[str]:
    return [name for name in re.findall(r"⟨\$([A-Za-z_]\w*)⟩", text) if not _GIVEN.fullmatch(name)]


class Expansion:
    """Expands the words of one command, and remembers where their values came from."""

    def __init__(
        self, variables: dict[str, Value], read: set[str], substitute: Callable[[Node], str | None]
    ) -> None:
        """`read` collects the names of the variables whose values are used."""
        self._variables, self._read, self._substitute = variables, read, substitute
        self.sources: set[Place] = set()

    def fields(self, nodes: Iterable[Node]) -> list[str]:
        return [field for node in nodes for field in self._expand(node, False).split(_BREAK) if field]

    def text(self, node: Node | None) -> str:
        """One word that is not split, such as an assignment's value."""
        return self._expand(node, True).replace(_BREAK, " ") if node else ""

    def _expand(self, node: Node, quoted: bool) -> str:
        text = source(node)
        match node.type:
            case "word":
                return re.sub(r"\\(.)", r"\1", re.sub(r"^~(?=/|$)", unknown("$HOME"), text))
            case "raw_string":
                return text[1:-1]
            case "string":
                return self._string(node)
            case "concatenation" | "command_name":
                return "".join(self._expand(child, quoted) for child in node.children)
            case "simple_expansion" | "expansion":
                value = self._parameter(node)
            case "command_substitution":
                value = self._substitute(node) or unknown("$(...)")
            case "process_substitution" | "arithmetic_expansion" | "ansi_c_string" | "brace_expression":
                return unknown(text)
            case _:
                return text
        return value if quoted else re.sub(r"\s+", _BREAK, value)

    def _string(self, node: Node) -> str:
        """The grammar leaves some blanks out of its nodes, so the literal parts are cut from the source."""
        raw, parts, position = node.text or b"", [], 1

        def literal(end: int) -> str:
            return re.sub(r'\\\n|\\([$`"\\])', r"\1", raw[position:end].decode())

        for child in node.named_children:
            if child.type != "string_content":
                blanks = len(source(child)) - len(source(child).lstrip())
                parts += [literal(child.start_byte - node.start_byte + blanks), self._expand(child, True)]
                position = child.end_byte - node.start_byte
        return "".join([*parts, literal(-1)])

    def _parameter(self, node: Node) -> str:
        form = _PARAMETER.fullmatch(source(node).strip())
        if form is None:
            return unknown(source(node).strip())
        name, index, operator = form[1], form[2] or ("@" if form[1] in "@*" else "0"), form[3].rstrip("}")
        items, sources = self._variables.get(name, Value(()))
        self.sources |= sources
        self._read.update([name] if items else [])
        value = _BREAK.join(items[int(index) :][:1] if index.isdigit() else items)
        is_set = bool(value) if operator.startswith(":") else name in self._variables
        operand = "".join(self.text(child) for child in node.named_children[1:])
        if operator.endswith("+"):
            return operand if is_set else ""
        if operator.endswith(("-", "=")) and not is_set:
            if operator.endswith("="):
                self._variables[name] = Value((operand,), frozenset(self.sources))
            return operand
        if name not in self._variables:
            return unknown(f"${name}")
        return _trim(value, operator, operand) if operator.startswith(("#", "%")) else value


def _trim(value: str, operator: str, pattern: str) -> str:
    """`${value#pattern}` and its three relatives."""
    if not known(value) or "$" in pattern:
        return unknown("${...}")
    for size in sorted(range(len(value) + 1), reverse=len(operator) == 2):
        cut = size if operator[0] == "#" else len(value) - size
        dropped, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(dropped, pattern):
            return kept
    return value
