"""Requirements that name a place and not a version: git URLs, and paths."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from noxship_core.files import digest
from noxship_envs.metadata.pins import Pin
from noxship_envs.spec.paths import PathSource

_GIT_URL = re.compile(r"(git\+\w+://[^/\s]*/[^@#\s]*)(?:@([^#\s]+))?")
_PATH = re.compile(r"^(-e |[\w.-]+ @ |)((?:file://|[./]).*?|(?<=-e )[^:]+?|^[^-=@:;][^=@:;]*?)(?= ;|$)")
"""uv writes a folder in the project as a bare `lib`, which it would then look for on an index."""
_PASSWORD = re.compile(r"(?<=://)[^/@$]*:[^/@$]*@")


def commits(declared: Iterable[str], found: Iterable[Pin]) -> dict[str, str]:
    """For a lock's header: the commit that each git URL of the declaration has been resolved to."""
    resolved = {url[1]: url[2] for pin in found if (url := _GIT_URL.search(pin.requirement))}
    urls = filter(None, map(_GIT_URL.search, declared))
    return {f"git {digest(url[0])}": resolved[url[1]] for url in urls if url[1] in resolved}


def held(declared: Iterable[str], header: Mapping[str, str]) -> list[str]:
    """With the commits of an old lock in place of branches, which uv would follow at every resolution."""

    def hold(url: re.Match[str]) -> str:
        commit = header.get(f"git {digest(url[0])}")
        return f"{url[1]}@{commit}" if commit else url[0]

    return [_GIT_URL.sub(hold, line) for line in declared]


def local_path(pin: Pin, root: Path) -> Path | None:
    found = _PATH.match(pin.requirement)
    return Path(os.path.normpath(root / unquote(found[2].removeprefix("file://")))) if found else None


def anchored(pin: Pin, sources: Iterable[PathSource]) -> Pin:
    """uv writes a source's path as its pyproject.toml has it, which is from that file's folder."""
    found = _PATH.match(pin.requirement)
    same = [each for each in sources if found and Path(each.written) == Path(found[2]) != Path(each.target)]
    if not same:
        return pin
    target = next((each for each in same if each.owner in pin.via), same[0]).target
    return Pin(_PATH.sub(lambda found: f"{found[1]}./{target}", pin.requirement), pin.hashes, pin.via)


def portable(pin: Pin, root: Path) -> Pin:
    """Fit to be committed: with no password in it, and not the checkout's path."""
    requirement = _PASSWORD.sub("", pin.requirement)
    if (path := local_path(pin, root)) and path.is_relative_to(root):
        requirement = _PATH.sub(lambda found: f"{found[1]}./{path.relative_to(root)}", requirement)
    return Pin(requirement, pin.hashes, pin.via)
