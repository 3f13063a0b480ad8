"""What a patch file says, apart from how it was saved, and the same again as `git apply` reads it."""

import os

from msgspec import Struct


class Hunk(Struct, frozen=True):
    number: int
    """Among its file's hunks, from 1."""
    line: int
    """Where it stands in the patch file."""
    old_start: int
    new_start: int
    lines: list[str]
    """Each with its mark (space, `-`, `+` or `\\`) and its line end."""
    header: str = ""
    """Its `@@` line."""

    def side(self, marks: str) -> list[str]:
        """The lines with these marks, as they are in the file: `" -"` before the change, `" +"` after it."""
        following = [*self.lines[1:], ""]
        return [
            line[1:-1] if after.startswith("\\") else line[1:]
            for line, after in zip(self.lines, following, strict=True)
            if line[0] in marks
        ]

    def changed(self, mark: str) -> list[tuple[int, str]]:
        """The added (`+`) or removed (`-`) lines, each with its number in the file that has it."""
        lines = (line for line in self.lines if line[0] in (" ", mark))
        start = self.new_start if mark == "+" else self.old_start
        return [(number, line[1:]) for number, line in enumerate(lines, start) if line[0] == mark]

    def text(self) -> str:
        old, new = (sum(line[0] in marks for line in self.lines) for marks in (" -", " +"))
        return f"@@ -{self.old_start},{old} +{self.new_start},{new} @@\n{''.join(self.lines)}"


class Entry(Struct, frozen=True):
    """The change to one file. `old` is None for a new file, and `new` for a deleted one."""

    old: str | None
    new: str | None
    line: int
    details: list[str]
    """Git's lines about modes, renames and copies."""
    hunks: list[Hunk]
    binary: str = ""
    strip: int = 1
    """How many folders were taken off the paths as written."""

    @property
    def path(self) -> str:
        return self.old or self.new or ""

    def text(self) -> str:
        old, new = quote(f"a/{self.old or self.new}"), quote(f"b/{self.new or self.old}")
        names = f"--- {old if self.old else '/dev/null'}\n+++ {new if self.new else '/dev/null'}\n"
        body = names + "".join(hunk.text() for hunk in self.hunks) if self.hunks else self.binary
        return f"diff --git {old} {new}\n{''.join(self.details)}{body}"


class Patch(Struct, frozen=True):
    path: str
    header: str
    """All that comes before the first change."""
    entries: list[Entry]
    footer: str
    """The signature of a mail."""
    between: list[str] = []
    """The lines of text between its diffs, such as the messages of later mails."""

    @property
    def paths(self) -> set[str]:
        return {path for entry in self.entries for path in (entry.old, entry.new) if path}


def quote(path: str) -> str:
    """In the form that git reads whatever the path holds."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(path))
    return f'"{"".join(plain)}"'


def unquote(name: str) -> str:
    if not (len(name) > 1 and name[0] == name[-1] == '"'):
        return name
    return os.fsdecode(os.fsencode(name[1:-1]).decode("unicode_escape").encode("latin-1"))


def decoded(content: bytes) -> str:
    """Any bytes as text that `encoded` gives back unchanged."""
    return content.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def printable(text: str) -> str:
    """With escapes for the bytes that are not UTF-8, which a receipt could not hold."""
    return encoded(text).decode(errors="backslashreplace")


def split_lines(text: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, and like git, only `\\n` ends a line."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last)
