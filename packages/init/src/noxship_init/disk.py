"""The file system as a build would see it, as far as it holds the repository's own files."""

import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

CHECKOUT = "/__parent__/__checkout__"
"""Where the repository is taken to lie, and where a script is taken to start."""


def join(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def below(path: str, folder: str) -> str | None:
    """The way from `folder` down to `path`, if there is one."""
    inner = PurePosixPath(path)
    return str(inner.relative_to(folder)) if inner.is_relative_to(folder) else None


class Disk:
    def __init__(self, files: Iterable[str]) -> None:
        self._own = {"."}
        for path in files:
            while path and path not in self._own:
                self._own.add(path)
                path = posixpath.dirname(path)
        self._origins = {join(CHECKOUT, path): path for path in self._own}

    def origin(self, path: str) -> str | None:
        """The file or folder of the repository that lies at `path`."""
        return self._origins.get(path)

    def likely_origin(self, path: str) -> str | None:
        """As `origin`, or else by the path's end: a build may expect the repository anywhere."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts) - 1))
        return self.origin(path) or next(filter(self._own.__contains__, endings), None)

    def glob(self, pattern: str) -> list[str]:
        """The paths that match, in the shell's order."""
        if "*" not in pattern and "?" not in pattern:
            return [pattern] if pattern in self._origins else []
        folder = posixpath.dirname(pattern)
        if folder not in self._origins and (origin := self.likely_origin(folder)):
            self.copy(join(CHECKOUT, origin), folder)
        as_deep = (path for path in self._origins if path.count("/") == pattern.count("/"))
        return sorted(path for path in as_deep if fnmatchcase(path, pattern))

    def copy(self, source: str, target: str) -> None:
        """Note that `target` now holds what `source` does."""
        for path, origin in list(self._origins.items()):
            if path == source or path.startswith(f"{source}/"):
                self._origins[join(target, f".{path.removeprefix(source)}")] = origin

    @staticmethod
    def way_to(path: str) -> str | None:
        """A path in or beside the checkout, from its root."""
        near = path.startswith(f"{posixpath.dirname(CHECKOUT)}/")
        return posixpath.relpath(path, CHECKOUT) if near else None

    def is_folder(self, path: str) -> bool:
        return any(other.startswith(f"{path}/") for other in self._origins)
