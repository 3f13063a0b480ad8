"""The outputs that pass from one step package to another, inside receipts."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from noxship_core import startup
from noxship_core.processes import inherited

_NOT_FROM_THE_SHELL = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "PYTHONOPTIMIZE")
"""They would put other code in the environment's place, or turn off every `assert`."""


class Upstream(Struct, frozen=True, kw_only=True):
    """What the step `patches-NAME` hands on: a wheel, or a tree to export and build."""

    name: str
    origin: str
    """The pinned commit, or the release and its wheel's hash."""
    tree: str
    """The id of the patched tree, in `git_dir`."""
    git_dir: str
    root: str = ""
    """The folder in the tree that holds the Python project."""
    wheel: str | None = None
    """The patched wheel, for an upstream from an index."""
    tag: str = ""
    """The tag that names its version, for a build that reads the version from git."""
    added_lines: str = ""
    """The file that lists the series' added lines for `startup.lines`."""


class Hunk(Struct, frozen=True):
    """One change of a series."""

    patch: str
    line: int
    """Where it stands in that patch file."""
    file: str
    header: str
    """Its `@@` line. Empty for a change with no lines, such as a rename."""


class Series(Protocol):
    """An upstream whose hunks can be tried apart."""

    @property
    def name(self) -> str: ...

    @property
    def hunks(self) -> Sequence[Hunk]: ...

    def export(self, hunks: Collection[Hunk], folder: Path) -> Path | None:
        """Write the upstream with only these hunks to a new folder, and return the Python project in it.

        None if they do not apply without the others.
        """


class Environment(Struct, frozen=True, kw_only=True):
    """What the step `env-NAME` hands on. When any of it changes, the steps that ran in it run again."""

    name: str
    python: str
    interpreter: str
    """Tells interpreters apart: implementation, version and platform, and a stand-in's packages."""
    path: tuple[str, ...] = ()
    """Folders that go in front of PATH."""
    variables: dict[str, str] = {}
    cuda: str | None = None
    """The declared CUDA version."""
    stand_in: bool = False
    """Whether an existing interpreter took the place of the locked conda layer."""
    sources: dict[str, str] = {}
    """Where the packages come from that are from git, a URL or a path, by name. No member is among them."""
    upstream_wheels: dict[str, str] = {}
    """What was installed for each upstream that is not editable."""

    def environ(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        """All the variables for a process in this environment."""
        outer = {k: v for k, v in inherited().items() if k not in _NOT_FROM_THE_SHELL}
        path = os.pathsep.join([*self.path, outer.get("PATH", os.defpath)])
        return startup.activated({**outer, **self.variables, "PATH": path, **(extra or {})})

    def description(self) -> str:
        return f"{self.name}, {'a stand-in: ' if self.stand_in else ''}{self.interpreter}"
