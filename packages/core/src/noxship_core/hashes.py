"""Hashes of files as they are on disk, with no git filter between. An unchanged file is read only once."""

import hashlib
import os
import stat
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from noxship_core.files import write_atomic
from noxship_core.git import EXECUTABLE, FILE

_SETTLED_NS = 2 * 10**9
"""A file this young could be written again within the same tick of the file system's clock."""

_WORTH_SAVING = 4 << 20
"""Bytes read, with a few thousand added for each file."""


class FileHashes:
    """Known by inode, size and both times. No program can set a file's change time back."""

    def __init__(self, store: Path) -> None:
        self._store, self._unsaved = store, 0
        self._known: dict[int, str] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._known = msgspec.msgpack.decode(store.read_bytes(), type=dict[int, str])

    def of(self, path: str, status: os.stat_result) -> str:
        """A plain file's mode and id, as a git tree would list them."""
        key = hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        if (entry := self._known.get(key)) is None:
            with open(path, "rb") as file:  # noqa: PTH123 (a Path for each of 20,000 files is slow)
                blob = hashlib.sha1(b"blob %d\0" % status.st_size)
                while block := file.read(1 << 20):
                    blob.update(block)
            entry = f"{EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE} {blob.hexdigest()}"
            if time.time_ns() - status.st_ctime_ns > _SETTLED_NS:
                self._known[key] = entry
                self._unsaved += status.st_size + 4096
        return entry

    def save(self, files: int) -> None:
        """`files` is how many the checkout has. The oldest entries beyond that are dropped."""
        if self._unsaved > _WORTH_SAVING and self._store.parent.is_dir():
            self._unsaved = 0
            newest = dict(list(self._known.items())[-(2 * files + 100_000) :])
            write_atomic(self._store, msgspec.msgpack.encode(newest))


@cache
def hashes_of(root: Path) -> FileHashes:
    return FileHashes(root / ".nox" / "noxship" / "file-hashes")
