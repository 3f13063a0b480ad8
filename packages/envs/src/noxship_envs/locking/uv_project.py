"""A pyproject.toml for one resolution: uv takes a package's index or metadata in no other form."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

import tomlkit
from packaging.requirements import Requirement

from noxship_core.config import read_toml
from noxship_core.workspace import setting
from noxship_envs.declaration import Declaration
from noxship_envs.spec.python import WORKSPACE_SETTINGS, address

_INDEX_SETTINGS = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("keyring-provider", "allow-insecure-host", "native-tls", "system-certs", "offline"),
)


def pyproject(declaration: Declaration, indexes: Mapping[str, str], bare: Iterable[str]) -> str:
    """`indexes` has URLs by package. The requirements in `bare` are taken to have none of their own."""
    root, settings = declaration.project.root, _user_settings(declaration)
    names = {url: f"declared-{number}" for number, url in enumerate(dict.fromkeys(indexes.values()))}
    declared = [{"name": name, "url": url, "explicit": True} for url, name in names.items()]
    every_index = settings.get("index", []) + declared
    settings |= {
        "index": [index | {"url": address(root, index["url"])} for index in every_index],
        "find-links": [address(root, each) for each in settings.get("find-links", [])],
        "sources": {package: {"index": names[url]} for package, url in indexes.items()},
        "dependency-metadata": [*settings.get("dependency-metadata", []), *map(_no_requirements, bare)],
        "workspace": {},
    }
    project = {"name": "declaration", "version": "0", "dependencies": list(indexes)}
    stated = {key: value for key, value in settings.items() if value != []}
    return tomlkit.dumps({"project": project, "tool": {"uv": stated}})


def _user_settings(declaration: Declaration) -> dict[str, Any]:
    """Those of the repository, which uv does not read when it is given another project."""
    project = declaration.project
    own = setting(project.pyproject, "tool.uv") or {}
    if (file := project.root / "uv.toml").is_file():
        own = own | read_toml(file)
    keys = _INDEX_SETTINGS + (WORKSPACE_SETTINGS if declaration.uses_workspace else ())
    return {key: own[key] for key in keys if key in own}


def _no_requirements(entry: str) -> dict[str, str]:
    """Metadata that spares uv a build. A URL's must have a version, and a wheel's the true one."""
    requirement = Requirement(entry)
    if not requirement.url:
        return {"name": requirement.name}
    wheel = re.search(r"/[^/-]+-([^/-]+)-[^/]+\.whl", unquote(requirement.url))
    return {"name": requirement.name, "version": wheel[1] if wheel else "0"}
