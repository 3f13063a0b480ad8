"""Which lines of Python can run, and which statement each belongs to.

It scans and does not parse, so it is quick, and reads the syntax of Pythons newer than this one.
"""

import re
from collections.abc import Iterator, Set

_STRING = (
    r"""(?:'''(?:[^\\]|\\.)*?'''|\"\"\"(?:[^\\]|\\.)*?\"\"\"|'(?:[^\\'\n]|\\.)*+'|"(?:[^\\"\n]|\\.)*+")"""
)
_TOKEN = re.compile(rf"(?P<string>{_STRING})|#[^\n]*|\\\r?\n|[\n()\[\]{{}}]", re.DOTALL)
_NO_CODE = re.compile(
    r"""(?x) \s* (
        | (else|finally) \s* :
        | (global|nonlocal) \s [^;]*
        | [(\s]* ([rRuUbB]{0,2} "" \s*)+ [)\s]*  # A docstring
        | \.\.\.
        | (?!(try|except|else|finally|lambda)\b) \w+ \s* : [^=;]+  # An annotation with no value
    ) \s*"""
)


def statements(source: str, lines: Set[int]) -> Iterator[range]:
    """Each statement that Python runs and that has one of these lines. `if` and `def` end at the colon."""
    first = line = 1
    depth, start, parts = 0, 0, list[str]()
    source = source.removeprefix("\ufeff") + "\n"
    for token in _TOKEN.finditer(source):
        text = token[0]
        if text == "\n" and depth <= 0:
            wanted = not lines.isdisjoint(span := range(first, line + 1))
            if wanted and not _NO_CODE.fullmatch("".join([*parts, source[start : token.start()]])):
                yield span
            first, depth, start, parts = line + 1, 0, token.end(), []
        elif text in "([{":
            depth += 1
        elif text in ")]}":
            depth -= 1
        elif text != "\n":
            parts += [source[start : token.start()], '""' if token["string"] else " "]
            start = token.end()
        line += text.count("\n")
