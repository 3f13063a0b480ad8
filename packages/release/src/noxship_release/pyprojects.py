"""A pyproject.toml after a bump: its version and its requirements on siblings, and no other byte."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import Version

from noxship_core import UserError
from noxship_core.workspace import package_name
from noxship_release.numbering import dotted, parse

Key = tuple[str | int, ...]

_REQUIREMENTS: tuple[Key, ...] = (
    ("project", "dependencies"),
    ("project", "optional-dependencies"),
    ("dependency-groups",),
    ("build-system", "requires"),
    ("tool", "uv", "dev-dependencies"),
)
_CLAUSE = re.compile(r"(===|[=~<>!]=|[<>])(\s*)([\w.*+!-]+)")


def bumped(path: str, text: str, moving: Collection[str], old: Version, new: Version) -> str:
    """`moving` names the members that go from `old` to `new`."""
    if re.search("\r(?!\n)", text):
        raise UserError(path, "ends a line with a lone CR, which TOML forbids", "Save it with LF or CRLF.")
    strings = _strings(text)
    for key, value in strings.items():
        if key == ("project", "version") and package_name(strings.get(("project", "name"), "")) in moving:
            text = _replace(path, text, key, value, str(new))
        elif package_name(value) in moving and any(key[: len(start)] == start for start in _REQUIREMENTS):
            before = re.split("[;@]", value)[0]
            if (after := following(before, old, new)) is None:
                raise UserError(path, f"`{value}` rules out {new}", "Change that requirement.")
            text = _replace(path, text, key, before, after)
    return text


def following(requirement: str, old: Version, new: Version) -> str | None:
    """The requirement with its bounds moved along, or None if it cannot be made to admit `new`."""

    def follow(clause: re.Match[str]) -> str:
        operator, space, bound = clause.groups()
        tracks = operator in ("==", "===", ">=", "~=") and parse(bound) == old
        options = [*_moved(operator, bound, new), bound] if tracks else [bound, *_moved(operator, bound, new)]
        return operator + space + next((b for b in options if _admits(operator + b, new)), bound)

    moved = _CLAUSE.sub(follow, requirement)
    return moved if all(_admits(clause[0], new) for clause in _CLAUSE.finditer(moved)) else None


def _moved(operator: str, bound: str, new: Version) -> list[str]:
    """Bounds at `new` that are written as `bound` is, the closest likeness first."""
    if operator in ("!=", ">") or (version := parse(bound.removesuffix(".*"))) is None:
        return []
    epoch, size = f"{new.epoch}!" if new.epoch else "", len(version.release)
    release = (*new.release, *[0] * size)[:size]
    if operator == "<":  # `<2.0` holds the major version, and `<1.4` the minor one.
        held = max((index for index, number in enumerate(version.release) if number), default=0)
        return [epoch + dotted((*release[:held], release[held] + 1, *[0] * size)[:size])]
    short, suffix = epoch + dotted(release), str(new).removeprefix(new.base_version)
    if bound.endswith(".*"):
        return [f"{short}.*"]
    return [str(new)] if size >= len(new.release) else [short, short + suffix, str(new)]


def _admits(clause: str, version: Version) -> bool:
    try:
        return Specifier(clause).contains(version, prereleases=True)
    except InvalidSpecifier:
        return False


def _replace(path: str, text: str, key: Key, before: str, after: str) -> str:
    """Try each place where `before` stands, and keep the one that changes the value at `key` alone.

    tomlkit would move arrays of tables that other tables interrupt, as waivers often are.
    """
    strings = _strings(text)
    wanted = strings | {key: strings[key].replace(before, after, 1)}
    for match in re.finditer(re.escape(before), text):
        edited = text[: match.start()] + after + text[match.end() :]
        with suppress(tomllib.TOMLDecodeError):
            if _strings(edited) == wanted:
                return edited
    raise UserError(path, f"`{before}` is written with escapes", "Write it as a plain string.")


def _strings(text: str) -> dict[Key, str]:
    def walk(key: Key, value: Any) -> Iterator[tuple[Key, str]]:
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk((*key, name), item)

    return dict(walk((), tomllib.loads(text.removeprefix("\ufeff"))))
