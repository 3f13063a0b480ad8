"""`{placeholders}` in the configuration."""

import re
from collections.abc import Callable, Mapping

from noxship_core.errors import UserError, suggest

PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z][\w.-]*)\}")
"""Other braces, and a shell's `${name}`, are plain text."""

Placeholders = Callable[[], Mapping[str, str]]
"""Gives what the locks say, by name, such as `upstream.trainer.commit`. It fails if they are stale."""


def fill(text: str, values: Mapping[str, object], place: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise UserError(place, f"unknown placeholder {match[0]}", suggest(match[1], list(values)))
        return str(values[match[1]])

    return PLACEHOLDER.sub(value, text)
