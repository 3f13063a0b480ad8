"""Which members of the workspace a release builds."""

from noxship_core import Project, UserError
from noxship_core.errors import suggest
from noxship_core.workspace import Member, dependency_graph, package_name, setting
from noxship_release.config import ReleaseConfig


def to_build(project: Project) -> list[Member]:
    listed = ReleaseConfig.of(project).packages
    if listed is None:
        return [member for member in project.members.values() if is_package(project, member)]
    names = list(dict.fromkeys(map(package_name, listed)))
    for name in (name for name in names if name not in project.members):
        mend = suggest(name, list(project.members))
        raise UserError(project.place("release.packages"), f"there is no member `{name}`", mend)
    return [project.members[name] for name in names]


def is_package(project: Project, member: Member) -> bool:
    """As uv sees it, and also what has only a setup.py."""
    if (declared := setting(member.pyproject, "tool.uv.package")) is not None:
        return bool(declared)
    return (
        "build-system" in member.pyproject
        or (project.root / member.file("setup.py")).is_file()
        or any(member.name in siblings for siblings in dependency_graph(project.members).values())
    )
