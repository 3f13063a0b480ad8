"""The project's files that still name the version or the commit that an upgrade has left."""

import re
from collections.abc import Mapping

from noxship_patches.config import Declared
from noxship_patches.diffs.model import decoded
from noxship_patches.edit.report import Note


def mentions(upstream: Declared, old: Mapping[str, str], new: Mapping[str, str]) -> list[Note]:
    """The first such line of each tracked file. `old` and `new` are the pins' names, as pins can use them."""
    gone = {key: name for key, name in old.items() if name != new.get(key) and re.search(r"\d", name)}
    commit = gone.pop("commit", "")
    names = {name for name in gone.values() if not commit.startswith(name)}
    if not (clues := [*names, *[commit[:7]] * bool(commit)]):
        return []
    # `0.5.1` is not in `0.5.12`, `10.5.1` or `0.5.1.post1`, but it is in `v0.5.1-cu129` and `0.5.1.patch`.
    whole = [rf"(?<![\d.])(?<![a-uw-zA-Z]){re.escape(name)}(?!\w|\.(\d|post|dev))" for name in names]
    named = re.compile("|".join(whole) or "(?!)")
    found = upstream.project.git.run("grep", "-zInF", "--no-color", "--no-column", *(f"-e{c}" for c in clues))
    notes: dict[str, Note] = {}
    for path, line, text in re.findall(r"([^\0]*)\0(\d+)\0(.*)\n", decoded(found.stdout)):
        short = any(map(commit.startswith, re.findall(r"[0-9a-f]{7,}", text)))
        if short or named.search(text):
            notes.setdefault(path, Note(path, int(line), [text.strip()[:100]]))
    return list(notes.values())
