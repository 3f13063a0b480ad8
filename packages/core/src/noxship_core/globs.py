"""Which paths a configured file, folder or glob names."""

import re
from collections.abc import Iterable
from functools import cache


@cache
def glob_regex(pattern: str, below: bool = True) -> re.Pattern[str]:
    """Matches the paths that a glob names and, with `below`, everything in the folders that it names."""
    wildcards = {r"\*\*/": "(?:.*/)?", r"\*\*": ".*", r"\*": "[^/]*", r"\?": "[^/]"}
    regex = re.sub(r"\\\*\\\*/?|\\[*?]", lambda match: wildcards[match[0]], re.escape(pattern))
    return re.compile(f"{regex}(?:/.*)?" if below else regex, re.DOTALL)


def is_glob(path: str) -> bool:
    return "*" in path or "?" in path


def within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def covered(path: str, patterns: Iterable[str]) -> bool:
    """Whether one of these files, folders and globs names `path`."""
    return any(glob_regex(p).fullmatch(path) if is_glob(p) else within(path, p) for p in patterns)
