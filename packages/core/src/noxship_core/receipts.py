"""What a finished step leaves behind, and the folder that holds it."""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from noxship_core.files import digest, write_atomic
from noxship_core.findings import Finding
from noxship_core.observation import Observed
from noxship_core.project import Project

FORMAT = 1


class Result(Struct, frozen=True):
    """What an action returns. The step passes unless one of the findings blocks it."""

    summary: str
    """One short line for the table and the tag, such as `31 layouts on cpu (gloo)`."""
    findings: list[Finding] = []
    outputs: Any = None
    """Anything that JSON can hold, for the steps that need this one."""
    files: list[str] = []
    """Absolute paths that must still exist for the result to be reused."""
    counts: dict[str, int] = {}
    evidence: dict[str, str] = {}
    """Facts for the tag, beyond the summary: a commit, a patched tree, a device."""
    report: str | None = None
    """The absolute path of a page worth opening."""
    details: Any = None
    """Anything that JSON can hold, from which the kind makes its sections of the evidence page."""
    read: list[str] = []
    """Files from the project's root that count as observed, although this run took its work from a cache."""


class Receipt(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    step: str
    device: str = ""
    tree: dict[str, str]
    """Hashes of the inputs that are the same on every machine, by name. The gate reads only these."""
    machine: dict[str, str]
    """Hashes of what else must be unchanged for the result to be reused here."""
    observed: Observed = msgspec.field(default_factory=Observed)
    """What the run was seen to read, which counts beside its declared inputs."""
    lines: dict[str, list[int]] = {}
    """The added lines of patched files that it ran, by `UPSTREAM/PATH`."""
    result: Result
    seconds: float

    def as_stored(self) -> "Receipt":
        """As a later run would read it, with the outputs as plain JSON values."""
        return msgspec.json.decode(msgspec.json.encode(self), type=Receipt)


class Receipts:
    """One file a step and device, none of which names the checkout's path: copying merges two folders."""

    def __init__(self, project: Project) -> None:
        self.folder = project.state / "receipts"
        self._root = msgspec.json.encode(f"{project.root}{os.sep}")[1:-1]

    def read(self, key: str) -> Receipt | None:
        """The receipt, or None if it is missing, damaged or of another format."""
        try:
            text = self._path(key).read_bytes()
            fields = msgspec.json.decode(text, type=dict[str, Any])
            receipt = msgspec.json.decode(text.replace(b"{checkout}/", self._root), type=Receipt)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        # The first release wrote neither `observed` nor a checksum.
        whole = fields.pop("checksum", None) == digest(fields) or "observed" not in fields
        return receipt if whole and receipt.format == FORMAT else None

    def write(self, key: str, receipt: Receipt, files: dict[str, str]) -> None:
        """Keep the receipt, and beside it the hashes of its input files, which only explain staleness."""
        write_atomic(self._path(key, ".inputs"), os.fsencode("\0".join(map("\0".join, files.items()))))
        fields = msgspec.json.decode(msgspec.json.encode(receipt).replace(self._root, b"{checkout}/"))
        text = msgspec.json.encode(fields | {"checksum": digest(fields)})
        write_atomic(self._path(key), msgspec.json.format(text) + b"\n")

    def files(self, key: str) -> dict[str, str] | None:
        try:
            fields = os.fsdecode(self._path(key, ".inputs").read_bytes()).split("\0")
        except OSError:
            return None
        return dict(zip(fields[::2], fields[1::2], strict=False))

    def remove(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str, suffix: str = ".json") -> Path:
        return self.folder / f"{key}{suffix}"
