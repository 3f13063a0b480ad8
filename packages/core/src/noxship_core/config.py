"""Strict reading of TOML tables into typed structs."""

import re
import tomllib
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from noxship_core.errors import UserError, suggest
from noxship_core.files import read_text

T = TypeVar("T")


class Table(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    """Base of every table of the configuration. `__post_init__` may raise ValueError to refuse one."""


def read_toml(path: Path) -> dict[str, Any]:
    """The parsed file. The result is shared between callers: do not change it."""
    return _parse(read_text(path), path)


def parse_toml(text: str, place: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        fix = "Fix the syntax."
        if at := re.search(r"line (\d+), column (\d+)\)$", str(error)):
            # Pasted text brings characters that an editor shows as a space or a quote.
            found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
            if not found.isascii():
                fix = f"The character there is {unicodedata.name(found, ascii(found))}. Retype it in ASCII."
        raise UserError(place, f"not valid TOML: {error}", fix) from None


_parse = cache(parse_toml)


def decode(value: object, kind: type[T], place: str) -> T:
    """`value` as a `kind`, or an error that names the key at fault below `place`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `")
        path = path.partition("$")[2].rstrip("`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause):
            cause, fix = f"unknown key `{unknown[1]}`", suggest(unknown[1], _keys_at(kind, path))
        elif missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
            cause, fix = f"the key `{missing[1]}` is missing", "Add it."
        else:
            cause = re.sub(r" \| null|\bobject\b", lambda m: "table" if m[0] == "object" else "", cause)
            cause = cause[:1].lower() + cause[1:]
            fix = (
                "Correct it; docs/configuration.md lists every key."
                if "tool.noxship" in place
                else "Correct it."
            )
        raise UserError(place + path, cause, fix) from None


def _keys_at(kind: type, path: str) -> list[str]:
    """The keys of the table that `path`, such as `.build[0]`, leads to within `kind`."""
    from msgspec import inspect

    def fields(info: inspect.Type) -> dict[str, inspect.Type]:
        if isinstance(info, inspect.StructType):
            return {field.encode_name: field.type for field in info.fields}
        inner = [getattr(info, name, None) for name in ("item_type", "value_type", "type")]
        parts = filter(None, [*inner, *getattr(info, "types", ())])
        return {key: field for part in parts for key, field in fields(part).items()}

    keys = fields(inspect.type_info(kind))
    for key in re.findall(r"\.([\w-]+)", path):
        keys = fields(keys[key])
    return list(keys)
