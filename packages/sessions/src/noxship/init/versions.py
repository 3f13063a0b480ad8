"""The files that hold the repository's version, and the form of its tags."""

import re
from collections import Counter

from noxship.init.notes import Note, Place, Topic
from noxship.init.recipe import version_in
from noxship.init.repository import Repository
from noxship_core.versions import VersionConfig
from noxship_core.workspace import setting

_VERSION = r"""v?(\d[\w.+!-]*)"""
_ASSIGNED = rf"""\s*=\s*["']{_VERSION}["']"""
_HOLDERS = {
    r"setup\.py": rf"\b(?i:_*version_*){_ASSIGNED}",
    r"setup\.cfg": rf"(?m)^version *= *{_VERSION}",
    r"(src/)?\w+/(__init__|__about__|_*version_*)\.py": rf"(?m)^__version__(?: *: *\w+)?{_ASSIGNED}",
    r"((src/)?\w+/)?(VERSION|VERSION\.txt|version\.txt)": rf"\A\s*{_VERSION}\s*\Z",
}
"""For each name that a file may have within a member, where the version is in it."""


def find(repository: Repository, notes: list[Note]) -> tuple[str | None, dict[str, object]]:
    """The current version, and `[tool.noxship.version]`."""
    members = repository.project.members.values()
    holders = {}
    for file in repository.files:
        inner = [file.removeprefix(member.file("")) for member in members if file.startswith(member.file(""))]
        for name, pattern in _HOLDERS.items():
            if any(re.fullmatch(name, path) for path in inner or [file]):
                text = repository.text(file)
                if found := re.search(pattern, text):
                    holders[Place(file, text.count("\n", 0, found.start(1)) + 1)] = found[1]
    stated = (setting(member.pyproject, "project.version") for member in members)
    current = next(filter(None, [*stated, *holders.values()]), None)
    if current is None:
        notes.append(
            Note(
                Topic.GUESSED, Place("pyproject.toml"), "no file with a version: list one in `version.files`"
            )
        )
    for place, version in holders.items():
        if version != current:
            notes.append(
                Note(Topic.DISAGREES, place, f"holds {version}, not {current}: a release leaves it alone")
            )
    files = [place.file for place, version in holders.items() if version == current]
    table: dict[str, object] = {"files": files} if files else {}
    if (tag := _tag(repository)) != VersionConfig().tag:
        table["tag"] = tag
    return current, table


def _tag(repository: Repository) -> str:
    """The form that most of the last five release tags have."""
    tags = (repository.project.git.ask("tag", "--merged=HEAD", "--sort=-creatordate") or "").splitlines()
    forms = [
        tag.removesuffix(version) + "{version}"
        for tag in tags
        if (version := version_in(tag)) and tag.endswith(version)
    ]
    return Counter(forms[:5] or [VersionConfig().tag]).most_common(1)[0][0]
