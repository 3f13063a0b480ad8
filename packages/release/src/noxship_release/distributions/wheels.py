"""What a wheel holds and requires."""

from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath
from zipfile import ZipFile, ZipInfo

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename


class Wheel:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name, self.version, _, self.tags = parse_wheel_filename(path.name)

    @cached_property
    def files(self) -> dict[str, ZipInfo]:
        """What it installs in site-packages, by the path there."""
        with ZipFile(self.path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        files = {}
        for entry in entries:
            top, *rest = entry.filename.split("/", 2)
            if top.endswith(".data") and rest[:1] in (["purelib"], ["platlib"]):
                files[rest[1]] = entry
            elif not (rest and top.endswith((".data", ".dist-info"))):
                files[entry.filename] = entry
        return files

    def read(self, names: list[str]) -> dict[str, bytes]:
        with ZipFile(self.path) as archive:
            return {name: archive.read(self.files[name]) for name in names}

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Those of its extras and of other platforms too."""
        info = next(entry for entry in ZipPath(self.path).iterdir() if entry.name.endswith(".dist-info"))
        return [Requirement(line) for line in PathDistribution(info).requires or []]

    def required(self) -> list[Requirement]:
        """What a plain install brings."""
        return [each for each in self.requirements if not each.marker or each.marker.evaluate({"extra": ""})]
