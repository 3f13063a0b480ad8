"""The checkout that `init` reads."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from noxship_core import Project, UserError
from noxship_core.config import read_toml
from noxship_core.git import Git
from noxship_core.kinds import StepKind
from noxship_core.snapshot import LITTER
from noxship_core.workspace import setting
from noxship_init.notes import Place
from noxship_init.recipe import Clone, Ref


class Repository:
    def __init__(self, root: Path, kinds: tuple[StepKind, ...] = ()) -> None:
        self.root, self._kinds = root, kinds
        if not root.is_dir() or Git(root).ask("rev-parse", "--is-inside-work-tree") != "true":
            raise UserError(
                root, "is not in a git repository", "Run this in the project's root, or run `git init`."
            )
        path = root / "pyproject.toml"
        document = read_toml(path) if path.is_file() else {}
        config = setting(document, "tool.noxship")
        self.configured = config is not None
        self.project = self.project_of(document | {"tool": {"noxship": {}} | document.get("tool", {})})

    def project_of(self, pyproject: dict[str, Any]) -> Project:
        project = Project(self.root, pyproject=pyproject)
        project.kinds = self._kinds
        return project

    @cached_property
    def files(self) -> list[str]:
        """The files that git does not ignore, shallow ones first. Links may lead anywhere: they stay out."""
        kinds = ("--cached", "--others", "--exclude-standard", *(f"--exclude={name}" for name in LITTER))
        listed = set(self.project.git.paths("ls-files", "-z", *kinds))
        plain = (path for path in listed if (file := self.root / path).is_file() and not file.is_symlink())
        return sorted(plain, key=lambda path: (path.count("/"), path))

    @cached_property
    def name(self) -> str:
        return next((name for name, member in self.project.members.items() if member.path == "."), "")

    @property
    def uses_uv(self) -> bool:
        """Whether pyproject.toml, or uv.lock, already says what the `default` environment holds."""
        return "uv.lock" in self.files or bool(setting(self.project.pyproject, "tool.uv.workspace"))

    @cached_property
    def submodules(self) -> list[Clone]:
        git, clones = self.project.git, []
        listing = git.ask("config", "--file=.gitmodules", "--get-regexp", r"\.path$") or ""
        for key, path in re.findall(r"(?m)^(.*?)\.path (.*)", listing):
            url = git.ask("config", "--file=.gitmodules", f"{key}.url")
            if url and (commit := git.ask("rev-parse", f":./{path}")):
                clones.append(Clone(url, path, Ref(commit, Place(".gitmodules"))))
        return clones

    def text(self, file: str) -> str:
        """A script may hold any bytes in its comments, and a patch anywhere."""
        return (self.root / file).read_text(encoding="utf-8-sig", errors="replace")
