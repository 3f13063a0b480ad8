"""A checkout, with its configuration and its workspace."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from noxship_core import versions, workspace
from noxship_core.config import decode
from noxship_core.errors import UserError
from noxship_core.findings import Waiver
from noxship_core.git import Git
from noxship_core.readers import Commit, Disk, Reader
from noxship_core.versions import FreezeConfig, Line, LineConfig, VersionConfig
from noxship_core.workspace import Member, setting

if TYPE_CHECKING:
    from noxship_core.kinds import StepKind
    from noxship_core.receipts import Receipt
    from noxship_core.releases import Releases

T = TypeVar("T")


class Project:
    """Reads each thing once: make a new one to see the changes on disk."""

    def __init__(self, root: Path, prefix: str = "", pyproject: dict[str, Any] | None = None) -> None:
        """`pyproject` stands in for the file, to try a configuration before it is written."""
        self.root = root.resolve()
        self.prefix = prefix
        self.git = Git(self.root)
        self._read(Disk(self.root), pyproject)
        self.locks = self.root / "locks"
        self.provide: Callable[[Collection[str]], Mapping[str, Receipt]] = lambda steps: {}
        """Brings steps up to date, for their outputs. The sessions set this."""

    def at(self, commit: str | Commit) -> "Project":
        """As a commit has it. Its configuration, its members and `reader` are the commit's."""
        past = copy(self)
        for name, value in vars(Project).items():
            if isinstance(value, cached_property) and name != "kinds":
                vars(past).pop(name, None)
        past._read(Commit(self.git, commit) if isinstance(commit, str) else commit)
        return past

    def _read(self, reader: Reader, pyproject: dict[str, Any] | None = None) -> None:
        self.reader, path = reader, self.root / "pyproject.toml"
        self.pyproject = pyproject or (reader.toml(path.name) if reader.is_file(path.name) else {})
        if not isinstance(config := setting(self.pyproject, "tool.noxship"), dict):
            raise UserError(path, "has no [tool.noxship] table", "Add an empty one, or run `noxship init`.")
        self.config: dict[str, Any] = config

    def afresh(self) -> "Project":
        """The same checkout, as it is on disk now."""
        project = Project(self.root, self.prefix)
        project.kinds = self.kinds
        return project

    @cached_property
    def kinds(self) -> tuple["StepKind", ...]:
        """The sessions set this. A program that does not use them gets those that are installed."""
        from importlib.metadata import entry_points

        return tuple(entry_points(group="noxship")["kinds"].load())

    def placeholders(self) -> dict[str, str]:
        """What the locks say, by name, such as `upstream.trainer.commit`. A stale lock is an error."""
        return {name: value for kind in self.kinds for name, value in kind.placeholders(self).items()}

    @cached_property
    def state(self) -> Path:
        """Receipts, environments, logs and reports. It hides itself from git."""
        folder = self.root / ".nox" / "noxship"
        if not (folder / ".gitignore").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder

    @cached_property
    def folders_above(self) -> list[str]:
        """`../`, `../../` and so on, for a project that lies below its repository's root."""
        folders = enumerate([self.root, *self.root.parents])
        depth = next((n for n, folder in folders if (folder / ".git").exists()), 0)
        return ["../" * up for up in range(1, depth + 1)]

    def log_file(self, name: str) -> Path:
        return self.state / "logs" / f"{name}.log"

    def in_use(self, step: str) -> Path:
        """The lock that each command shares while it uses what this step built."""
        return self.state / "locks" / f"{step}.in-use"

    def command(self, session: str, *arguments: str) -> str:
        """What a user types to run a session."""
        from shlex import join

        program = os.environ.get("NOXSHIP_COMMAND", "nox")
        return join([program, "-s", self.prefix + session, *(["--", *arguments] if arguments else [])])

    @staticmethod
    def place(key: str) -> str:
        """Where a key of the configuration, such as `env.cuda`, is to be found."""
        return f"pyproject.toml: tool.noxship.{key}"

    def table(self, key: str, kind: type[T]) -> T:
        """`[tool.noxship.KEY]`, which may be left out."""
        value = setting(self.config, key)
        return decode({} if value is None else value, kind, self.place(key))

    def tables(self, key: str, kind: type[T]) -> dict[str, T]:
        """Every `[tool.noxship.KEY.NAME]`, by name."""
        tables = self.table(key, dict[str, Any])
        for name in tables:
            # Names become sessions, files and folders.
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
                raise UserError(
                    self.place(key), f"`{name}` is not a name", "Use letters, digits, `.`, `_` and `-`."
                )
        decoded = {}
        for name, table in tables.items():
            try:
                decoded[name] = decode(table, kind, self.place(f"{key}.{name}"))
            except UserError:
                if isinstance(self.reader, Disk):  # A commit cannot be corrected, and its other tables count.
                    raise
        return decoded

    def array(self, key: str, kind: type[T]) -> list[T]:
        """Every `[[tool.noxship.KEY]]`."""
        entries = decode(self.config.get(key, []), list[Any], self.place(key))
        return [decode(entry, kind, self.place(f"{key}[{index}]")) for index, entry in enumerate(entries)]

    def inside(self, path: str, key: str) -> str:
        """A configured path or glob in its plain form. It may not leave the checkout."""
        plain = os.path.normpath(path)
        if Path(plain).is_absolute() or plain.split("/")[0] == "..":
            raise UserError(self.place(key), f"`{path}` is outside the project", "Give a path from its root.")
        return plain

    @cached_property
    def members(self) -> dict[str, Member]:
        return workspace.discover(self.reader, self.pyproject)

    @cached_property
    def graph(self) -> dict[str, set[str]]:
        """For each member, the siblings that it declares."""
        return workspace.dependency_graph(self.members)

    def is_package(self, member: Member) -> bool:
        """As uv judges it, and also what has only a setup.py. The others only list requirements."""
        if (declared := setting(member.pyproject, "tool.uv.package")) is not None:
            return bool(declared)
        return (
            "build-system" in member.pyproject
            or self.reader.is_file(member.file("setup.py"))
            or any(member.name in siblings for siblings in self.graph.values())
        )

    @cached_property
    def waivers(self) -> dict[str, str]:
        """Reasons, by the id of the finding."""
        return {waiver.finding: waiver.reason for waiver in self.array("waive", Waiver)}

    def owners(self, paths: Iterable[str]) -> tuple[str, ...]:
        """The members that hold these paths. Empty if one of the paths is in none."""
        found = {versions.owner(path, self.members) or "" for path in paths}
        return () if "" in found else tuple(sorted(found))

    @cached_property
    def version(self) -> VersionConfig:
        return self.table("version", VersionConfig)

    @property
    def version_files(self) -> list[str]:
        """The files that hold a version, beside the members' pyproject.toml."""
        from noxship_core.version_files import VersionFiles

        return list(VersionFiles(self).holders)

    @cached_property
    def lines(self) -> list[Line]:
        """The groups of members that share a version."""
        named = self.tables("version.line", LineConfig)
        parted = self.version.independent or named
        packages = [name for name, member in self.members.items() if parted and self.is_package(member)]
        return versions.lines(self.version, named, self.members, packages)

    @cached_property
    def releases(self) -> "Releases":
        from noxship_core.releases import Releases

        return Releases(self.git)

    @cached_property
    def freezes(self) -> list[FreezeConfig]:
        if isinstance(self.config.get("freeze"), dict):
            return [self.table("freeze", FreezeConfig)]
        return self.array("freeze", FreezeConfig)

    @property
    def freeze(self) -> FreezeConfig | None:
        """The first of `freezes`."""
        return next(iter(self.freezes), None)
