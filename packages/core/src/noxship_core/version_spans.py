"""Where in a file the project's own version stands. A fingerprint omits just what a bump replaces."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

MARK = "noxship: version"
"""A comment that settles which lines of a file are meant."""

_BOM = b"\xef\xbb\xbf"
_NUMBER = rb"v?(\d[\w.+!-]*)"
_BARE = re.compile(rb"\s*%s\s*" % _NUMBER)
_QUOTED = re.compile(rb"""\w?["']+%s["']+""" % _NUMBER)
_KEY = rb"""(?im)^([ \t]*)(?:(?:export|arg|env|label|\#define|(?:\{%-? )?set|const|-)[ (]+)*["'<]?"""
_IS = rb"""["']?(?:[ \t]*(?:: *\w+ *=|[:?]?[:=]|>)[ \t]*|[ \t]+)"""
_SETTING = re.compile(_KEY + rb"([\w.-]{0,80}version[\w.-]{0,80})" + _IS + rb"""["']?""" + _NUMBER)
_PART = re.compile(
    _KEY + rb"(\w{0,80}?)(major|minor|patch|micro)(_version_*|_*)" + _IS + rb"""["']?(\d+)\b(?!\.)"""
)
_SUFFIX_TEXT = rb"""["']((?:[.-]?(?:a|b|rc|dev|post|alpha|beta)[\w.]*)?)["']"""
_SUFFIX = re.compile(_KEY + rb"(\w{0,80}?)(?:pre_?release|pre|suffix)_*" + _IS + _SUFFIX_TEXT)
_TUPLE = re.compile(
    rb"(?im)^(\w{0,80}version\w{0,80})(?::[^=\n]{0,80})? *= *\((\d+), *(\d+), *(\d+)(?:, *%s)?,? *\)"
    % _SUFFIX_TEXT
)
_OWN_SECTIONS = (b"", b"package", b"project", b"metadata", b"tool.poetry", b"workspace.package")
_OWN_WORDS = ("app", "package", "pkg", "project", "release")


class Span(NamedTuple):
    start: int
    end: int
    part: int | Literal["whole", "suffix"] = "whole"
    """A number is the index of a part: 0 for the major version."""


class Written(NamedTuple):
    """One version in a file: a single span, or one for each part."""

    spans: tuple[Span, ...]
    text: str
    line: int
    key: str = ""
    """The name that it is given, in lower case and with no `version` or punctuation."""


class Ambiguous(Exception):
    def __init__(self, candidates: list[Written]) -> None:
        self.lines = sorted({candidate.line for candidate in candidates})


def find(
    name: str, content: bytes, packages: Collection[str] = (), current: str | None = None
) -> list[Written]:
    """`packages` and `current`, as other files state it, tell it from others. May raise Ambiguous."""
    # Blanks in place of a byte order mark would be an indent, so it is cut off and added to the offsets.
    body = by_lines(content.removeprefix(_BOM))
    own = {_key(package) for package in packages}
    found = _in_python(body, own) if name.endswith(".py") else None
    if found is None or (current and all(each.text != current for each in found)) or MARK.encode() in body:
        found = _in_text(body, own, current) or found or []
    shift = len(content) - len(body)
    return [
        w._replace(spans=tuple(Span(a + shift, b + shift, part) for a, b, part in w.spans)) for w in found
    ]


def by_lines(content: bytes) -> bytes:
    """For searching: the same length, with `\\n` at the end of every line."""
    return re.sub(rb"\r(?!\n)", b"\n", content)


def replaced(content: bytes, found: Collection[Written], version: str) -> bytes:
    numbers = re.match(r"(?:\d+!)?([\d.]*\d)?", version)
    assert numbers
    parts = [*numbers[1].split("."), "0", "0"] if numbers[1] else [""] * 3
    for start, end, part in sorted({span for written in found for span in written.spans}, reverse=True):
        text = version if part == "whole" else version[numbers.end() :] if part == "suffix" else parts[part]
        content = content[:start] + text.encode() + content[end:]
    return content


def _in_text(body: bytes, own: Collection[str], current: str | None) -> list[Written]:
    if bare := _BARE.fullmatch(body):
        return [_whole(body, *bare.span(1))]
    settings = {_whole(body, *m.span(3), _key(m[2].decode())): len(m[1]) for m in _SETTING.finditer(body)}
    keyed = [*settings, *_in_parts(body)]
    taken = {span.start for written in keyed for span in written.spans}
    mentions = [written for written in _mentions(body, current, own) if written.spans[0].start not in taken]
    lines = body.split(b"\n")
    if marked := [each for each in keyed + mentions if MARK.encode() in lines[each.line - 1]]:
        return [each for each in marked if each.text == current] or marked

    def is_named(written: Written) -> bool:
        """By its key, or by a `name` on the line above, as in a list of packages."""
        above = (
            re.fullmatch(rb"\W*name\W+([\w.-]+)\W*", lines[written.line - 2]) if written.line > 1 else None
        )
        if written.key in own or (not written.key and above and _key(above[1].decode()) in own):
            return True
        return written.key in _OWN_WORDS and written.text == current

    named = [*filter(is_named, keyed), *(each for each in mentions if each.key in own)]
    plain = [each for each in keyed if not each.key and _section(body, each) in _OWN_SECTIONS]
    depth = min((settings.get(each, 0) for each in plain), default=0)
    outermost = [each for each in plain if settings.get(each, 0) == depth and each not in named]
    alike = [each for each in outermost if each.text == current]
    others = [each for each in keyed + mentions if each.text == current or (not current and not plain)]
    if named:
        return named + (alike if len(alike) == 1 and not depth else [])
    candidates = alike or (outermost + others if current else outermost[:1] or others)
    if len(candidates) > 1:
        raise Ambiguous(candidates)
    return [each for each in candidates if not _is_of_a_dependency(body, each)]


def _is_of_a_dependency(body: bytes, written: Written) -> bool:
    before = body[: written.spans[0].start].rstrip(b" ")
    return b"dependenc" in _section(body, written) or before.endswith((b"==", b">=", b"~="))


def _mentions(body: bytes, version: str | None, own: Collection[str]) -> Iterator[Written]:
    """Each place that spells this version, as in `pip install acme==1.2.3` or `image: acme:1.2.3`."""
    if version:
        alone = rb"(?<![\d.])%s(?![\w+]|\.\d|[.-](?:rc|dev|post|alpha|beta))" % re.escape(version.encode())
        for match in re.finditer(alone, body):
            before = body[max(0, match.start() - 100) : match.start()].rpartition(b"\n")[2]
            word = re.search(rb"([\w.-]*?)(?:\[[\w,-]*\])?[-\s=<>~:@\"']*v?$", before)
            key = _key(word[1].decode()) if word else ""
            yield _whole(body, *match.span(), key if key in own else "?")


def _in_parts(body: bytes) -> Iterator[Written]:
    """`MAJOR = 1` and its like on lines of their own, and tuples such as `VERSION = (1, 2, 3)`."""
    groups: dict[str, dict[object, Span]] = {}
    for match in _PART.finditer(body):
        index = {b"major": 0, b"minor": 1}.get(match[3].lower(), 2)
        groups.setdefault(_key(match[2].decode()), {}).setdefault(index, Span(*match.span(5), index))
    for match in _SUFFIX.finditer(body):
        groups.get(_key(match[2].decode()), {}).setdefault("suffix", Span(*match.span(3), "suffix"))
    found = [(key, [*filter(None, map(spans.get, (0, 1, 2, "suffix")))]) for key, spans in groups.items()]
    for match in _TUPLE.finditer(body):
        suffix = [] if match[5] is None else [Span(*match.span(5), "suffix")]
        key = _key(match[1].decode()).removesuffix("info").removesuffix("tuple")
        found.append((key, [*(Span(*match.span(index + 2), index) for index in range(3)), *suffix]))
    for key, spans in found:
        if [span.part for span in spans[:3]] == [0, 1, 2]:
            texts = [body[span.start : span.end].decode() for span in spans]
            line = body.count(b"\n", 0, spans[0].start) + 1
            yield Written(tuple(spans), ".".join(texts[:3]) + "".join(texts[3:]), line, key)


def _in_python(body: bytes, own: Collection[str]) -> list[Written] | None:
    """`setup(version=...)` and `__version__`, or else a module's `VERSION`. Other calls have their own."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Its invalid escapes are not our business.
            module = ast.parse(body)
    except (SyntaxError, ValueError, RecursionError):  # Written for a newer Python, perhaps.
        return None
    assigned = [
        (ast.unparse(target).lower(), node.value)
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    given = [
        keyword.value
        for call in (ast.walk(module) if b"setup" in body else ())
        if isinstance(call, ast.Call)
        for keyword in call.keywords
        if keyword.arg == "version" and ast.unparse(call.func).endswith("setup")
    ]
    lines = body.splitlines(keepends=True)

    def literals(nodes: list[ast.expr]) -> list[Written]:
        found = set()
        for node in nodes:
            line = sum(map(len, lines[: node.lineno - 1]))
            if match := _QUOTED.fullmatch(body, line + node.col_offset, line + (node.end_col_offset or 0)):
                found.add(_whole(body, *match.span(1)))
        return sorted(found)

    whole = literals(given + [value for name, value in assigned if name == "__version__"])
    whole = whole or literals([value for name, value in assigned if name.strip("_") == "version"])
    whole = whole or literals([value for name, value in assigned if "version" in name and _key(name) in own])
    parts = [written for written in _in_parts(body) if written.key in ("", *own)]
    if not whole:
        return parts
    # Beside a whole version, parts with other numbers are something else's.
    same = [each for each in parts if re.match(rf"{re.escape(each.text)}(?!\d)", whole[0].text)]
    return whole + [each._replace(text=whole[0].text) for each in same]


def _whole(body: bytes, start: int, end: int, key: str = "") -> Written:
    return Written((Span(start, end),), body[start:end].decode(), body.count(b"\n", 0, start) + 1, key)


def _key(name: str) -> str:
    return re.sub(r"version|[\W_]", "", name.lower())


def _section(body: bytes, written: Written) -> bytes:
    """The TOML or INI table that it stands in."""
    headers = re.findall(rb"(?m)^\[+([^\]\n]*)\]+[ \t]*\r?$", body[: written.spans[0].start])
    return headers[-1] if headers else b""
