"""All that `init` would add to a repository, as data that can be shown or carried out."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from noxship_core import Project
from noxship_core.files import encode_like, write_atomic
from noxship_core.kinds import StepKind
from noxship_engine.plan import Plan
from noxship_init import noxfile, pyproject
from noxship_init.builds import discovery, requirements
from noxship_init.builds.recipe import Recipe
from noxship_init.notes import Note, Place, Topic
from noxship_init.pyproject import Configuration
from noxship_init.repository import Repository
from noxship_init.tables import environments, pins, versions
from noxship_init.tables.upstreams import UpstreamFinder
from noxship_testing import suites


class Addition(NamedTuple):
    """Text for the end of a file."""

    path: Path
    before: bytes
    after: bytes

    @classmethod
    def of(cls, path: Path, text: str) -> "Addition":
        before = path.read_bytes() if path.exists() else b""
        text = "\n" * (not before.endswith(b"\n")) + text if before else text.lstrip("\n")
        return cls(path, before, before + encode_like(text, before))

    def diff(self) -> str:
        before, after = (data.decode("utf-8-sig", "replace").splitlines() for data in self[1:])
        old = f"a/{self.path.name}" if self.path.exists() else "/dev/null"
        return "\n".join(difflib.unified_diff(before, after, old, f"b/{self.path.name}", lineterm=""))

    def write(self) -> None:
        write_atomic(self.path.resolve(), self.after)


class Proposal(NamedTuple):
    additions: list[Addition]
    notes: list[Note]
    builds: list[str]
    kept: list[str]
    """The keys of `[tool.noxship]` that were there already."""
    plan: Plan
    project: Project


def propose(
    root: Path, named: Sequence[str], kinds: tuple[StepKind, ...], sessions: Callable[[Plan], list[str]]
) -> Proposal:
    """`named` are the builds to translate, if the choice is not left to `init`."""
    repository = Repository(root, kinds)
    config = Configuration(repository)
    recipes = discovery.choose(repository, named)
    _add_tables(config, repository, recipes)
    text, config.project.prefix = noxfile.addition(repository, sessions(config.plan))
    notes = [*repository.notes, *(note for recipe in recipes for note in recipe.notes)]
    texts = {pyproject.FILE: config.added, noxfile.FILE: text}
    additions = [Addition.of(root / file, text) for file, text in texts.items() if text]
    read, kept = [recipe.file for recipe in recipes], list(repository.project.config)
    return Proposal(additions, notes, read, kept, config.plan, config.project)


def _add_tables(config: Configuration, repository: Repository, recipes: list[Recipe]) -> None:
    """A key that the repository has is the maintainer's, and so are the keys that would depend on it."""

    def free(*keys: str) -> bool:
        return repository.project.config.keys().isdisjoint(keys)

    finder = UpstreamFinder(repository, recipes)
    upstreams = finder.upstreams()
    finder.note_unused(upstreams)
    repository.notes += pins.disagreeing(upstreams)
    repository.notes += requirements.floating(recipes)
    repository.notes += requirements.disagreeing(recipes, [upstream.name for upstream in upstreams])

    version, table = versions.find(repository)
    if free("version"):
        config.add(table, "version")
    if free("upstream"):
        for upstream in upstreams:
            config.add(upstream.table(), "upstream", upstream.name)
    upstreams = [upstream for upstream in upstreams if f"patches-{upstream.name}" in config.plan.by_name]
    if free("upstream", "freeze"):
        config.add(pins.freeze(repository, upstreams, version), "freeze")

    name, table = environments.find(repository, recipes, upstreams)
    if free("env"):
        config.add(table, "env", name)
        if f"env-{name}" in config.plan.by_name and "members" in table and not repository.uses_uv:
            _move_members(config, repository, name)
    if free("upstream", "pin"):
        for pin in pins.repeated(repository, recipes, upstreams):
            config.add(pin, "pin", repeated=True)


def _move_members(config: Configuration, repository: Repository, env: str) -> None:
    """Only the build's environment can hold what the members require. `default` is left with lint."""
    config.add({"members": []}, "env", "default")
    for suite in suites.of(config.project) if "test" not in config.project.config else ():
        config.add({"paths": list(suite.paths), "env": env}, "test", suite.name)
        text = "one suite, which sees no GPU: narrow its `paths` to the tests that need none"
        repository.note(Topic.GUESSED, Place(suite.paths[0]), text)
    if "release" not in config.project.config:
        config.add({"no-deps": True}, "release")
