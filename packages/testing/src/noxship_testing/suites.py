"""Which suites a project has, and which files each one depends on."""

import os
from collections.abc import Callable, Iterator

from msgspec import Struct

from noxship_core import Finding, Project, Result, Run, Step, UserError
from noxship_core.steps import pytest_settings
from noxship_core.workspace import Member, reachable, setting
from noxship_testing.config import SuiteConfig


class Suite(Struct, frozen=True):
    name: str
    config: SuiteConfig
    paths: tuple[str, ...]
    ignored: tuple[str, ...]
    """What lies within `paths` and belongs to another suite, or to probes."""
    owners: tuple[str, ...]
    """The members that hold `paths`."""
    members: tuple[str, ...]
    """Those, and the siblings that they depend on, however indirectly."""

    def step(self, project: Project, action: Callable[[Run], Result]) -> Step:
        config = self.config
        folders = [project.members[name].path for name in self.members]
        extra = [project.inside(path, f"test.{self.name}.inputs") for path in config.inputs or ()]
        if config.inputs is None and any(_owner(project, path) is None for path in self.paths):
            folders, extra = [], ["."]
        return Step(
            name=f"test-{self.name}",
            description=f"Run pytest on {' '.join(self.paths)}",
            action=action,
            needs=(f"env-{config.env}",),
            inputs=tuple(dict.fromkeys([*self.paths, *folders, *extra, *pytest_settings(self.paths)])),
            without=_unrelated(project, self.members, [*self.paths, *extra]) if "." in folders else (),
            settings=(config, self.ignored),
            machine=lambda: {f"${name}": os.environ.get(name) for name in config.reads_variables},
            release=config.release,
        )


def of(project: Project) -> list[Suite]:
    """A suite for each member with tests, then the configured ones, which take their paths from those."""
    configs = project.tables("test", SuiteConfig)
    found = dict(_discover(project))
    listed = {
        name: tuple(project.inside(path, f"test.{name}.paths") for path in config.paths)
        or found.get(name, ())
        for name, config in configs.items()
    }
    for name in (name for name, paths in listed.items() if not paths):
        raise UserError(project.place(f"test.{name}"), "has no `paths`", "List its test files or folders.")

    probes = [os.path.normpath(path) for path in _probe_paths(project)]
    claimed = [*probes, *(path for name, paths in listed.items() for path in paths)]
    for name, paths in found.items():
        if name not in listed and (left := tuple(p for p in paths if not any(within(p, c) for c in claimed))):
            listed[name] = left

    graph, suites = project.graph, []
    for name, paths in sorted(listed.items()):
        ignored = tuple(c for c in claimed if c not in paths and any(within(c, path) for path in paths))
        owners = sorted({owner.name for path in paths if (owner := _owner(project, path))})
        members = tuple(sorted(reachable(graph, owners)))
        suites.append(Suite(name, configs.get(name, SuiteConfig()), paths, ignored, tuple(owners), members))
    return suites


def within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def _discover(project: Project) -> Iterator[tuple[str, tuple[str, ...]]]:
    members = list(project.members.values())
    if not any(member.path == "." for member in members):
        members.append(Member("root", ".", project.pyproject))
    elsewhere = [member.path for member in members if member.path != "."]
    for member in members:
        pytest = setting(member.pyproject, "tool.pytest") or {}
        declared = pytest.get("ini_options", pytest).get("testpaths") or ("tests", "test")
        paths = (
            os.path.normpath(member.file(p))
            for p in (declared.split() if isinstance(declared, str) else declared)
        )
        own = (
            p for p in paths if member.path != "." or not any(within(p, m) or within(m, p) for m in elsewhere)
        )
        if tested := tuple(path for path in own if _holds_tests(project, path)):
            yield member.name, tested


def _holds_tests(project: Project, path: str) -> bool:
    names = (name for _, _, names in os.walk(project.root / path) for name in names)
    return any(name.endswith(".py") and "test" in name and name != "conftest.py" for name in names)


def _owner(project: Project, path: str) -> Member | None:
    """The innermost member that holds `path`. A root that only gathers the workspace holds nothing."""
    holders = (member for member in project.members.values() if within(path, member.path))
    owner = max(holders, key=lambda member: len(member.path.strip(".")), default=None)
    if owner and owner.path == "." and setting(owner.pyproject, "tool.uv.package") is False:
        return None
    return owner


def _unrelated(project: Project, members: tuple[str, ...], wanted: list[str]) -> tuple[str, ...]:
    """The folders of the other members, which lie within the root's but are no part of it."""
    wanted = [*wanted, *(project.members[name].path for name in members if project.members[name].path != ".")]
    folders = (member.path for name, member in project.members.items() if name not in members)
    prefixes = [path.partition("*")[0].rstrip("/") or "." for path in wanted]
    return tuple(f for f in folders if not any(within(path, f) or within(f, path) for path in prefixes))


def _probe_paths(project: Project) -> list[str]:
    """Probes need their own environment and tree. Their table is checked by the step that owns it."""
    upstreams = project.config.get("upstream")
    lists = (
        setting(table, "probes.paths")
        for table in (upstreams.values() if isinstance(upstreams, dict) else ())
    )
    return [str(path) for paths in lists if isinstance(paths, list) for path in paths]


def _no_suite(run: Run) -> Result:
    mend = "Add a tests/ folder or a [tool.noxship.test.NAME] table, or release with --skip test=REASON."
    return Result("no suite", [Finding("no-suite", "pyproject.toml", "the project has no tests", mend)])


NO_SUITE = Step(name="test", description="Look for tests", action=_no_suite)
"""Stands in for the suites of a project with none, so that a release does not pass over that in silence."""
