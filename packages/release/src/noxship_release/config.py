"""`[tool.noxship.release]`"""

from noxship_core import Project, UserError
from noxship_core.config import Table
from noxship_core.errors import suggest
from noxship_core.workspace import Member, package_name


class ReleaseConfig(Table):
    remote: str | None = None
    """Where preflight looks and `--push` pushes. By default the branch's remote, or `origin`."""
    message: str = "Release {version}"
    """The release commit's message."""
    changelog: str | None = None
    """A Markdown file to which the release commit adds the changes."""
    notes: str = ".nox/noxship/notes/{version}.md"
    """Where the tag's message is written as Markdown."""
    packages: tuple[str, ...] | None = None
    """The members to build. By default, each one that is a package."""
    sdist: bool = True
    no_deps: bool = False
    """Whether the wheels are installed without their dependencies."""
    imports: tuple[str, ...] | None = None
    """The modules to import from the installed wheels. By default, their top-level ones."""
    python: str | None = None
    """The interpreter that builds and imports, as uv's `--python` takes it."""

    def __post_init__(self) -> None:
        if not self.message.strip():
            raise ValueError("`message` is empty")

    @staticmethod
    def of(project: Project) -> "ReleaseConfig":
        return project.table("release", ReleaseConfig)


def to_build(project: Project) -> list[Member]:
    if (listed := ReleaseConfig.of(project).packages) is None:
        return [member for member in project.members.values() if project.is_package(member)]
    names = dict.fromkeys(map(package_name, listed))
    for name in sorted(names - project.members.keys()):
        fix = suggest(name, list(project.members))
        raise UserError(project.place("release.packages"), f"there is no member `{name}`", fix)
    return [project.members[name] for name in names]
