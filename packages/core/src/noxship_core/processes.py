"""The one way to start a process: it has a time limit, says what it waits for, and ends with noxship."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from noxship_core import reaper
from noxship_core.errors import UserError, printable, redact
from noxship_core.wording import clipped

Command = Sequence[str | Path]

LIMIT_SECONDS = 3600
"""How long a process may run, unless its step has a `timeout` or the user sets NOXSHIP_TIMEOUT."""

QUIET_SECONDS = 10
"""How long a process may run before the user is told what noxship waits for."""

# Git sets these for its hooks, and nox for its sessions. A child would take them for its own.
_NOT_INHERITED = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_LITERAL_PATHSPECS"),
    *("NOX_", "NOXSESSION", "NOXPYTHON", "NOXEXTRAPYTHON", "NOXFORCEPYTHON", "NOXSHIP_COMMAND"),
)

_children: dict[subprocess.Popen[bytes], int] = {}
"""With each, what `kill` takes to reach it and its own children."""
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


def run(
    command: Command,
    *,
    stdin: bytes = b"",
    timeout: float | None = None,
    limit: float = LIMIT_SECONDS,
    on_wait: Callable[[str], object] = lambda text: print(printable(text), file=sys.stderr, flush=True),
    **options: Any,
) -> subprocess.CompletedProcess[bytes]:
    """Run a command to its end, whatever its status. The options are those of `child`.

    A caller that gives a `timeout` gets TimeoutExpired, and explains it. With none, running past `limit`
    or NOXSHIP_TIMEOUT is a UserError.
    """
    seconds, pipe = timeout or _limit(limit), subprocess.PIPE
    options = {"stdout": pipe, "stderr": pipe, "stdin": pipe if stdin else subprocess.DEVNULL, **options}
    notice = threading.Timer(QUIET_SECONDS, lambda: on_wait(f"waiting for `{_in_brief(command)}`"))
    try:
        notice.start()
        with child(command, **options) as process:
            output, errors = process.communicate(stdin or None, seconds)
    except subprocess.TimeoutExpired:
        if timeout:
            raise
        fix = "If it needs longer, set NOXSHIP_TIMEOUT to more seconds."
        raise UserError(f"`{_in_brief(command)}`", f"did not finish in {seconds:g} s", fix) from None
    finally:
        notice.cancel()
    return subprocess.CompletedProcess(command, process.returncode, output or b"", errors or b"")


@contextmanager
def child(command: Command, *, may_prompt: bool = False, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that ends with the block, with `stopped_children`, or with noxship. The options are Popen's.

    It has a group of its own, which ends with it, unless it may prompt and there is a terminal to do so on.
    """
    if _stopping.is_set():
        raise KeyboardInterrupt
    options = {"stdin": subprocess.DEVNULL, **options}
    options["env"] = inherited() if options.get("env") is None else options["env"]
    apart = not (may_prompt and (os.isatty(0) or os.isatty(2)))
    try:
        process = subprocess.Popen(command, start_new_session=apart, **options)
    except OSError as error:
        cause = f"cannot be started: {error.strerror}"
        raise UserError(command[0], cause, "Install it, or correct the name.") from None
    _children[process] = -process.pid if apart else process.pid
    try:
        _tell_reaper(f"+{_children[process]}")
        if not _stopping.is_set():
            yield process
    finally:
        _end({process: _children[process]})
        _tell_reaper(f"-{_children.pop(process)}")
        if _stopping.is_set():
            raise KeyboardInterrupt


@contextmanager
def stopped_children() -> Iterator[None]:
    """End every child. Within the block, a thread that runs or starts one gets KeyboardInterrupt."""
    _stopping.set()
    _end(dict(_children))
    yield
    _stopping.clear()


def clean_up(command: Command, env: Mapping[str, str]) -> None:
    """Run a short command that must run even during an interrupt, such as one that cancels remote jobs."""
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, env=env, capture_output=True, timeout=30, start_new_session=True)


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


def _end(children: Mapping[subprocess.Popen[bytes], int]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process, target in children.items():
            if target < 0 or process.poll() is None:
                reaper.send(target, number)
        for process in children:
            with suppress(subprocess.TimeoutExpired):
                process.wait(reaper.GRACE_SECONDS)


def _tell_reaper(line: str) -> None:
    with suppress(BrokenPipeError):
        os.write(_reaper_of(os.getpid()), f"{line}\n".encode())


@cache
def _reaper_of(pid: int) -> int:
    """Start this process's reaper, and return the pipe to it."""
    reader, writer = os.pipe()
    streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
    command = [sys.executable, "-I", "-S", reaper.__file__]
    actions = [(os.POSIX_SPAWN_DUP2, reader, 0), *streams]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setpgroup=0)
    os.close(reader)
    return writer


def _limit(default: float) -> float:
    text = os.environ.get("NOXSHIP_TIMEOUT", "").strip()
    if text and not (text.isdecimal() and 0 < int(text) <= 2_000_000):
        raise UserError("NOXSHIP_TIMEOUT", f"is `{text}`", "Give a number of seconds, from 1 to 2000000.")
    return int(text) if text else default


def _in_brief(command: Command) -> str:
    """`git fetch origin`: the program and the first words that are not options or paths of this machine."""
    program, *words = map(str, command)
    plain = (word for word in words if not word.startswith(("-", "/")) and word.split() == [word])
    return clipped(redact(" ".join([Path(program).name, *[w for w in plain if "=" not in w][:3]])), 120)


def tail(path: Path, lines: int = 20) -> str:
    """The end of a log, fit to be shown."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 400 * lines))
        return redact("\n".join(file.read().decode(errors="replace").splitlines()[-lines:]))


def quote(log: Path) -> str:
    return f"{tail(log)}\nFull log: {log}".lstrip() if log.exists() else ""


def ending(status: int) -> str:
    """How a process with this return code ended, as the end of a sentence."""
    return (
        f"exited with status {status}"
        if status >= 0
        else f"died of signal {-status} ({signal.strsignal(-status)})"
    )


@contextmanager
def redacting(path: Path) -> Iterator[IO[bytes]]:
    """A stream for a child's output, which is added to a file without the credentials in its URLs."""
    reader, writer = os.pipe()

    def copy() -> None:
        with os.fdopen(reader, "rb") as lines, path.open("ab", buffering=0) as file:
            while line := lines.readline(1 << 20):
                file.write(redact(line.decode("latin-1")).encode("latin-1"))

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    try:
        with os.fdopen(writer, "wb") as stream:
            yield stream
    finally:
        copier.join(2)  # A daemon that the child started may hold the pipe for ever.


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
        limit: float = LIMIT_SECONDS,
        capture: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """As `run`, into the log. `capture` returns its stdout instead."""
        self.write(f"$ {shlex.join(map(str, command))}")
        with redacting(self.path) as pipe:
            streams: dict[str, Any] = {"stdout": subprocess.PIPE if capture else pipe, "stderr": pipe}
            done = run(
                command, cwd=cwd, env=env, timeout=timeout, limit=limit, on_wait=self._on_progress, **streams
            )
        return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(errors="replace"))

    def error(self, place: object, cause: str, fix: str) -> UserError:
        """An error that quotes the end of this log and names its file."""
        return UserError(place, cause, fix, f"{self.tail()}\nFull log: {self.path}")
