"""Which members of the workspace a release builds."""

from noxship_core import Project, UserError
from noxship_core.errors import suggest
from noxship_core.workspace import Member, package_name
from noxship_release.config import ReleaseConfig


def to_build(project: Project) -> list[Member]:
    listed = ReleaseConfig.of(project).packages
    if listed is None:
        return [member for member in project.members.values() if project.is_package(member)]
    names = list(dict.fromkeys(map(package_name, listed)))
    for name in (name for name in names if name not in project.members):
        mend = suggest(name, list(project.members))
        raise UserError(project.place("release.packages"), f"there is no member `{name}`", mend)
    return [project.members[name] for name in names]
