"""From commits back to patch files. A patch whose effect and message are unchanged keeps its bytes."""

import posixpath
import re
from collections.abc import Sequence

from noxship_core import UserError
from noxship_patches.apply.application import result_of
from noxship_patches.config import Declared
from noxship_patches.diffs import parser
from noxship_patches.diffs.messages import describes, header_for
from noxship_patches.diffs.model import encoded
from noxship_patches.edit.worktree import Commit
from noxship_patches.sources.store import Store


def patch_files(
    upstream: Declared, store: Store, base: str, commits: Sequence[Commit], refresh: bool
) -> dict[str, bytes]:
    """The content of each file that must be written. A commit that has no file yet is given one."""
    files: dict[str, bytes] = {}
    before = base
    for commit in commits:
        strip = upstream.series.strips.get(commit.path or "")
        old = parser.read(upstream.project.root, commit.path, strip) if commit.path else None
        tree, offsets = result_of(store, before, old) if old else (None, False)
        if not (old and tree == commit.tree and describes(old, commit.message)) or (refresh and offsets):
            commit.path = commit.path or _new_path(upstream, commit.message, [*files])
            diffstat = store.git("diff-tree", "-r", "-M", "--stat=72", "--summary", before, commit.tree)
            header, footer = header_for(old, commit.message, diffstat), old.footer if old else ""
            files[commit.path] = encoded(header) + _diff(store, before, commit.tree, strip) + encoded(footer)
            _check_round_trip(store, before, commit, files[commit.path], strip)
        before = commit.tree
    return files


def _diff(store: Store, before: str, after: str, strip: int | None) -> bytes:
    depth = 1 if strip is None else strip
    prefixes = (f"--src-prefix={'a/' * depth}", f"--dst-prefix={'b/' * depth}")
    options = ("-p", "-U3", "-M", "--binary", "--abbrev=12")
    return store.git.output("diff-tree", *options, *prefixes, before, after)


def _check_round_trip(store: Store, before: str, commit: Commit, content: bytes, strip: int | None) -> None:
    """A message that quotes a diff would be read back as a part of the patch."""
    try:
        tree, _ = result_of(store, before, parser.parse(str(commit.path), content, strip))
    except UserError:
        tree = None
    if tree != commit.tree:
        fix = "If the commit's message quotes a diff, indent that. Nothing was saved."
        raise UserError(commit.path, "would not be read back as the commit that it was made from", fix)


def _new_path(upstream: Declared, message: str, taken: Sequence[str]) -> str:
    """Beside the last patch, and numbered unless the others are not."""
    series, root = upstream.series, upstream.project.root
    like = [f"patches/{upstream.name}/", *upstream.config.patches, *series.paths][-1]
    folder = posixpath.normpath(re.split(r"[^/]*[*?]|[^/]*$", like)[0])
    stem = "-".join(re.findall(r"\w+", message.partition("\n")[0].lower()))[:60].strip("-") or "change"
    names = map(posixpath.basename, (*series.paths, *taken))
    numbers = [found[0] for name in names if (found := re.match(r"\d+", name))]
    if numbers or not series.paths:
        last = max(numbers, key=int, default="0000")
        stem = f"{int(last) + 1:0{len(last)}}-{stem}"
    while (path := posixpath.normpath(f"{folder}/{stem}.patch")) in taken or (root / path).exists():
        stem += "-2"
    return path
