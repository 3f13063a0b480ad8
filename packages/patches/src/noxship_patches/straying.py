"""Changes that merged cleanly, and yet now sit in another class or function. No linter sees those."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from noxship_core import Finding
from noxship_patches import parsing
from noxship_patches.defects import PYTHON
from noxship_patches.diffs import printable
from noxship_patches.scopes import Scopes
from noxship_patches.store import Store


class Line(Struct, frozen=True):
    """One that a patch adds or removes."""

    text: str
    scope: str
    path: str
    number: int


def strays(store: Store, name: str, old: tuple[str, str], new: tuple[str, str]) -> list[Finding]:
    """`old` and `new` are the trees before and after one patch, on either upstream."""
    were, are = list(_lines(store, *old)), list(_lines(store, *new))
    balance = Counter((line.text, line.scope) for line in are)
    balance.subtract((line.text, line.scope) for line in were)
    left = defaultdict(list)
    for line in were:
        if balance[line.text, line.scope] < 0:
            left[line.text].append(line)

    findings: dict[str, Finding] = {}
    for line in are:
        if balance[line.text, line.scope] > 0 and left[line.text]:
            origin = min(left[line.text], key=lambda other: other.path != line.path)
            was, now = (f"`{each.scope}`" if each.scope else "the top level" for each in (origin, line))
            identity = printable(f"scope-changed:{name}:{line.path}:{line.scope}")
            words = (
                f"a change to {was} is now in {now}",
                "Check that it belongs there.",
                printable(line.text),
            )
            place = printable(f"{line.path}:{line.number}")
            findings.setdefault(identity, Finding(identity, place, *words, warning=True))
    return list(findings.values())


def _lines(store: Store, before: str, after: str) -> Iterator[Line]:
    """Files that cannot be parsed, such as those in conflict, yield none."""
    globs = [f"*{suffix}" for suffix in PYTHON]
    diff = store.git.output("diff-tree", "-p", "-U1", "-M", "--text", before, after, "--", *globs)
    entries = parsing.parse("the merged patch", diff, 1).entries if diff else []
    for mark, tree in (("-", before), ("+", after)):
        files = store.git.files(tree)
        paths = [(entry.old if mark == "-" else entry.new) or "" for entry in entries]
        for entry, path, content in zip(
            entries, paths, store.git.contents([*map(files.get, paths)]), strict=True
        ):
            changed = [line for hunk in entry.hunks for line in hunk.changed(mark) if _tells(line[1])]
            if changed and (scopes := Scopes(content)).known:
                yield from (Line(mark + text.rstrip(), scopes.at(n), path, n) for n, text in changed)


def _tells(text: str) -> bool:
    """Diffs slide over lone brackets and decorators, and a comment at a block's end has no clear scope."""
    return any(map(str.isalnum, text)) and not text.lstrip().startswith(("#", "@"))
