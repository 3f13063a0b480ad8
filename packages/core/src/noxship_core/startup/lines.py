"""The startup hook that records which added lines of a patched file run. It writes `observe`'s records.

A file is known by its content, so a copy counts wherever it is installed, and a pristine one never does.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

SUFFIX = ".lines.reads"
DISPLACED = "another tracer"
"""In place of a path, where a debugger or a coverage tool has taken the one tracer that Python 3.11 has."""


class Recorder:
    def __init__(self, tables: list[str], folder: str) -> None:
        """Each table has three fields for each file: `UPSTREAM/PATH`, `SIZE SHA-256`, and its lines."""
        self._folder, self._tracing = folder, False
        self._files: dict[str, list[list[str]]] = {}
        self._watched: dict[str, tuple[list[str], set[int]] | None] = {}
        for table in tables:
            with open(table, "rb") as file:
                fields = os.fsdecode(file.read()).split("\0")
            for n in range(0, len(fields) - 2, 3):
                self._files.setdefault(fields[n].rpartition("/")[2], []).append(fields[n : n + 3])

    def install(self) -> None:
        monitoring = getattr(sys, "monitoring", None)
        free = [tool for tool in (4, 3) if monitoring and monitoring.get_tool(tool) is None]
        if monitoring and free:
            self._monitor(monitoring, free[0])
        else:
            sys.addaudithook(self._trace_when_needed)

    def _monitor(self, monitoring: Any, tool: int) -> None:
        """Each function and each line reports once, and then runs at full speed."""

        def started(code: CodeType, offset: int) -> object:
            if self._pending(code.co_filename):
                monitoring.set_local_events(tool, code, monitoring.events.LINE)
            return monitoring.DISABLE

        def reached(code: CodeType, line: int) -> object:
            self._ran(code.co_filename, line)
            return monitoring.DISABLE

        monitoring.use_tool_id(tool, "noxship")
        monitoring.register_callback(tool, monitoring.events.PY_START, started)
        monitoring.register_callback(tool, monitoring.events.LINE, reached)
        monitoring.set_events(tool, monitoring.events.PY_START)

    def _trace_when_needed(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Before Python 3.12, tracing slows every call, so it waits until a patched file is loaded."""
        if event == "exec" and self._pending(name := getattr(arguments[0], "co_filename", "")):
            import threading

            self._tracing = False
            if sys.gettrace() in (None, self._called):
                sys.settrace(self._called)
                threading.settrace(self._called)
                self._tracing = True
            else:
                self._write(DISPLACED, 0)
            self._watched[os.path.abspath(name)] = self._watched[name]
        elif (
            event == "sys.settrace"
            and self._tracing
            and sys._getframe(1).f_globals.get("__name__") != "threading"
        ):
            self._write(DISPLACED, 0)

    def _called(self, frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
        # Reading `frame.f_code` would wake every audit hook.
        name = frame.f_globals.get("__file__")
        watched = self._watched.get(name) if type(name) is str else None
        if not (watched and watched[1]):
            return None
        source = frame.f_code.co_filename

        def reached(frame: FrameType, event: str, argument: object) -> object:
            if event == "line":
                self._ran(source, frame.f_lineno)
            return reached

        return reached

    def _pending(self, source: str) -> set[int] | None:
        """The added lines of this file that have not run yet."""
        if source not in self._watched:
            self._watched[source] = self._identify(source)
        watched = self._watched[source]
        return watched[1] if watched else None

    def _identify(self, source: str) -> tuple[list[str], set[int]] | None:
        if not (candidates := self._files.get(source.rpartition("/")[2])):
            return None
        try:
            with open(source, "rb") as file:
                content = file.read()
        except OSError:
            return None
        # The size comes first, as this may be a file that hashlib itself is importing.
        if not any(file[1].startswith(f"{len(content)} ") for file in candidates):
            return None
        import hashlib

        identity = f"{len(content)} {hashlib.sha256(content).hexdigest()}"

        def likeness(file: list[str]) -> int:
            """A series may add the same file in two folders."""
            return len(os.path.commonprefix([file[0].split("/")[:0:-1], source.split("/")[::-1]]))  # noqa: RUF071

        same = [file for file in candidates if file[1] == identity]
        best = [file for file in same if likeness(file) == max(map(likeness, same))]
        return [file[0] for file in best], {int(line) for file in best for line in file[2].split()}

    def _ran(self, source: str, line: int) -> None:
        watched = self._watched.get(source)
        if watched and line in watched[1]:
            watched[1].discard(line)
            for path in watched[0]:
                self._write(path, line)

    def _write(self, path: str, line: int) -> None:
        name = f"{self._folder}/{os.uname()[1]}-{os.getpid()}{SUFFIX}"
        try:
            file = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        except OSError:  # The step is over, or the process has no descriptor to spare.
            return
        os.write(file, os.fsencode(f"line\0{path}\0{line}\0"))
        os.close(file)


if __name__ == "_noxship_lines":
    _tables = [path for path in os.environ["NOXSHIP_LINES"].split("\n") if os.path.exists(path)]
    Recorder(_tables, os.environ["NOXSHIP_OBSERVE_INTO"]).install()
