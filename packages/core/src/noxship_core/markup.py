"""Users' text, made safe to put into Markdown."""

import re
from collections.abc import Iterable, Sequence


def markdown(text: str) -> str:
    """One line that renders as `text` does."""
    return re.sub(r"[\\`*_\[\]<>|&#~!$@]", r"\\\g<0>", " ".join(text.split()))


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(markdown, line))} |" for line in lines)
