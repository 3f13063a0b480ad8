"""Where a repository's version is written, beside `project.version`: which files, and where in each."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from noxship_core.workspace import Member, setting

Span = tuple[int, int]

_BOM = b"\xef\xbb\xbf"
_NUMBER = rb"v?(\d[\w.+!-]*)"
_BARE = re.compile(rb"\s*%s\s*" % _NUMBER)
_QUOTED = re.compile(rb"""\w?["']+%s["']+""" % _NUMBER)
_LINE = re.compile(
    rb"""(?im)^[ \t]*(?:(?:export|arg|env) +)?["']?_*version_*["']?[ \t]*[:?]?[:=][ \t]*["']?%s""" % _NUMBER
)
_LOCKED_MEMBER = re.compile(
    rb'(?m)^(name = "(.*)"\r?\nversion = ").*("\r?\nsource = \{ (?:editable|virtual|directory) = )'
)
MODULES = ("__init__.py", "_version.py", "version.py", "__version__.py", "__about__.py")
BUILD_FILES = ("setup.py", "setup.cfg", "VERSION", "VERSION.txt", "version.txt")


def from_tags(member: Member) -> bool:
    """Whether the member's build reads its version from git, through setuptools-scm or hatch-vcs."""
    scm = setting(member.pyproject, "tool.setuptools_scm") is not None
    vcs = setting(member.pyproject, "tool.hatch.version.source") == "vcs"
    return (scm or vcs) and not setting(member.pyproject, "project.version")


def discover(root: Path, member: Member) -> list[str]:
    """The member's files that hold a version, as paths from the project's root."""
    if from_tags(member):
        return []
    names = [f"{src}{member.name.replace('-', '_')}/{file}" for src in ("src/", "") for file in MODULES]
    found = [path for path in map(member.file, names) if _holds_version(root / path, b"__version__")]
    if not setting(member.pyproject, "project.version"):
        found += [path for path in map(member.file, _dynamic(member)) if _holds_version(root / path)]
    return found


def spans(name: str, content: bytes) -> list[Span]:
    """Where the version stands in a file's content. A fingerprint omits just what a bump replaces."""
    body = content.removeprefix(_BOM)
    found = _in_python(body) if name.endswith(".py") else _in_text(body)
    shift = len(content) - len(body)
    return [(start + shift, end + shift) for start, end in sorted(found)]


def replaced(name: str, content: bytes, version: str) -> bytes:
    for start, end in reversed(spans(name, content)):
        content = content[:start] + version.encode() + content[end:]
    return content


def replaced_in_uv_lock(content: bytes, members: Collection[str], version: str) -> bytes:
    """uv records no bounds on a workspace's members, so their own entries are all that a bump changes."""
    return _LOCKED_MEMBER.sub(
        lambda entry: entry[1] + version.encode() + entry[3] if entry[2].decode() in members else entry[0],
        content,
    )


def _dynamic(member: Member) -> Iterator[str]:
    """The files that a build backend may take a dynamic version from."""
    yield from BUILD_FILES
    for key in ("hatch.version.path", "pdm.version.path", "setuptools.dynamic.version.file"):
        named = setting(member.pyproject, f"tool.{key}") or []
        yield from (str(Path(path)) for path in ([named] if isinstance(named, str) else named))
    if attribute := setting(member.pyproject, "tool.setuptools.dynamic.version.attr"):
        module = attribute.rpartition(".")[0].replace(".", "/")
        yield from (f"{src}{module}{end}" for src in ("src/", "") for end in (".py", "/__init__.py"))


def _holds_version(path: Path, hint: bytes = b"") -> bool:
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return hint in content and bool(spans(path.name, content))


def _in_text(body: bytes) -> list[Span]:
    match = _BARE.fullmatch(body) or _LINE.search(body)
    return [match.span(1)] if match else []


def _in_python(body: bytes) -> list[Span]:
    """`setup(version=...)` and `__version__`, or else a module's `VERSION`. Other calls have their own."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Its invalid escapes are not our business.
            module = ast.parse(body)
    except (SyntaxError, ValueError):  # Written for a newer Python, perhaps.
        return _in_text(body)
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

    def literals(nodes: list[ast.expr]) -> list[Span]:
        found = set()
        for node in nodes:
            line = sum(map(len, lines[: node.lineno - 1]))
            if match := _QUOTED.fullmatch(body, line + node.col_offset, line + (node.end_col_offset or 0)):
                found.add(match.span(1))
        return list(found)

    own = literals(given + [value for name, value in assigned if name == "__version__"])
    return own or literals([value for name, value in assigned if name.strip("_") == "version"])
