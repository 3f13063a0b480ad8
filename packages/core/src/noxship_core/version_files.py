"""The files that a bump rewrites: those that hold a version, or a requirement on a sibling."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import filter as matching
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from noxship_core import version_spans
from noxship_core.config import read_toml
from noxship_core.project import Project
from noxship_core.version_spans import Ambiguous, Written
from noxship_core.versions import Line
from noxship_core.workspace import Member, package_name, setting

MODULES = ("__init__.py", "_version.py", "version.py", "__version__.py", "__about__.py", "package_info.py")
BUILD_FILES = ("setup.py", "setup.cfg", "VERSION", "VERSION.txt", "version.txt")
_REQUIREMENT_FILES = ("setup.py", "setup.cfg", "*requirements*.txt", "*requirements*.in", "constraints*.txt")
_LOCKED_MEMBER = re.compile(
    rb'(?m)^(name = "(.*)"\r?\nversion = ").*("\r?\nsource = \{ (?:editable|virtual|directory) = )'
)
_CLAUSE = rb"[ \t]*(?:===|[=~<>!]=|[<>])[ \t]*[\w.*+!-]+"
_REQUIREMENT = re.compile(
    rb"""(?m)(?:^[ \t]*|^\xef\xbb\xbf|["']|= )([\w.-]+)[ \t]*(?:\[[\w, .-]*\][ \t]*)?\(?"""
    rb"(%s(?:[ \t]*,%s)*)(?![^\n]*(?:\\\r?$|--hash))" % (_CLAUSE, _CLAUSE)
)
_PRETENDING = (
    "SETUPTOOLS_SCM_PRETEND_VERSION",
    "UV_DYNAMIC_VERSIONING_BYPASS",
    "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "PDM_BUILD_SCM_VERSION",
)


class VersionFiles:
    """Paths are from the project's root. Git may not track them all."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.listed = {project.inside(p, "version.files"): line for line in project.lines for p in line.files}
        self.pyprojects = {"pyproject.toml", *(m.file("pyproject.toml") for m in project.members.values())}
        """With a member's second one, such as `pyproject.vllm.toml`."""
        self.pyprojects |= {path for path in self.listed if self._is_pyproject(path)}
        self.locks: set[str] = set()
        self.requirements: set[str] = set()
        for folder in {PurePosixPath(path).parent for path in self.pyprojects}:
            names = _names_in(project.root / folder)
            others = (str(folder / name) for name in matching(names, "pyproject?*.toml"))
            self.pyprojects.update(filter(self._is_pyproject, others))
            self.locks.update(str(folder / name) for name in matching(names, "uv*.lock"))
            found = [name for pattern in _REQUIREMENT_FILES for name in matching(names, pattern)]
            if "requirements" in names:
                found += [
                    f"requirements/{n}"
                    for n in matching(_names_in(project.root / folder / "requirements"), "*.txt")
                ]
            self.requirements.update(str(folder / name) for name in found)

    @cached_property
    def holders(self) -> dict[str, Line]:
        """The other files that hold a version, with its line."""
        root, members = self._project.root, self._project.members
        found = {
            path: line
            for line in self._project.lines
            for m in line.members
            for path in discover(root, members[m])
        }
        return {p: line for p, line in (found | self.listed).items() if p not in self.pyprojects | self.locks}

    def find(self, path: str, content: bytes, current: str | None = None) -> list[Written]:
        """The version in one of `holders`, which is `current` if not the one on disk. May raise Ambiguous."""
        line = self.holders[path]
        return version_spans.find(
            path, content, line.members, (current or self._stated(line)) if path in self.listed else None
        )

    def _stated(self, line: Line) -> str | None:
        """The line's version, as the files that need no listing have it."""
        for member in map(self._project.members.__getitem__, line.members):
            if self._project.is_package(member) and (static := static_version(member.pyproject)):
                return static
            for path in discover(self._project.root, member):
                return stated_in(path, _read(self._project.root / path), member.name)[0].text
        return None

    def _is_pyproject(self, path: str) -> bool:
        if not path.endswith(".toml") or not (self._project.root / path).is_file():
            return False
        return name_in(read_toml(self._project.root / path)) in self._project.members


def name_in(pyproject: Mapping[str, Any]) -> str:
    return package_name(
        str(setting(pyproject, "project.name") or setting(pyproject, "tool.poetry.name") or "")
    )


def static_version(pyproject: Mapping[str, Any]) -> str | None:
    """With poetry-dynamic-versioning, Poetry's own key is only a placeholder."""
    placeholder = setting(pyproject, "tool.poetry-dynamic-versioning.enable")
    version = setting(pyproject, "project.version") or (
        not placeholder and setting(pyproject, "tool.poetry.version")
    )
    return str(version) if version else None


def from_tags(root: Path, member: Member) -> bool:
    """Whether the member's build reads its version from git."""
    if static_version(member.pyproject):
        return False
    source = setting(member.pyproject, "tool.hatch.version.source") or setting(
        member.pyproject, "tool.pdm.version.source"
    )
    tables = ("setuptools_scm", "uv-dynamic-versioning", "poetry-dynamic-versioning")
    return (
        source in ("vcs", "scm", "uv-dynamic-versioning")
        or any(setting(member.pyproject, f"tool.{table}") is not None for table in tables)
        or bool(
            re.search(
                rb"(?m)^[^#\n]*\buse_scm_version\s*=(?!\s*False)", _read(root / member.file("setup.py"))
            )
        )
    )


def build_variables(root: Path, member: Member, version: object) -> dict[str, str]:
    """What gives such a build its version before the tag exists."""
    return dict.fromkeys(_PRETENDING, str(version)) if from_tags(root, member) else {}


def discover(root: Path, member: Member) -> list[str]:
    """The member's files that hold its version and need no listing, beside pyproject.toml."""
    if from_tags(root, member):
        return []
    package = member.name.replace("-", "_")
    modules = [member.file(f"{src}{package}/{name}") for src in ("src/", "") for name in MODULES]
    paths = [path for path in modules if b"__version__" in _read(root / path)]
    if not static_version(member.pyproject):
        paths += map(member.file, _dynamic(root, member))
    return [path for path in dict.fromkeys(paths) if stated_in(path, _read(root / path), member.name)]


def stated_in(path: str, content: bytes, package: str = "") -> list[Written]:
    """What a package's file plainly states as its version."""
    with suppress(Ambiguous):
        found = version_spans.find(path, content, [package] if package else []) if content else []
        return [each for each in found if each.key in ("", package.replace("-", ""))]
    return []


def sibling_bounds(content: bytes, siblings: Collection[str]) -> list[tuple[str, int, int]]:
    """In setup.py, setup.cfg or a requirements file: each sibling, and where its bounds stand.

    A pin with hashes names a published file, and is left out.
    """
    found = (
        (package_name(match[1].decode()), *match.span(2))
        for match in _REQUIREMENT.finditer(version_spans.by_lines(content))
    )
    return [entry for entry in found if entry[0] in siblings]


def replaced_in_uv_lock(content: bytes, versions: Mapping[str, object]) -> bytes:
    """uv records no bounds on a package in a folder, so its own entry is all that a bump changes."""

    def entry(match: re.Match[bytes]) -> bytes:
        name = match[2].decode()
        return match[1] + str(versions[name]).encode() + match[3] if name in versions else match[0]

    return _LOCKED_MEMBER.sub(entry, content)


def _dynamic(root: Path, member: Member) -> Iterator[str]:
    """The files that a build backend may take a dynamic version from."""
    yield from BUILD_FILES
    for key in ("hatch.version.path", "pdm.version.path", "setuptools.dynamic.version.file"):
        named = setting(member.pyproject, f"tool.{key}") or []
        yield from (str(Path(path)) for path in ([named] if isinstance(named, str) else named))
    in_cfg = re.search(rb"(?m)^version *= *attr: *([\w.]+)", _read(root / member.file("setup.cfg")))
    if attribute := setting(member.pyproject, "tool.setuptools.dynamic.version.attr") or (
        in_cfg and in_cfg[1].decode()
    ):
        module = attribute.rpartition(".")[0].replace(".", "/")
        # A package often imports its version from one of its modules.
        ends = (".py", *(f"/{name}" for name in MODULES))
        yield from (f"{src}{module}{end}" for src in ("src/", "") for end in ends)


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
