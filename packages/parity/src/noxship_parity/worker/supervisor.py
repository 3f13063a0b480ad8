"""Run a job's processes to their end or their time limit, and leave none behind."""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from .records import FINISHED, Exit, JobSpec, Process, write

POLL_SECONDS = 0.01
TICK_SECONDS = 0.1
GRACE_SECONDS = 2
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


class JobChain:
    """Jobs that the same processes run in turn. Each has its own logs, time limit and `exit.json`."""

    def __init__(self, first: Path, on_next: Callable[[], None] = lambda: None) -> None:
        self._on_next = on_next
        self._begin(first)

    def catch_up(self) -> None:
        """Move to the job that the ranks are at. None of them goes on before all have finished."""
        while self.job.next and self.file.with_name(FINISHED).exists():
            self.end(Exit())
            self._begin(Path(self.job.next))
            self._on_next()

    @property
    def captured(self) -> bool:
        """A trainer's ranks have all reported. What becomes of its processes no longer counts."""
        return bool(self.job.script or self.job.capture) and self.file.with_name(FINISHED).exists()

    def end(self, how: Exit) -> None:
        write(self.file.with_name("exit.json"), how)

    def _begin(self, file: Path) -> None:
        self.file, self.job = file, JobSpec.read(file)
        self.deadline = time.monotonic() + self.job.timeout


def supervise(chain: JobChain, on_timeout: Callable[[], None] = lambda: None) -> None:
    """Write `exit.json`: the first process that failed and its status, or that time ran out."""
    exit_on_sigterm()
    _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    adopt_orphans()
    running: dict[int, int] = {}
    if chain.job.script and chain.job.one_machine:
        meet_at("127.0.0.1")
    try:
        for index, process in enumerate(chain.job.processes):
            running[fork(_become, chain.file, process)] = index
        ended = _wait(running, chain)
        if ended.timed_out:
            on_timeout()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _stop(list(running))
    chain.end(ended)


def meet_at(host: str) -> None:
    """Name a free port, as torchrun does."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(probe.getsockname()[1]))


def exit_on_sigterm() -> None:
    """Leave through the `finally` blocks, and let no second signal cut them short."""

    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(1)

    signal.signal(signal.SIGTERM, leave)


def log_to(path: str) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def fork(function: Callable[..., None], *arguments: object) -> int:
    """Call `function` in a child that leads its own process group and never returns."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setpgid(0, 0)
        function(*arguments)
        status = 0
    except SystemExit as leaving:
        print(f"sys.exit({leaving.code!r})", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def adopt_orphans() -> None:
    """Inherit descendants that left their process group, as torchrun's workers do."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants() -> None:
    """Kill the children; their children become ours, so repeat until there are none."""
    while children := _children():
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _become(job_file: Path, process: Process) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log_to(process.log)
    os.environ.update(process.variables)
    if command := process.command:
        try:
            os.execvp(command[0], command)
        except OSError as error:
            print(f"cannot run {command[0]}: {error.strerror}", flush=True)
            os._exit(127)
    from .rank import rank

    rank(str(job_file))


def _wait(running: dict[int, int], chain: JobChain) -> Exit:
    """Blocks rather than polls, so as to see who failed first: its peers fail moments later."""

    def tick(*_: object) -> None:
        chain.catch_up()
        if chain.captured or time.monotonic() > chain.deadline:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS)

    signal.signal(signal.SIGALRM, tick)
    index, status = 0, 0
    try:
        tick()
        # A script's rank that is gone, even with status 0, would keep its peers waiting.
        while len(running) >= (len(chain.job.processes) if chain.job.script else 1) and not status:
            pid, code = os.wait()
            if pid in running:
                index, status = running.pop(pid), os.waitstatus_to_exitcode(code)
    except TimeoutError:
        return Exit(timed_out=not chain.captured)
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    chain.catch_up()
    failed = (status or chain.job.script) and not chain.captured
    return Exit(status=status, log=chain.job.processes[index].log) if failed else Exit()


def _stop(running: list[int]) -> None:
    """SIGTERM first: a rank then logs where it stands, and a launcher stops its workers."""
    _signal_groups(running, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    with contextlib.suppress(ChildProcessError):  # No child is left.
        while running and time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(POLL_SECONDS)
    _signal_groups(running, signal.SIGKILL)
    kill_descendants()


def _signal_groups(groups: list[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _children() -> list[int]:
    """Read from every process's `stat`: not all kernels have /proc/PID/task/TID/children."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # The usual case; macOS may lack waitid.
        return []
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
