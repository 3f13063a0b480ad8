"""The shell's tests, with three answers: true, false, and None for what only a run could tell."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from tree_sitter import Node

from noxship_init.shell.expansion import Expansion, known
from noxship_init.shell.syntax import source


def negate(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def combine(left: bool | None, operator: str, right: bool | None) -> bool | None:
    """`left && right` or `left || right`."""
    decisive = operator == "||"
    if decisive in (left, right):
        return decisive
    return None if None in (left, right) else not decisive


def decide(test: Node, expansion: Expansion, exists: Callable[[str], bool]) -> bool | None:
    """`[ ... ]` or `[[ ... ]]`. A file that `exists` does not know of may still be there."""

    def words(node: Node) -> Iterator[str]:
        if node.type in ("unary_expression", "binary_expression"):
            for child in node.children:
                yield from words(child)
        else:
            yield expansion.text(node) if node.is_named else source(node)

    def answer(terms: list[str]) -> bool | None:
        for operator in ("||", "&&"):
            if operator in terms:
                at = terms.index(operator)
                return combine(answer(terms[:at]), operator, answer(terms[at + 1 :]))
        match terms:
            case ["!", *rest]:
                return negate(answer(rest))
            case ["-e" | "-f" | "-d", path]:
                return exists(path) or None
            case _ if not all(map(known, terms)):
                return None
            case [left, "=" | "==" | "-eq" | "!=" | "-ne" as operator, right]:
                return fnmatchcase(left, right) == (operator in ("=", "==", "-eq"))
            case ["-n" | "-z" as operator, text]:
                return bool(text) == (operator == "-n")
        return None

    return answer([word for child in test.children[1:-1] for word in words(child)])
