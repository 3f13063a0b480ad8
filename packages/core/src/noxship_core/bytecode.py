"""Bytecode that would hide an edit.

Python and pytest trust a .pyc while its source has the same size and the same second as its time.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from noxship_core.files import remove_folder


def remove_stale(root: Path, paths: Iterable[str]) -> None:
    """Beside these files, and within those that are submodules."""
    paths = list(paths)
    folders = {
        root / folder for folder in {path.rpartition("/")[0] for path in paths if path.endswith(".py")}
    }
    for path in filter(Path.is_dir, (root / path for path in paths if not path.endswith(".py"))):
        if not path.is_symlink():
            folders.update(Path(at).parent for at, _, _ in os.walk(path) if at.endswith("/__pycache__"))
    for folder in folders:
        with suppress(OSError):  # A read-only checkout has no edits to hide.
            _remove_emptied_packages(folder)
            _remove_older_than_source(folder)


def _remove_older_than_source(folder: Path) -> None:
    """By the time of the source's last change, which no tool can set back."""
    for file in Path(cache_from_source(folder / "any.py")).parent.glob("*.pyc"):
        source = folder / f"{file.name.partition('.')[0]}.py"
        with suppress(FileNotFoundError):
            if max(source.stat().st_ctime_ns, source.lstat().st_ctime_ns) >= file.stat().st_mtime_ns:
                file.unlink()


def _remove_emptied_packages(folder: Path) -> None:
    """git leaves the folder of a deleted package for its bytecode, and Python imports it as a namespace."""
    for child in (Path(entry) for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)):
        files = (file for file in child.rglob("*") if not file.is_dir())
        if any(child.glob("__pycache__/*.pyc")) and all(file.parent.name == "__pycache__" for file in files):
            remove_folder(child)
