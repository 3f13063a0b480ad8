"""A release as data, worked out before anything slow runs: its version, its tag and its tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from noxship_core import Finding, Project, UserError, version_files
from noxship_core.git import Blob
from noxship_core.templates import Placeholders, fill
from noxship_release import bump, notes
from noxship_release.config import ReleaseConfig
from noxship_release.git.checkout import Checkout
from noxship_release.git.commits import ReleaseCommit
from noxship_release.git.trees import Changes, Tree
from noxship_release.numbering import next_version, parse


class Draft:
    """What cannot be worked out is left out and added to `problems`, so that a rehearsal can go on."""

    def __init__(self, project: Project, word: str, placeholders: Placeholders = dict) -> None:
        self.project, self.config, self.checkout = project, ReleaseConfig.of(project), Checkout(project)
        self.problems: list[Finding] = []
        self.uncommitted = self.checkout.uncommitted()
        self.base = self.checkout.with_changes(self.uncommitted)
        """The tree that the steps check."""

        self.written: list[tuple[str, Version]] = []
        with self._noting("version"):
            self.written = bump.written_versions(project, self.base)
            if not self.written and not any(map(version_files.from_tags, project.members.values())):
                fix = "Set `project.version`, or list its file in `files` of [tool.noxship.version]."
                raise UserError("pyproject.toml", "the project's version is not found", fix)
        self.last_tag = project.version.last_tag(project.git)
        self.released = parse(project.version.version_of(self.last_tag or ""))
        self.previous = max((v for _, v in self.written), default=self.released or Version("0.0.0"))
        self.version = next_version(self.previous, word)

        head = ReleaseCommit.at(project.git, self.checkout.head)
        self.untagged = head if head and head.answers(word) and not self.is_tagged(head) else None
        """HEAD, if it is the very release commit that is asked for and lacks only its tag."""
        if self.untagged:
            self.previous, self.version = self.untagged.previous, self.untagged.version
        self.tag = project.version.tag_of(self.version)
        self.message = _filled(project, "message", self.config.message, self.version)
        self.changes = notes.changes(project, self.checkout.head, final=not self.version.is_prerelease)

        self.versioned: Changes = {}
        """The files whose versions change."""
        self.added: dict[str, Blob | None] = {}
        """The frozen folder and the changelog."""
        if not self.untagged:
            self._bump(placeholders)
        self.tree: Tree = self.base.changed({**self.added, **self.versioned})

    def commit_of(self, tag: str) -> str | None:
        return self.project.git.ask("rev-parse", "--verify", f"refs/tags/{tag}^{{}}")

    def is_tagged(self, commit: ReleaseCommit) -> bool:
        return self.commit_of(self.project.version.tag_of(commit.version)) == commit.id

    def _bump(self, placeholders: Placeholders) -> None:
        project = self.project
        with self._noting("version"):
            self.versioned = bump.version_changes(project, self.base, self.previous, self.version)
        if project.freeze:
            with self._noting("freeze"):
                values = {**placeholders(), "version": self.version}
                self.added |= bump.frozen_changes(project, self.base, values)
        if self.config.changelog:
            path = project.inside(self.config.changelog, "release.changelog")
            if self.base.below(path) or path == "." or (project.root / path).is_symlink():
                raise UserError(project.place("release.changelog"), f"{path} is no plain file", "Name one.")
            before = self.base.read(path) if path in self.base.entries else b""
            title = f"{self.version} ({datetime.now(UTC):%Y-%m-%d})"
            self.added[path] = self.base.entry_for(path, notes.changelog(before, title, self.changes))

    @contextmanager
    def _noting(self, id: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if (problem := Finding.of(id, error)) not in self.problems:
                self.problems.append(problem)


def notes_file(project: Project, version: Version) -> Path:
    return (project.root / _filled(project, "notes", ReleaseConfig.of(project).notes, version)).resolve()


def _filled(project: Project, key: str, template: str, version: Version) -> str:
    values = {"version": version, "tag": project.version.tag_of(version)}
    return fill(template, values, project.place(f"release.{key}"))
