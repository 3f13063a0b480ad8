"""Where an environment's parts are, and the record of what has been put there."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from noxship_core import Project
from noxship_core.files import digest, write_atomic


class Contents(Struct):
    """What a finished build installed. The next one starts from this, and installs the difference."""

    folder: str
    """Programs hold this path, so an environment that has moved is of no use."""
    conda: str = ""
    conda_python: str = ""
    base: str = ""
    """The interpreter beneath the venv."""
    packages: dict[str, str] = {}
    """By name, a hash that changes when a package must be replaced although its version may not."""
    wheels: dict[str, str] = {}
    """The path of the wheel that each source build made."""


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.conda = folder / "conda"
        self.venv = folder / "venv"
        self.python = self.venv / "bin" / "python"
        self.launchers = folder / "launchers"
        self.activation = folder / "activate.sh"

    @classmethod
    def of(cls, project: Project, name: str) -> "Layout":
        return cls(project.state / "envs" / name)

    @property
    def site(self) -> Path:
        return next(self.venv.glob("lib/*/site-packages"))

    def begin(self) -> Contents:
        """Take the marker away. A folder that has none was left half built, and is emptied."""
        for marker in self.folder.glob("finished-*.json"):
            text = marker.read_bytes()
            marker.unlink()
            with suppress(msgspec.DecodeError):
                if (contents := msgspec.json.decode(text, type=Contents)).folder == str(self.folder):
                    return contents
        remove(self.folder)
        self.folder.mkdir(parents=True)
        return Contents(str(self.folder))

    def finish(self, contents: Contents) -> Path:
        """Write the marker. Its name tells what was built, so that no other build's receipt fits it."""
        marker = self.folder / f"finished-{digest(contents)}.json"
        write_atomic(marker, msgspec.json.encode(contents))
        return marker


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
