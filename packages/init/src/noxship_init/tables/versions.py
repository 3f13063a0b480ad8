"""The files that hold the repository's version, and the form of its tags."""

import re
from collections import Counter

from noxship_core import version_files
from noxship_core.versions import Line
from noxship_core.workspace import setting
from noxship_init.builds.recipe import version_in
from noxship_init.notes import Place, Topic
from noxship_init.repository import Repository

_NAMES = "|".join(map(re.escape, version_files.MODULES + version_files.BUILD_FILES))
_HOLDERS = re.compile(rf"((src/)?\w+/(?!setup))?({_NAMES})")
"""The names, within a member, of the files that may hold a version."""


def find(repository: Repository) -> tuple[str | None, dict[str, object]]:
    """The current version, and `[tool.noxship.version]`."""
    members = repository.project.members.values()
    holders = {}
    for file in repository.files:
        inner = [file.removeprefix(member.file("")) for member in members if file.startswith(member.file(""))]
        if any(map(_HOLDERS.fullmatch, inner or [file])):
            content = (repository.root / file).read_bytes()
            for written in version_files.stated_in(file, content)[:1]:
                holders[Place(file, written.line)] = written.text
    stated = (setting(member.pyproject, "project.version") for member in members)
    current = next(filter(None, [*stated, *holders.values()]), None)
    if current is None:
        repository.note(Topic.GUESSED, Place("pyproject.toml"), "no version found: see `version.files`")
    for place, version in holders.items():
        if version != current:
            repository.note(Topic.DISAGREES, place, f"holds {version}, not {current}: a release skips it")
    files = [place.file for place, version in holders.items() if version == current]
    table: dict[str, object] = {"files": files} if files else {}
    if (tag := _tag(repository)) != Line().tag:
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
    return Counter(forms[:5] or [Line().tag]).most_common(1)[0][0]
