"""Reading, writing, hashing and locking files."""

import fcntl
import glob
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec

from noxship_core.errors import UserError, redact
from noxship_core.processes import pause


def read_text(path: Path) -> str:
    """A user's text file, with no BOM and with `\\n` line ends, however it was saved."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(path, f"byte {error.start} is not UTF-8", "Save the file as UTF-8.") from None
    except OSError as error:
        raise UserError(path, f"cannot be read: {error.strerror}", "Check the path.") from None


def encode_like(text: str, original: bytes) -> bytes:
    """`text`, whose lines end in `\\n`, with the line endings of the file that it goes into."""
    return text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode(errors="surrogateescape")


def matches(root: Path, pattern: str) -> list[str]:
    """What a path or a glob names on disk, as plain paths from `root`. Unlike Path.glob, it takes any."""
    found = glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True)  # noqa: PTH207
    return sorted({os.path.relpath(root / path, root) for path in found})


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace the file whole or not at all, keeping its mode. Hard links to the old one are untouched."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def redact_file(path: Path) -> None:
    """Hide the credentials in a report or a log that another program wrote, if it did."""
    with suppress(FileNotFoundError):
        text = path.read_bytes().decode("latin-1")
        if (hidden := redact(text)) != text:
            write_atomic(path, hidden.encode("latin-1"))


def remove_folder(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def digest(value: object) -> str:
    """A short hash of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else msgspec.json.encode(value, order="sorted")
    return hashlib.sha256(data).hexdigest()[:24]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    """Where upstream objects and built wheels are kept, for every checkout on this machine."""
    if chosen := os.environ.get("NOXSHIP_CACHE"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("noxship")


def python_cache() -> Path:
    """Holds a conda prefix for each Python that the machine lacked."""
    return cache_folder() / "pythons"


@contextmanager
def locked(path: Path, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Hold `path` against other processes and threads. `on_wait` is told of a wait, and may raise."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    for attempt in itertools.count():
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        if attempt == 0:
            on_wait()
        pause(0.05)  # A blocking wait would not heed an interrupt.
    try:
        yield
    finally:
        lock.release()


@cache
def share(path: Path) -> None:
    """Keep `locked` from taking `path` until this process ends, or the program that replaces it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Some network file systems have no locks.
        os.set_inheritable(descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o666), True)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
