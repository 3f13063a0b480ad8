"""Bringing the configuration into line with a saved series, with its comments and line ends kept."""

import posixpath
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from noxship_core.files import encode_like, read_text
from noxship_core.globs import glob_regex
from noxship_patches.config import Declared
from noxship_patches.series import quilt_entry


def configuration(upstream: Declared, paths: Sequence[str], keys: Mapping[str, str]) -> dict[str, bytes]:
    """The files to write so that the upstream has these keys, and these patches in this order."""
    entries, series, root = upstream.config.patches, upstream.series, upstream.project.root
    changes: dict[str, object] = {k: v for k, v in keys.items() if v != getattr(upstream.config, k)}
    files = {}
    if list(paths) != series.paths:
        if len(entries) == 1 and series.lists:
            [listing] = series.lists
            files[listing] = _edited(root / listing, partial(_quilt, posixpath.dirname(listing), paths))
        elif not (len(entries) == 1 and _finds(entries[0], paths)):
            changes["patches"] = tomlkit.item(list(paths)).multiline(len(paths) > 1)
    if changes:
        files["pyproject.toml"] = _edited(root / "pyproject.toml", partial(_table, upstream.name, changes))
    return files


def _finds(glob: str, paths: Sequence[str]) -> bool:
    matches = glob_regex(posixpath.normpath(glob)).fullmatch
    return bool(paths) and sorted(paths) == list(paths) and all(map(matches, paths))


def _edited(file: Path, edit: Callable[[str], str]) -> bytes:
    content = file.read_bytes()
    return BOM_UTF8 * content.startswith(BOM_UTF8) + encode_like(edit(read_text(file)), content)


def _table(name: str, changes: Mapping[str, object], text: str) -> str:
    document: Any = tomlkit.parse(text)
    for key, value in changes.items():
        document["tool"]["noxship"]["upstream"][name][key] = value
    return tomlkit.dumps(document)


def _quilt(folder: str, paths: Sequence[str], text: str) -> str:
    """A comment moves with the patch below it."""
    blocks, comments = {}, ""
    for line in text.splitlines():
        comments += f"{line}\n"
        if entry := quilt_entry(line):
            blocks[posixpath.normpath(posixpath.join(folder, entry["name"]))], comments = comments, ""
    lines = (blocks.get(path, f"{posixpath.relpath(path, folder or '.')}\n") for path in paths)
    return "".join(lines) + comments
