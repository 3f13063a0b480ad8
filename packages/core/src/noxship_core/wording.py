"""Numbers and lists in messages."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """`1 file`, `2 patches`."""
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 2 more`."""
    shown, rest = _first(names, most)
    return " ".join([", ".join(shown), *rest])


def listing(lines: Iterable[str], most: int = 10) -> str:
    """As `listed`, with one to a line."""
    shown, rest = _first(lines, most)
    return "\n".join(shown + rest)


def _first(items: Iterable[str], most: int) -> tuple[list[str], list[str]]:
    items = list(items)
    return items[:most], [f"and {len(items) - most} more"] if len(items) > most else []


def clipped(text: str, most: int) -> str:
    """At most about `most` characters: the start and the end."""
    if len(text) <= most:
        return text
    return f"{text[: most * 2 // 3]} [{len(text) - most:,} more characters] {text[-(most // 3) :]}"
