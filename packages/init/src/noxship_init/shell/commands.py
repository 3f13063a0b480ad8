"""One simple command of a script, with its words expanded."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tree_sitter import Node

from noxship_init.notes import Place
from noxship_init.shell.expansion import Expansion
from noxship_init.shell.scope import Scope
from noxship_init.shell.syntax import source

_BEFORE_PROGRAM = re.compile(r"(?s)sudo|env|time|exec|command|nice|-.*|\w+=.*")


class Command(NamedTuple):
    words: list[str]
    place: Place
    folder: str
    stdin: list[str]
    """The files that are redirected or piped into it."""
    variables: dict[str, str]
    """Those set for this command alone."""
    exported: dict[str, str]
    sources: frozenset[Place]
    """Its own lines, and those of the assignments that went into its words."""
    lost_bounds: list[str]
    """Requirements such as `name>=1`, which the shell takes for redirects. `words` has them whole."""
    certain: bool = True
    """False under a condition that the text does not decide."""

    @classmethod
    def of(
        cls, node: Node, redirects: list[Node], expansion: Expansion, scope: Scope, place: Place
    ) -> "Command":
        field = node.children_by_field_name
        words, stdin, lost, end = expansion.fields(field("name") + field("argument")), [], [], node.end_byte
        for redirect in field("redirect") + redirects:
            # The grammar takes the arguments after a redirect for a part of it.
            target, *rest = expansion.fields(redirect.children_by_field_name("destination")) or [""]
            operator = next((child.type for child in redirect.children if not child.is_named), "")
            if redirect.start_byte == end and "install" in words and re.match(r"[<>]=?\d", operator + target):
                words[-1] += operator + target
                lost.append(len(words) - 1)
            elif operator == "<":
                stdin = [target]
            words, end = words + rest, redirect.end_byte
        bounds = [words[index] for index in dict.fromkeys(lost)]

        own = (child for child in node.children if child.type == "variable_assignment")
        variables = {source(c.children[0]): expansion.text(c.child_by_field_name("value")) for c in own}
        while words and words[:2] != ["command", "-v"] and _BEFORE_PROGRAM.fullmatch(words[0]):
            name, equals, value = words.pop(0).partition("=")
            variables |= {name: value} if equals and name.isidentifier() else {}

        lines = {Place(place.file, place.line + n) for n in range(source(node).count("\n") + 1)}
        sources = frozenset(lines | expansion.sources)
        return cls(words, place, scope.folder, stdin, variables, scope.environment(), sources, bounds)

    def __str__(self) -> str:
        text = " ".join(" ".join(self.words).split())
        return text if len(text) <= 90 else f"{text[:87]}..."


class Arguments:
    """A command line as options and operands. `valued` are the options that take a value."""

    def __init__(self, words: Sequence[str], valued: Collection[str] = ()) -> None:
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word in valued:
                self.options.append((word, next(rest, "")))
            elif word[:2] in valued:
                self.options.append((word[:2], word[2:]))
            elif word.startswith("-") and word != "-":
                self.options.append(word.partition("=")[::2])
            else:
                self.operands.append(word)

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def last(self, *names: str) -> str:
        return ["", *self.values(*names)][-1]
