"""All that `init` would add to a repository, as data that can be shown or carried out."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from noxship_core import Project
from noxship_core.files import write_atomic
from noxship_core.kinds import StepKind
from noxship_engine.plan import Plan
from noxship_init import builds, configuration, environments, noxfile, pins, requirements, versions
from noxship_init.configuration import Configuration
from noxship_init.notes import Note, Place, Topic
from noxship_init.recipe import Recipe
from noxship_init.repository import Repository
from noxship_init.series import Survey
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
        return cls(path, before, before + text.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode())

    def diff(self) -> str:
        before, after = (
            data.decode("utf-8-sig", "replace").splitlines() for data in (self.before, self.after)
        )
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
    repository, notes = Repository(root, kinds), list[Note]()
    config = Configuration(repository, notes)
    recipes = builds.choose(repository, named, notes)
    _configure(config, repository, recipes, notes)
    notes += (note for recipe in recipes for note in recipe.notes)
    text, config.project.prefix = noxfile.addition(repository, sessions(config.plan), notes)
    texts = {configuration.FILE: config.added, noxfile.FILE: text}
    additions = [Addition.of(root / file, text) for file, text in texts.items() if text]
    read, kept = [recipe.file for recipe in recipes], list(repository.project.config)
    return Proposal(additions, notes, read, kept, config.plan, config.project)


def _configure(
    config: Configuration, repository: Repository, recipes: list[Recipe], notes: list[Note]
) -> None:
    """A key that the repository has is the maintainer's, and so are the keys that would depend on it."""

    def free(*keys: str) -> bool:
        return repository.project.config.keys().isdisjoint(keys)

    survey = Survey(repository, recipes, notes)
    upstreams = survey.upstreams()
    survey.note_unused(upstreams)
    notes += pins.disagreeing(upstreams)
    notes += requirements.floating(recipes)
    notes += requirements.disagreeing(recipes, [upstream.name for upstream in upstreams])

    version, table = versions.find(repository, notes)
    if free("version"):
        config.add("version", table)
    if free("upstream"):
        for upstream in upstreams:
            config.add_named("upstream", upstream.name, upstream.table())
    upstreams = [upstream for upstream in upstreams if f"patches-{upstream.name}" in config.plan.by_name]
    if free("upstream", "freeze"):
        config.add("freeze", pins.freeze(repository, upstreams, version, notes))

    name, table = environments.find(repository, recipes, upstreams, notes)
    if free("env"):
        config.add_named("env", name, table)
        if f"env-{name}" in config.plan.by_name and "members" in table and not repository.uses_uv:
            _move_members(config, name, notes)
    if free("upstream", "pin"):
        for pin in pins.repeated(repository, recipes, upstreams, notes):
            config.add_entry("pin", pin)


def _move_members(config: Configuration, env: str, notes: list[Note]) -> None:
    """Only the build's environment can hold what the members require. `default` is left with lint."""
    config.add_named("env", "default", {"members": []})
    for suite in suites.of(config.project) if "test" not in config.project.config else ():
        config.add_named("test", suite.name, {"paths": list(suite.paths), "env": env})
        text = "one suite, which sees no GPU: narrow its `paths` to the tests that need none"
        notes.append(Note(Topic.GUESSED, Place(suite.paths[0]), text))
    if "release" not in config.project.config:
        config.add("release", {"no-deps": True})
