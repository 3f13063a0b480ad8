"""From commits back to patch files. A patch whose effect and message are unchanged keeps its bytes."""

import posixpath
import re
from collections.abc import Sequence

from noxship_core import UserError
from noxship_patches import parsing
from noxship_patches.application import result_of
from noxship_patches.config import Declared
from noxship_patches.descriptions import describes, header_for
from noxship_patches.diffs import encoded
from noxship_patches.store import Store
from noxship_patches.worktree import Draft


def patch_files(
    upstream: Declared, store: Store, base: str, drafts: Sequence[Draft], refresh: bool
) -> dict[str, bytes]:
    """The content of each file that must be written. A draft that has no file yet is given one."""
    files: dict[str, bytes] = {}
    before = base
    for draft in drafts:
        strip = upstream.series.strips.get(draft.path or "")
        old = parsing.read(upstream.project.root, draft.path, strip) if draft.path else None
        tree, offsets = result_of(store, before, old) if old else (None, False)
        if not (old and tree == draft.tree and describes(old, draft.message)) or (refresh and offsets):
            draft.path = draft.path or _new_path(upstream, draft.message, [*files])
            diffstat = store.git("diff-tree", "-r", "-M", "--stat=72", "--summary", before, draft.tree)
            header, footer = header_for(old, draft.message, diffstat), old.footer if old else ""
            files[draft.path] = encoded(header) + _diff(store, before, draft.tree, strip) + encoded(footer)
            _prove(store, before, draft, files[draft.path], strip)
        before = draft.tree
    return files


def _diff(store: Store, before: str, after: str, strip: int | None) -> bytes:
    depth = 1 if strip is None else strip
    prefixes = (f"--src-prefix={'a/' * depth}", f"--dst-prefix={'b/' * depth}")
    return store.git.output(
        "diff-tree", "-p", "-U3", "-M", "--binary", "--abbrev=12", *prefixes, before, after
    )


def _prove(store: Store, before: str, draft: Draft, content: bytes, strip: int | None) -> None:
    """A message that quotes a diff would be read back as a part of the patch."""
    try:
        tree, _ = result_of(store, before, parsing.parse(str(draft.path), content, strip))
    except UserError:
        tree = None
    if tree != draft.tree:
        mend = "If the commit's message quotes a diff, indent that. Nothing was saved."
        raise UserError(draft.path, "would not be read back as the commit that it was made from", mend)


def _new_path(upstream: Declared, message: str, taken: Sequence[str]) -> str:
    """Beside the last patch, and numbered unless the others are not."""
    series, root = upstream.series, upstream.project.root
    like = [f"patches/{upstream.name}/", *upstream.config.patches, *series.paths][-1]
    folder = posixpath.normpath(re.split(r"[^/]*[*?]|[^/]*$", like)[0])
    stem = "-".join(re.findall(r"\w+", message.partition("\n")[0].lower()))[:60].strip("-") or "change"
    numbers = [
        found[0] for path in (*series.paths, *taken) if (found := re.match(r"\d+", posixpath.basename(path)))
    ]
    if numbers or not series.paths:
        last = max(numbers, key=int, default="0000")
        stem = f"{int(last) + 1:0{len(last)}}-{stem}"
    while (path := posixpath.normpath(f"{folder}/{stem}.patch")) in taken or (root / path).exists():
        stem += "-2"
    return path
