"""What several steps must agree on about releases: which packages share a version, and their tags."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct, field

from noxship_core.config import Table
from noxship_core.errors import UserError, suggest
from noxship_core.workspace import Member, package_name

RELEASE_TRAILER = "Noxship-Release"
"""The trailer that marks a release commit. Its value is the version, after its line's name if it has one."""

_PLACE = "pyproject.toml: tool.noxship.version"
_OWN_TAG = "{name}-v{version}"


class LineConfig(Table):
    """`[tool.noxship.version.line.NAME]`"""

    packages: tuple[str, ...]
    tag: str | None = None
    files: tuple[str, ...] = ()
    changelog: str | None = None

    def __post_init__(self) -> None:
        _check_tag(self.tag)
        if not self.packages:
            raise ValueError("`packages` is empty")


class VersionConfig(Table):
    """`[tool.noxship.version]`"""

    files: tuple[str, ...] = ()
    tag: str | None = None
    independent: bool = False
    line: dict[str, object] = {}

    def __post_init__(self) -> None:
        _check_tag(self.tag)


class FreezeConfig(Table):
    """`[[tool.noxship.freeze]]`"""

    source: str = field(name="from")
    to: str


class Line(Struct, frozen=True):
    """Members that share a version and a tag. Unless the configuration parts them, that is all of them."""

    name: str = ""
    """Empty for the members that are in no named line and not independent."""
    members: tuple[str, ...] = ()
    tag: str = "v{version}"
    files: tuple[str, ...] = ()
    """More files that hold its version."""
    changelog: str | None = None

    def label(self, version: object) -> str:
        return f"{self.name} {version}".strip()

    def tag_of(self, version: object) -> str:
        return self.tag.replace("{version}", str(version))

    def version_of(self, tag: str) -> str | None:
        before, after = self.tag.split("{version}")
        text = tag[len(before) : len(tag) - len(after)]
        return text if self.tag_of(text) == tag and re.fullmatch(r"\d[\w.+!-]*", text) else None


def lines(
    config: VersionConfig,
    named: Mapping[str, LineConfig],
    members: Mapping[str, Member],
    packages: Collection[str],
) -> list[Line]:
    """`packages` are the members that can be built. The others get no line of their own."""
    found = list(_named_lines(named, members))
    rest = [name for name in members if not any(name in line.members for line in found)]
    if config.independent:
        for name in (name for name in rest if name in packages):
            if name in named:
                raise UserError(f"{_PLACE}.line.{name}", "has the name of a package outside it", "Rename it.")
            found.append(Line(name, (name,), (config.tag or _OWN_TAG).replace("{name}", name)))
    elif "{name}" in (config.tag or ""):
        raise UserError(
            f"{_PLACE}.tag", "holds {name}, but the packages share a tag", "Set `independent = true`."
        )
    if not found or (not config.independent and any(name in packages for name in rest)):
        found.append(Line("", tuple(rest), config.tag or Line().tag))

    tags: dict[str, Line] = {}
    for line in found:
        if (other := tags.setdefault(line.tag, line)) is not line:
            cause = f"{other.name} and {line.name or ', '.join(line.members)} would share the tag {line.tag}"
            raise UserError(_PLACE, cause, "Give each a `tag` of its own, or set `independent = true`.")
    return _with_files(found, config.files, members)


def owner(path: str, members: Mapping[str, Member]) -> str | None:
    """The innermost member whose folder holds the path."""
    around = [m for m in members.values() if m.path == "." or f"{path}/".startswith(f"{m.path}/")]
    return max(around, key=lambda member: len(member.file(""))).name if around else None


def _named_lines(named: Mapping[str, LineConfig], members: Mapping[str, Member]) -> Iterator[Line]:
    taken: dict[str, str] = {}
    for name, config in named.items():
        place = f"{_PLACE}.line.{name}.packages"
        for pattern in config.packages:
            plain = "*".join(package_name(f"x{part}x")[1:-1] for part in pattern.split("*"))
            if not (matched := [member for member in members if fnmatchcase(member, plain)]):
                raise UserError(place, f"there is no member `{pattern}`", suggest(pattern, list(members)))
            for member in matched:
                if taken.setdefault(member, name) != name:
                    raise UserError(place, f"{member} is in the line {taken[member]} too", "Keep it in one.")
        own = tuple(member for member in members if taken.get(member) == name)
        yield Line(
            name, own, (config.tag or _OWN_TAG).replace("{name}", name), config.files, config.changelog
        )


def _with_files(found: list[Line], files: Collection[str], members: Mapping[str, Member]) -> list[Line]:
    """Each of `version.files` goes to the line of the member that holds it."""
    more: dict[str, list[str]] = {line.name: [] for line in found}
    for path in files:
        member = owner(path.removeprefix("./"), members)
        name = next((line.name for line in found if member in line.members or len(found) == 1), "")
        if name not in more:
            fix = "List it in `files` of a [tool.noxship.version.line.NAME]."
            raise UserError(f"{_PLACE}.files", f"{path} is in no package, so its version is unknown", fix)
        more[name].append(path)
    return [Line(n.name, n.members, n.tag, (*n.files, *more[n.name]), n.changelog) for n in found]


def _check_tag(tag: str | None) -> None:
    if tag is not None and tag.count("{version}") != 1:
        raise ValueError("`tag` must hold {version} once")
