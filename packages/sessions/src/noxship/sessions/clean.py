"""`clean`: what nothing uses any more, and its removal."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from noxship.context import Context, Session
from noxship_core import Project
from noxship_core.files import locked, remove_folder
from noxship_core.kinds import Unused


class _HeldError(Exception):
    """A running command holds it."""


def unused(project: Project) -> list[Unused]:
    return [each for kind in project.kinds for each in kind.unused(project)]


def clean(context: Context, options: Namespace) -> None:
    project, console = context.project, context.console
    rows, total = [], 0
    for each in unused(project):
        size = _size(each.path)
        try:
            _take(each, options.delete)
            state, total = "removed" if options.delete else "unused", total + size
        except _HeldError:
            state = "kept: a running command holds it"
        shown = each.path.relative_to(project.root) if each.path.is_relative_to(project.root) else each.path
        rows.append([each.what, _readable(size), str(shown), state])
    if not rows:
        console.say("Nothing is unused.")
        return
    console.table(["what", "size", "path", "state"], rows)
    console.say(f"{_readable(total)} {'removed' if options.delete else 'can be removed'}.")
    if not options.delete:
        console.next(project.command("clean", "--delete"))


def _take(item: Unused, delete: bool) -> None:
    def give_up() -> NoReturn:
        raise _HeldError

    with ExitStack() as held:
        for lock in item.locks:
            held.enter_context(locked(lock, give_up))
        if delete and (item.path.is_symlink() or item.path.is_file()):
            item.path.unlink()
        elif delete:
            # Out of its place first: a removal that is cut short must leave nothing that looks whole.
            remove_folder(item.path.rename(item.path.with_name(f"{os.urandom(4).hex()}.removed")))


def _size(path: Path) -> int:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]
    return sum(file.lstat().st_size for file in files if os.path.lexists(file))


def _readable(size: int) -> str:
    unit, factor = next(((u, f) for u, f in (("GB", 1e9), ("MB", 1e6)) if size >= f), ("kB", 1e3))
    return f"{size / factor:.1f} {unit}"


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("--delete", action="store_true", help="remove them, in place of listing them")


_DESCRIPTION = "List the environments, locks and cached builds that nothing uses"
SESSIONS = [Session("clean", _DESCRIPTION, clean, _options, optional=True)]
