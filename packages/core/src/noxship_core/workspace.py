"""The packages of a project, and which of them need which."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct
from packaging.utils import canonicalize_name

from noxship_core.config import decode
from noxship_core.errors import UserError
from noxship_core.globs import within
from noxship_core.readers import Reader


class _Index(Struct):
    url: str


_SHAPES: dict[str, Any] = {
    "project": dict[str, Any],
    "project.name": str,
    "project.dynamic": list[str],
    "project.dependencies": list[str],
    "project.optional-dependencies": dict[str, list[str]],
    "dependency-groups": dict[str, list[Any]],
    "tool": dict[str, Any],
    "tool.hatch.version.path": str,
    "tool.noxship.members": list[str],
    "tool.pytest": dict[str, Any],
    "tool.pytest.ini_options": dict[str, Any],
    "tool.uv": dict[str, Any],
    "tool.uv.default-groups": list[str] | Literal["all"],
    "tool.uv.dev-dependencies": list[str],
    "tool.uv.sources": dict[str, dict[str, Any] | list[dict[str, Any]]],
    "tool.uv.index": list[_Index],
    "tool.uv.dependency-metadata": list[dict[str, Any]],
    "tool.uv.override-dependencies": list[str | dict[str, Any]],
    "tool.uv.exclude-dependencies": list[str | dict[str, Any]],
    "tool.uv.workspace.members": list[str],
    "tool.uv.workspace.exclude": list[str],
}
"""Other tools' keys that noxship reads before those tools could refuse them."""

_MEMBER_TABLES = ("tool.uv.workspace", "tool.noxship.members")
_NO_MEMBER = re.compile(
    r"(?i)(^|/)([._].*|examples?|samples?|docs?|tests?|templates?|bench.*|third.?party|3rd.?party|vendor"
    r"|extern(al)?|build|dist|venv|node_modules)(/|$)"
)
_NAMES = {
    "setup.py": r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)["']""",
    "setup.cfg": r"(?m)^name *= *(\S+)",
}


class Member(Struct, frozen=True):
    name: str
    """Normalised, as an index would."""
    path: str
    """From the project's root, which is `.`."""
    pyproject: dict[str, Any]
    """Empty for a package that has only setup.py."""

    def file(self, name: str) -> str:
        """The path, from the project's root, of one of this member's files."""
        return name if self.path == "." else f"{self.path}/{name}"

    def requirements(self, *, groups: bool = True) -> Iterator[str]:
        """Every requirement that it declares: dependencies, extras and groups."""
        project, development = self.pyproject.get("project", {}), self.pyproject if groups else {}
        for group in (
            project.get("dependencies", []),
            *project.get("optional-dependencies", {}).values(),
            *development.get("dependency-groups", {}).values(),
            setting(development, "tool.uv.dev-dependencies") or [],
        ):
            yield from (entry for entry in group if isinstance(entry, str))


def setting(document: Mapping[str, Any], dotted: str) -> Any:
    """The value at a path such as `tool.uv.package`, or None."""
    value: Any = document
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def package_name(requirement: str) -> str:
    """The normalised name that a requirement starts with."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def discover(reader: Reader, pyproject: dict[str, Any]) -> dict[str, Member]:
    """By name: the root if it is a package, and the members of its workspace or the packages side by side."""
    members: dict[str, Member] = {}
    _check_shapes(pyproject, "pyproject.toml")
    if name := _name(reader, ".", pyproject):
        members[name] = Member(name, ".", pyproject)
    workspace = _folders(reader, pyproject, "tool.uv.workspace.members")
    workspace -= _folders(reader, pyproject, "tool.uv.workspace.exclude")
    listed = _folders(reader, pyproject, "tool.noxship.members")
    if not members and all(setting(pyproject, key) is None for key in _MEMBER_TABLES):
        listed = _side_by_side(reader)
    for path in sorted((workspace | listed) - {"."}):
        has_file = reader.is_file(file := f"{path}/pyproject.toml")
        if not (has_file or (path in listed and reader.is_file(f"{path}/setup.py"))):
            continue
        if path.split("/")[0] == "..":
            cause = f"`{path}` is outside the project, where no change to it would be seen"
            key = "tool.noxship.members" if path in listed else "tool.uv.workspace.members"
            raise UserError(f"pyproject.toml: {key}", cause, "Move it inside.")
        _check_shapes(document := reader.toml(file) if has_file else {}, file)
        if path not in listed and setting(document, "tool.uv.managed") is False:
            continue  # As uv leaves it out.
        if not (name := _name(reader, path, document)) or name in members:
            cause = f"`{name}` is also the name of {members[name].path}" if name else "has no project.name"
            raise UserError(file, cause, "Give each member a name of its own.")
        members[name] = Member(name, path, document)
    return members


def dependency_graph(members: Mapping[str, Member], *, groups: bool = True) -> dict[str, set[str]]:
    """For each member, the siblings that it declares."""
    return {
        name: set(map(package_name, m.requirements(groups=groups))) & members.keys() - {name}
        for name, m in members.items()
    }


def reachable(graph: Mapping[str, Iterable[str]], start: Iterable[str]) -> set[str]:
    """`start` and everything that it leads to. Cycles are fine."""
    seen, waiting = set(), list(start)
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting += graph[name]
    return seen


def submodules(reader: Reader) -> list[str]:
    """Their paths, read with no process started."""
    text = reader.text(".gitmodules") if reader.is_file(".gitmodules") else ""
    return re.findall(r'(?m)^\s*path\s*=\s*"?(.+?)"?\s*$', text)


def _folders(reader: Reader, pyproject: dict[str, Any], key: str) -> set[str]:
    found = {pattern: reader.matches(pattern) for pattern in setting(pyproject, key) or []}
    for pattern in (pattern for pattern, paths in found.items() if not paths and "noxship" in key):
        raise UserError(f"pyproject.toml: {key}", f"`{pattern}` names nothing", "Give a package's folder.")
    return {path for paths in found.values() for path in paths}


def _side_by_side(reader: Reader) -> set[str]:
    """The packages up to two folders down, if there are several."""
    foreign = submodules(reader)
    found: dict[str, list[str]] = {}
    for file in (*reader.matches("*/pyproject.toml"), *reader.matches("*/*/pyproject.toml")):
        path, taken = file.rpartition("/")[0], (folder for folders in found.values() for folder in folders)
        if not _NO_MEMBER.search(path) and not any(within(path, folder) for folder in (*foreign, *taken)):
            document = reader.toml(file)
            if "build-system" in document and (name := _stated_name(document)):
                found.setdefault(name, []).append(path)
    paths = {paths[0] for paths in found.values()}
    return paths if len(paths) > 1 else set()


def _check_shapes(document: dict[str, Any], file: str) -> None:
    for key, kind in _SHAPES.items():
        if (value := setting(document, key)) is not None:
            decode(value, kind, f"{file}: {key}")


def _stated_name(document: dict[str, Any]) -> str:
    return package_name(str(setting(document, "project.name") or setting(document, "tool.poetry.name") or ""))


def _name(reader: Reader, folder: str, document: dict[str, Any]) -> str:
    """Empty for what is no package. setup.py and setup.cfg are read, and never run."""
    if name := _stated_name(document):
        return name
    member = Member("", folder, document)
    for file, pattern in _NAMES.items():
        if reader.is_file(member.file(file)) and (
            match := re.search(pattern, reader.text(member.file(file)))
        ):
            return package_name(match[1])
    unnamed = "root" if folder == "." else package_name(folder.rpartition("/")[2])
    return unnamed if reader.is_file(member.file("setup.py")) else ""
