"""The places where builds repeat an upstream's pin, and the folder that a release freezes."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq

from noxship.init.notes import Note, Place, Topic
from noxship.init.recipe import Recipe, Ref, version_in
from noxship.init.repository import Repository
from noxship.init.series import Upstream
from noxship.init.words import known


def repeated(
    repository: Repository, recipes: Sequence[Recipe], upstreams: Sequence[Upstream]
) -> list[dict[str, str]]:
    """The entries of `[[tool.noxship.pin]]`: each line that holds an upstream's pin as it is now."""
    files = sorted({file for recipe in recipes for file in (recipe.file, *recipe.scripts)})
    pins = [
        {"file": file, "text": text}
        for file in files
        for number, line in enumerate(repository.text(file).splitlines(), 1)
        for upstream in upstreams
        if (text := _pin(line, Place(file, number), upstream))
    ]
    return [pin for index, pin in enumerate(pins) if pin not in pins[:index]]


def disagreeing(upstreams: Sequence[Upstream]) -> Iterator[Note]:
    """These get no pin: `lock` would move such a build to a version that its patches are not for."""
    for upstream in upstreams:
        ours = upstream.source.ref
        for other in upstream.others:
            theirs = other.source.ref if other.source else ours
            if known(theirs.text) and not _same(ours, theirs):
                text = (
                    f"{upstream.name} is {theirs.text or 'not pinned'} here, and {ours.text} at {ours.place}"
                )
                doubt = "; only the remote can tell whether they are the same" * (
                    ours.is_commit != theirs.is_commit
                )
                yield Note(Topic.DISAGREES, theirs.place, text + doubt)
            if other.patches != upstream.patches:
                text = (
                    f"{upstream.name} gets {', '.join(other.patches)} here, not {', '.join(upstream.patches)}"
                )
                yield Note(Topic.DISAGREES, other.place, text)


def freeze(
    repository: Repository, upstreams: Sequence[Upstream], version: str | None, notes: list[Note]
) -> dict[str, str]:
    """`[tool.noxship.freeze]`, where the patches' folder has siblings that are named for versions."""
    folder = posixpath.commonpath(
        [posixpath.dirname(patch) for u in upstreams for patch in u.patches] or [""]
    )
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
    notes.append(Note(Topic.GUESSED, Place(f"{folder}/"), f"a release is taken to copy it to {target}"))
    return {"from": folder, "to": target}


def _shared_parts(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one.split("."), other.split("."))))


def _same(one: Ref, other: Ref) -> bool:
    if one.is_commit and other.is_commit:
        return one.text.startswith(other.text) or other.text.startswith(one.text)
    return (one.version or one.text) == (other.version or other.text)


def _pin(line: str, place: Place, upstream: Upstream) -> str | None:
    ref = upstream.source.ref
    literal, key = (ref.text, "commit") if len(ref.text) == 40 and ref.is_commit else (ref.version, "version")
    code = re.sub(r"(^|\s)#.*", "", line)
    if not literal or not (found := re.search(rf"(?<![\d.]){re.escape(literal)}(?!\.?\w)[\"']?", code)):
        return None
    before = re.split(r"&&|;|\|\|", code[: found.start()])[-1].lstrip()
    word = before.rpartition(" ")[2]
    sources = ref.sources.union(*(other.source.ref.sources for other in upstream.others if other.source))
    # Another package may have the same version, and a patch's own path is no pin.
    is_named = "=" in word and upstream.name.partition("-")[0] in word.lower()
    if key == "version" and (
        "/" in word.rpartition(":")[2] or not (is_named or (place in sources and "==" not in word))
    ):
        return None
    return before + found[0].replace(literal, f"{{upstream.{upstream.name}.{key}}}")
