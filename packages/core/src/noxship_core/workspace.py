"""The members of a uv workspace, and which of them need which."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from packaging.utils import canonicalize_name

from noxship_core.config import decode
from noxship_core.errors import UserError
from noxship_core.readers import Reader

_SHAPES: dict[str, Any] = {
    "project": dict[str, Any],
    "project.name": str,
    "project.dynamic": list[str],
    "project.dependencies": list[str],
    "project.optional-dependencies": dict[str, list[str]],
    "dependency-groups": dict[str, list[Any]],
    "tool": dict[str, Any],
    "tool.hatch.version.path": str,
    "tool.pytest": dict[str, Any],
    "tool.pytest.ini_options": dict[str, Any],
    "tool.uv.dev-dependencies": list[str],
    "tool.uv.sources": dict[str, Any],
    "tool.uv.workspace.members": list[str],
    "tool.uv.workspace.exclude": list[str],
}
"""Other tools' keys that noxship reads before those tools could refuse them."""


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

    def requirements(self) -> Iterator[str]:
        """Every requirement that it declares: dependencies, extras and groups."""
        project = self.pyproject.get("project", {})
        for group in (
            project.get("dependencies", []),
            *project.get("optional-dependencies", {}).values(),
            *self.pyproject.get("dependency-groups", {}).values(),
            setting(self.pyproject, "tool.uv.dev-dependencies") or [],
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
    """The root, if it is a package, and the workspace's members, by name."""
    members: dict[str, Member] = {}
    _check_shapes(pyproject, "pyproject.toml")
    if (
        name := setting(pyproject, "project.name")
        or setting(pyproject, "tool.poetry.name")
        or _legacy_name(reader)
    ):
        members[package_name(name)] = Member(package_name(name), ".", pyproject)
    included, excluded = (_folders(reader, pyproject, key) for key in ("members", "exclude"))
    for path in sorted(included - excluded - {"."}):
        if not reader.is_file(file := f"{path}/pyproject.toml"):
            continue
        if path.split("/")[0] == "..":
            cause = f"`{path}` is outside the project, where no change to it would be seen"
            raise UserError("pyproject.toml: tool.uv.workspace.members", cause, "Move it inside.")
        _check_shapes(document := reader.toml(file), file)
        name = package_name(str(setting(document, "project.name") or ""))
        if not name or name in members:
            cause = f"`{name}` is also the name of {members[name].path}" if name else "has no project.name"
            raise UserError(file, cause, "Give each member a name of its own.")
        members[name] = Member(name, path, document)
    return members


def dependency_graph(members: Mapping[str, Member]) -> dict[str, set[str]]:
    """For each member, the siblings that it declares."""
    return {
        name: set(map(package_name, m.requirements())) & members.keys() - {name}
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


def _folders(reader: Reader, pyproject: dict[str, Any], key: str) -> set[str]:
    patterns = setting(pyproject, f"tool.uv.workspace.{key}") or []
    return {path for pattern in patterns for path in reader.matches(pattern)}


def _check_shapes(document: dict[str, Any], file: str) -> None:
    for key, kind in _SHAPES.items():
        if (value := setting(document, key)) is not None:
            decode(value, kind, f"{file}: {key}")


def _legacy_name(reader: Reader) -> str | None:
    """The name in setup.py or setup.cfg, which is read and never run."""
    for path in filter(reader.is_file, ("setup.py", "setup.cfg")):
        pattern = (
            r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)["']"""
            if path == "setup.py"
            else r"(?m)^name *= *(\S+)"
        )
        if match := re.search(pattern, reader.text(path)):
            return match[1]
    return "root" if reader.is_file("setup.py") else None
