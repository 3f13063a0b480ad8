"""Which patch files an upstream has, in which order: from a list, globs and quilt's `series` files."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from noxship_core import Finding, Project, UserError
from noxship_core.files import read_text

SUFFIXES = (".patch", ".diff")
_QUILT_LINE = re.compile(r"(?P<name>.+?)(?:\s+-p(?P<strip>\d+))?(?P<other>(?:\s+-\w+)*)")


class Series(Struct):
    strips: dict[str, int | None] = {}
    """For each patch in order, how many folders its paths begin with, or None to tell from the patch."""
    lists: list[str] = []
    """The quilt files that name them."""
    findings: list[Finding] = []

    @property
    def paths(self) -> list[str]:
        return list(self.strips)


def resolve(project: Project, name: str, entries: Sequence[str]) -> Series:
    """A patch that is named twice keeps its first place, so `["first.patch", "*.patch"]` works."""
    key, series = f"upstream.{name}.patches", Series()
    table = project.place(key)

    def add(path: str, place: str, strip: int | None = None) -> None:
        if (project.root / path).is_file():
            series.strips.setdefault(path, strip)
            return
        folder = (project.root / path).is_dir()
        message = f"`{path}` is a folder" if folder else f"the patch `{path}` does not exist"
        fix = f"Write `{path}/*.patch`." if folder else "Restore the file, or take it out of the series."
        series.findings.append(Finding(f"missing-patch:{name}:{path}", place, message, fix, waivable=False))

    for entry in (project.inside(entry, key) for entry in entries):
        if set(entry) & set("*?"):
            matches = _glob(project, entry)
            for path in matches:
                add(path, table)
            if not matches:
                message, fix = f"`{entry}` matches no file", "Correct the glob, or remove it."
                series.findings.append(Finding(f"empty-glob:{name}:{entry}", table, message, fix))
        elif posixpath.basename(entry) == "series" and (project.root / entry).is_file():
            series.lists.append(entry)
            for path, place, strip in _quilt(project, entry):
                add(project.inside(path, key), place, strip)
        else:
            add(entry, table)
    return series


def unused(project: Project, series: Series, used: Collection[str]) -> list[str]:
    """The patch files that lie beside `series` and are not among `used`."""
    folders = {posixpath.dirname(path) for path in (*series.lists, *series.paths)}
    beside = (posixpath.join(top, file.name) for top in folders for file in (project.root / top).iterdir())
    return sorted(path for path in beside if path.endswith(SUFFIXES) and path not in used and _shown(path))


def quilt_entry(line: str) -> re.Match[str] | None:
    """None for a comment or a blank line."""
    return _QUILT_LINE.fullmatch(re.sub(r"(^|\s)#.*", "", line).strip())


def _glob(project: Project, pattern: str) -> list[str]:
    try:
        files = [file for file in project.root.glob(pattern) if not file.is_dir()]
    except ValueError:  # `**` within a name
        return []
    return sorted(filter(_shown, (file.relative_to(project.root).as_posix() for file in files)))


def _shown(path: str) -> bool:
    """Editors and macOS leave hidden files with the same suffix."""
    return not posixpath.basename(path).startswith(".")


def _quilt(project: Project, path: str) -> Iterator[tuple[str, str, int]]:
    for number, line in enumerate(read_text(project.root / path).splitlines(), 1):
        if entry := quilt_entry(line):
            place = f"{path}:{number}"
            if option := entry["other"].strip():
                raise UserError(place, f"the option `{option}` is not supported", "Only `-pN` is.")
            yield posixpath.join(posixpath.dirname(path), entry["name"]), place, int(entry["strip"] or 1)
