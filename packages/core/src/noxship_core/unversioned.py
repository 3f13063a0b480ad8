"""Files as a fingerprint sees them: without the repository's own versions, so that a bump reruns nothing."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from noxship_core import version_files, version_spans
from noxship_core.config import read_toml
from noxship_core.project import Project
from noxship_core.version_files import VersionFiles
from noxship_core.versions import Line
from noxship_core.workspace import package_name


def readers(
    project: Project, files: VersionFiles | None = None, versions: Mapping[Line, str] = {}
) -> dict[str, Callable[[Path], object]]:
    """For each file that a bump rewrites, the function that reads what a bump leaves alone.

    `versions` are for files that have other ones than the checkout.
    """
    files = files or VersionFiles(project)

    def text(path: str, file: Path) -> bytes:
        current = versions.get(files.holders[path]) if path in files.holders else None
        return without_versions(files, path, _content(file), project.members, current)

    return {
        **{path: partial(text, path) for path in (*files.holders, *files.requirements, *files.locks)},
        **dict.fromkeys(files.pyprojects, partial(pyproject, siblings=project.members)),
    }


def without_versions(
    files: VersionFiles, path: str, content: bytes, members: Collection[str], current: str | None = None
) -> bytes:
    """Any of `files` but a pyproject.toml."""
    if path in files.locks:
        return version_files.replaced_in_uv_lock(content, dict.fromkeys(members, ""))
    if path in files.requirements:
        content = without_bounds(content, members)
    if path in files.holders:
        with suppress(version_spans.Ambiguous):  # A release refuses it, and names the lines.
            content = version_spans.replaced(content, files.find(path, content, current), "")
    return content


def without_bounds(content: bytes, siblings: Collection[str]) -> bytes:
    for _, start, end in reversed(version_files.sibling_bounds(content, siblings)):
        content = content[:start] + content[end:]
    return content


def version_file(path: Path) -> bytes:
    """A setup.py or a setup.cfg."""
    content = _content(path)
    return version_spans.replaced(content, version_files.stated_in(path.name, content), "")


def pyproject(path: Path, siblings: Collection[str]) -> dict[str, Any]:
    return document(read_toml(path), siblings)


def document(parsed: dict[str, Any], siblings: Collection[str]) -> dict[str, Any]:
    """A pyproject.toml less `[tool.noxship]` as well: each step answers for its own table."""

    def unpinned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: unpinned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [unpinned(item) for item in value]
        if isinstance(value, str) and package_name(value) in siblings:
            return re.sub(r"^([^;<>=!~]*)[<>=!~][^;]*", r"\1", value)
        return value

    result: dict[str, Any] = unpinned(parsed)
    result.get("project", {}).pop("version", None)
    result.get("tool", {}).get("poetry", {}).pop("version", None)
    result.get("tool", {}).pop("noxship", None)
    return result


def wording(path: Path) -> bytes:
    """For those who read a pyproject.toml as text: its layout, its comments and every table."""
    parts = re.split(rb"(?m)^(?=\[)", path.read_bytes())
    version = re.compile(rb"""(version\s*=\s*["']|[=~<>]=?\s*)\d[\w.!+*]*""")
    return b"".join(p if b"tool.noxship" in p.partition(b"]")[0] else version.sub(rb"\1", p) for p in parts)


def _content(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")
