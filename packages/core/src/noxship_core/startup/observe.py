"""The startup hook that records what a process reads in the repository, as a compiler writes a depfile.

Each record is three fields that end in NUL: how a path was used, the path, and its stamp at that moment.
It is written at once, so that it survives `os._exit` and SIGKILL.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable
    from types import FrameType
    from typing import Any

_CACHES = {".git", ".nox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
_SEARCHERS = (
    *("_frozen_importlib", "importlib._", "importlib.metadata", "importlib_metadata", "pkg_resources"),
    *("_pytest.", "_noxship_"),
)
"""They list folders only to find what they open next. What pytest collects from is a declared input."""
_PATH_MODULES = {"pathlib", "genericpath", "posixpath", "glob", "os"}


def is_cache(name: str) -> bool:
    return name in _CACHES or name.endswith(".egg-info") or name.split(".")[:2] == ["", "coverage"]


def names_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not is_cache(name))
    except OSError:
        return []


def stamp(how: str, path: str) -> str:
    """Changes when the file or the list of names does. Empty where there is no file."""
    if how in ("folder", "imports"):
        return "/".join(names_in(path))
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if how in ("exists", "tree"):
        return str(status.st_mode >> 12)  # File or folder.
    plain = status.st_mode & 0o170000 == 0o100000
    return f"{status.st_ino} {status.st_mode} {status.st_size} {status.st_mtime_ns}" if plain else ""


class Watched:
    """In place of a function of `os` that has no audit event. Like that one, it never becomes a method."""

    __module__ = "os"

    def __init__(self, function: Callable[..., Any], watch: Callable[[Any], None]) -> None:
        self.__wrapped__, self.__name__, self._watch = function, function.__name__, watch
        for name in ("fd", "dir_fd", "follow_symlinks", "effective_ids"):
            if function in (functions := getattr(os, f"supports_{name}")):
                functions.add(self)

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        self._watch(path)
        return self.__wrapped__(path, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


class Recorder:
    def __init__(self, root: str, folder: str) -> None:
        self._root, self._folder = os.path.join(root, ""), folder
        self._seen: set[tuple[str, str]] = set()
        self._known: dict[str, str | None] = {}
        # An environment inside the repository is no part of it. Its own receipt answers for it.
        prefixes = (os.path.join(prefix, "") for prefix in (sys.prefix, sys.base_prefix))
        self._elsewhere = (folder, *(prefix for prefix in prefixes if not self._root.startswith(prefix)))

    def install(self) -> None:
        handlers: dict[str, Any] = {
            "open": self._opened,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.rename": lambda old, new, *rest: self._note("write", old, new),
            "os.remove": lambda path, *rest: self._note("write", path),
            "os.mkdir": lambda path, *rest: None if os.path.isdir(path) else self._note("write", path),
            "import": lambda name, extension, *rest: self._note("file", extension),
            "ctypes.dlopen": lambda path: self._note("file", path),
            "sqlite3.connect": lambda path: self._note("file", path),
            "subprocess.Popen": lambda program, words, cwd, env: self._started(words, cwd, env),
            "os.exec": lambda program, words, env: self._started(words, None, env),
            "os.system": lambda line: self._started([line], None, None),
            "cpython.run_file": lambda path: self._note("file", path),
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        for name in ("stat", "lstat", "access"):
            setattr(os, name, Watched(getattr(os, name), self._tested))

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> None:
        """Finds nothing. A module of this name that appears in these folders later could be found first."""
        folders = [folder for folder in (sys.path if path is None else path) if self._inside(folder)]
        for folder in folders:
            self._note("imports", folder)
        if folders:
            self._write("module", name.rpartition(".")[2])

    def _opened(self, path: Any, mode: object, flags: int) -> None:
        if isinstance(path, int):
            return
        path = os.fsdecode(path)
        if path.endswith(".pyc"):  # With bytecode at hand, Python never opens the source.
            folder, name = os.path.split(path)
            if sys.pycache_prefix and folder.startswith(sys.pycache_prefix):
                path = f"{folder[len(sys.pycache_prefix.rstrip('/')) :]}/{name.partition('.')[0]}.py"
            elif folder.endswith("__pycache__"):
                path = f"{folder}/../{name.partition('.')[0]}.py"
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._note("write", path)
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            self._note("text" if path.endswith("pyproject.toml") and self._by_the_project() else "file", path)

    def _listed(self, path: Any) -> None:
        if not sys._getframe(2).f_globals.get("__name__", "").startswith(_SEARCHERS):
            self._note("folder", "." if path is None else path)

    def _tested(self, path: Any) -> None:
        """Only the project's own questions count, since tools ask about every file that they pass."""
        if not self._inside(path):
            return
        frame, how = sys._getframe(1).f_back, "file"
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PATH_MODULES:
            how = how if frame.f_code.co_name in ("stat", "getsize") else "exists"
            frame = frame.f_back
        if frame and self._is_the_projects(frame):
            self._note(how, path)

    def _started(self, command: Any, cwd: Any, env: Any) -> None:
        """Other programs' reads are not seen, but they probably read the files that they are given."""
        arguments = [*map(os.fsdecode, command if isinstance(command, (list, tuple)) else [command])]
        folder = os.fsdecode(cwd or ".")
        words = {word for argument in arguments for word in (argument, *argument.split()[:64])}
        paths = (self._inside(os.path.join(folder, word.rpartition("=")[2].strip("'\";<"))) for word in words)
        files = [path for path in paths if path and os.path.isfile(path)]
        self._note("file", *files)
        if arguments and _cannot_be_observed(arguments, folder, files, os.environ if env is None else env):
            self._write("tree", self._root)

    def _by_the_project(self) -> bool:
        """Whether the project's own code is at work, and not a tool that looks for its own table."""
        frame: FrameType | None = sys._getframe(3)
        while frame and not self._is_the_projects(frame):
            frame = frame.f_back
        return frame is not None

    def _is_the_projects(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return file[:1] != "<" and frame.f_globals is not globals() and self._inside(file) is not None

    def _note(self, how: str, *paths: Any) -> None:
        for path in map(self._inside, paths):
            if path:
                self._write(how, path)

    def _inside(self, given: Any) -> str | None:
        """The absolute path, if it is one of the repository's."""
        try:
            path = os.fsdecode(given)
            path = path if path[:1] == "/" and "/.." not in path else os.path.abspath(path)
        except (TypeError, OSError):  # A descriptor, or the current folder is gone.
            return None
        if not f"{path}/".startswith(self._root) or path.startswith(self._elsewhere):
            return None
        if path not in self._known:
            counts = "\0" not in path and not any(map(is_cache, path[len(self._root) :].split("/")))
            self._known[path] = os.path.normpath(path) if counts else None
        return self._known[path]

    def _write(self, how: str, path: str) -> None:
        if (how, path) in self._seen or "NOXSHIP_OBSERVE_PAUSED" in os.environ:
            return
        self._seen.add((how, path))
        record = f"{how}\0{path}\0{'' if how == 'module' else stamp(how, path)}\0"
        try:  # A file for each process: on NFS, appends to one file get lost.
            file = os.open(f"{self._folder}/{os.uname()[1]}-{os.getpid()}.reads", _APPEND, 0o666)
        except FileNotFoundError:  # The step is over, and this process has outlived it.
            return
        os.write(file, os.fsencode(record))
        os.close(file)


def _cannot_be_observed(arguments: list[str], folder: str, files: list[str], env: Container[str]) -> bool:
    """Whether a command may read any file unseen. `files` are those of the repository that it names."""
    program = arguments[0]
    is_the_repositorys = "/" in program and os.path.abspath(os.path.join(folder, program)) in files
    if (is_the_repositorys and not program.endswith(".py")) or any(file.endswith(".sh") for file in files):
        return True
    is_python = os.path.basename(program).startswith("python")
    return is_python and ("-S" in arguments[1:3] or "NOXSHIP_OBSERVE_INTO" not in env)


_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT

if __name__ == "_noxship_observe":
    Recorder(os.environ["NOXSHIP_OBSERVE_ROOT"], os.environ["NOXSHIP_OBSERVE_INTO"]).install()
