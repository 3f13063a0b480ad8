"""Files as a fingerprint sees them: without the repository's own version, so that a bump reruns nothing."""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from noxship_core import version_files
from noxship_core.config import read_toml
from noxship_core.project import Project
from noxship_core.workspace import package_name


def readers(project: Project) -> dict[str, Callable[[Path], object]]:
    """For each file that a bump rewrites, the function that reads what a bump leaves alone."""
    return {
        **dict.fromkeys(project.version_files, version_file),
        **dict.fromkeys(project.pyprojects, partial(pyproject, siblings=project.members)),
        "uv.lock": partial(uv_lock, members=project.members),
    }


def version_file(path: Path) -> bytes:
    return version_files.replaced(path.name, _content(path), "")


def uv_lock(path: Path, members: Collection[str]) -> bytes:
    return version_files.replaced_in_uv_lock(_content(path), members, "")


def pyproject(path: Path, siblings: Collection[str]) -> dict[str, Any]:
    """The document less `[tool.noxship]` as well: each step answers for its own table."""

    def unpinned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: unpinned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [unpinned(item) for item in value]
        if isinstance(value, str) and package_name(value) in siblings:
            return re.sub(r"^([^;<>=!~]*)[<>=!~][^;]*", r"\1", value)
        return value

    document: dict[str, Any] = unpinned(read_toml(path))
    document.get("project", {}).pop("version", None)
    document.get("tool", {}).pop("noxship", None)
    return document


def wording(path: Path) -> bytes:
    """For those who read a pyproject.toml as text: its layout, its comments and every table."""
    parts = re.split(rb"(?m)^(?=\[)", path.read_bytes())
    version = re.compile(rb"""(version\s*=\s*["']|[=~<>]=?\s*)\d[\w.!+*]*""")
    return b"".join(p if b"tool.noxship" in p.partition(b"]")[0] else version.sub(rb"\1", p) for p in parts)


def _content(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")
