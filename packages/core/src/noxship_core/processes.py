"""Child processes: what they inherit, where their output goes, and how they end."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from noxship_core.errors import UserError, redact

Command = Sequence[str | Path]

GRACE_SECONDS = 10
"""How long a child has, after SIGTERM, to end its own children and jobs."""

# Git sets these for its hooks, and nox for its sessions. A child would take them for its own.
_NOT_INHERITED = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_LITERAL_PATHSPECS"),
    *("NOX_", "NOXSESSION", "NOXPYTHON", "NOXEXTRAPYTHON", "NOXFORCEPYTHON", "NOXSHIP_COMMAND"),
)

_children: set[subprocess.Popen[bytes]] = set()
_stopping = threading.Event()


def inherited() -> dict[str, str]:
    """The variables that a child starts from."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}


def uv() -> str:
    """The uv that is installed with noxship."""
    from uv import find_uv_bin

    return find_uv_bin()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def child(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process in a group of its own, all of which ends with the block or with `stopped_children`."""
    if _stopping.is_set():
        raise KeyboardInterrupt
    options = {"stdin": subprocess.DEVNULL, **options}
    try:
        process = subprocess.Popen(command, start_new_session=True, **options)
    except OSError as error:
        cause = f"cannot be started: {error.strerror}"
        raise UserError(command[0], cause, "Install it, or correct the name.") from None
    _children.add(process)
    try:
        if not _stopping.is_set():
            yield process
    finally:
        _end([process])
        _children.discard(process)
        if _stopping.is_set():
            raise KeyboardInterrupt


@contextmanager
def stopped_children() -> Iterator[None]:
    """End every child. Within the block, a thread that runs or starts one gets KeyboardInterrupt."""
    _stopping.set()
    _end(list(_children))
    yield
    _stopping.clear()


def end_with_parent() -> None:
    """Send this process SIGTERM once its parent is gone."""
    parent, main = os.getppid(), threading.get_ident()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        signal.pthread_kill(main, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def pause(seconds: float) -> None:
    """Sleep in a step's thread, which signals do not reach, and still heed an interrupt."""
    if _stopping.wait(seconds):
        raise KeyboardInterrupt


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


def tail(path: Path, lines: int = 20) -> str:
    """The end of a log, fit to be shown."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 400 * lines))
        return redact("\n".join(file.read().decode(errors="replace").splitlines()[-lines:]))


class Log:
    """The file that takes all of one job's output, and the line that says how the job is going."""

    def __init__(self, path: Path, on_progress: Callable[[str], object] = lambda text: None) -> None:
        self.path = path
        self._on_progress = on_progress
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(redact(text) + "\n")

    def progress(self, text: str) -> None:
        self.write(f"== {text}")
        self._on_progress(redact(text))

    def tail(self, lines: int = 20) -> str:
        return tail(self.path, lines)

    def run(
        self,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        capture: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command into the log; `capture` returns its stdout instead. May raise TimeoutExpired."""
        self.write(f"$ {shlex.join(map(str, command))}")
        with self.path.open("ab") as file:
            stdout, env = subprocess.PIPE if capture else file, inherited() if env is None else env
            with child(command, cwd=cwd, env=env, stdout=stdout, stderr=file) as process:
                output = process.communicate(timeout=timeout)[0] or b""
        return subprocess.CompletedProcess(command, process.returncode, output.decode(errors="replace"))

    def error(self, place: object, cause: str, fix: str) -> UserError:
        """An error that quotes the end of this log and names its file."""
        return UserError(place, cause, fix, f"{self.tail()}\nFull log: {self.path}")
