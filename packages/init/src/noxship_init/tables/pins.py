"""The places where builds repeat an upstream's pin, and the folder that a release freezes."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq

from noxship_init.builds.recipe import Recipe, Ref, version_in
from noxship_init.notes import Note, Place, Topic
from noxship_init.repository import Repository
from noxship_init.shell.expansion import known
from noxship_init.tables.upstreams import Upstream

_STARTS_BUILDS = re.compile(r"(?i)(.*/)?(justfile|makefile|docker-bake\.hcl|(docker-)?compose\.ya?ml)")
_MOST_CONTEXT = 12
"""How many words of earlier commands a pin may take to tell its place from any other."""


def repeated(
    repository: Repository, recipes: Sequence[Recipe], upstreams: Sequence[Upstream]
) -> list[dict[str, str]]:
    """The entries of `[[tool.noxship.pin]]`: each place that holds an upstream's pin as it is now."""
    pins: dict[tuple[str, str], None] = {}
    builds = {file for recipe in recipes for file in (recipe.file, *recipe.scripts)}
    for file in sorted(builds.union(filter(_STARTS_BUILDS.fullmatch, repository.files))):
        script = repository.text(file)
        for upstream in (upstream for upstream in upstreams if upstream.source.ref.text):
            value, placeholder = _pinned(upstream)
            for found in re.finditer(rf"(?<![\d.]){re.escape(value)}(?!\.?\w)([\"']?)", script):
                before = script[: found.start()]
                place = Place(file, before.count("\n") + 1)
                if not _is_pin(before.rpartition("\n")[2], place, upstream):
                    continue
                if context := _context(before, value, script):
                    pins[file, context + placeholder + found[1]] = None
                else:
                    repository.note(Topic.LEFT_OUT, place, f"a pin on {value}: put it in a variable")
    return [{"file": file, "text": text} for file, text in pins]


def disagreeing(upstreams: Sequence[Upstream]) -> Iterator[Note]:
    """These get no pin: `lock` would move such a build to a version that its patches are not for."""
    for upstream in upstreams:
        name, ours = upstream.name, upstream.source.ref
        for other in upstream.others:
            theirs = other.source.ref if other.source else ours
            if known(theirs.text) and not _same(ours, theirs):
                text = f"{name} is {theirs.text or 'not pinned'} here, and {ours.text} at {ours.place}"
                if ours.is_commit != theirs.is_commit:
                    text += "; only the remote can tell whether they are the same"
                yield Note(Topic.DISAGREES, theirs.place, text)
            if other.patches != upstream.patches:
                text = f"{name} gets {', '.join(other.patches)} here, not {', '.join(upstream.patches)}"
                yield Note(Topic.DISAGREES, other.place, text)


def freeze(repository: Repository, upstreams: Sequence[Upstream], version: str | None) -> dict[str, str]:
    """`[tool.noxship.freeze]`, where the patches' folder has siblings that are named for versions."""
    folders = [posixpath.dirname(patch) for upstream in upstreams for patch in upstream.patches]
    folder = posixpath.commonpath(folders or [""])
    parent, name = posixpath.split(folder)
    frozen = re.compile(rf"({re.escape(posixpath.join(parent, ''))}[^/\d]*)(\d+\.\d[^/]*)/.*\.(patch|diff)")
    siblings = [found for file in repository.files if (found := frozen.fullmatch(file))]
    versions = {f"{{upstream.{u.name}.version}}": u.source.ref.version for u in upstreams}
    # The folders are taken to be named for the version that they resemble most.
    targets = [
        (_shared_parts(sibling[2], current), sibling[1] + placeholder)
        for placeholder, current in (versions | {"{version}": version}).items()
        for sibling in siblings
        if current
    ]
    if not name or version_in(name) or not targets:
        return {}
    _, target = max(targets, key=lambda pair: pair[0])
    repository.note(Topic.GUESSED, Place(f"{folder}/"), f"a release is taken to copy it to {target}")
    return {"from": folder, "to": target}


def _shared_parts(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one.split("."), other.split("."))))


def _same(one: Ref, other: Ref) -> bool:
    if one.is_commit and other.is_commit:
        return one.text.startswith(other.text) or other.text.startswith(one.text)
    return (one.version or one.text) == (other.version or other.text)


def _pinned(upstream: Upstream) -> tuple[str, str]:
    """The value to look for, and its placeholder."""
    ref = upstream.source.ref
    key = "version" if ref.version else "commit" if ref.is_commit and len(ref.text) == 40 else "rev"
    return ref.version or ref.text, f"{{upstream.{upstream.name}.{key}}}"


def _is_pin(line: str, place: Place, upstream: Upstream) -> bool:
    """Whether the value after `line` is the upstream's. Another package may have the same version."""
    ref, word = upstream.source.ref, line.rpartition(" ")[2]
    if re.search(r"(^|\s)#", line) or "/" in word.rpartition(":")[2]:  # A comment, or a patch's path.
        return False
    sources = ref.sources.union(*(other.source.ref.sources for other in upstream.others if other.source))
    is_named = "=" in word and upstream.name.partition("-")[0] in word.lower()
    return ref.is_commit or is_named or (place in sources and "==" not in word)


def _context(before: str, value: str, script: str) -> str | None:
    """`lock` rewrites whatever follows a pin's text, so `git checkout` alone will seldom do."""
    words = re.split(r"\s+", before)
    own = len(re.split(r"\s+", re.split(r"\n|&&|;", before)[-1].lstrip()))
    for count in range(own, own + _MOST_CONTEXT):
        text = " ".join(words[-count:])
        others = re.escape(text).replace("\\ ", r"\s+") + f"(?!\\s|{re.escape(value)})"
        if not re.search(others, script):
            return text
    return None
