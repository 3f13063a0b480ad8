"""Which tests pytest will run, as far as its arguments and its settings files tell."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from noxship_core.demands import Tests
from noxship_core.errors import UserError
from noxship_core.project import Project
from noxship_core.workspace import setting

TEST_NAMES = ("test_*.py", "*_test.py")
"""pytest's default for `python_files`."""

_SECTIONS = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), "pytest"),
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
_FILTER = re.compile(
    r"(?:^| )(?:-[xqvs]*([km])|(--deselect|--ignore-glob|--ignore|--splits|--num-shards|--last-failed|--lf"
    r"|--testmon|--picked|-c|(?:-o|--override-ini)(?=[ =]?(?:python_|norecursedirs))))[ =]?(.*?)(?= -|$)"
)


def selection(
    project: Project,
    paths: Sequence[str],
    arguments: Sequence[str],
    variables: Mapping[str, str],
    without: Sequence[str] = (),
) -> Tests:
    """What `pytest ARGUMENTS PATHS` runs from the project's root."""
    settings = _settings(project, paths)
    standing = _filters(_words(settings.get("addopts")))
    ignored = [os.path.normpath(value) for option, value in standing if option == "--ignore"]
    ignored += [
        os.path.normpath(f"{path}/**/{name}")
        for path in paths
        for name in _words(settings.get("norecursedirs"))
    ]
    filters = [each for each in standing if each[0] != "--ignore"]
    filters += [(key, " ".join(_words(settings[key]))) for key in settings if key in _NAMING]
    filters += _filters(_words(variables.get("PYTEST_ADDOPTS"))) + _filters(arguments)
    # pytest heeds only the last -k and the last -m.
    heeded = {
        option if option in ("-k", "-m") else (option, value): f"{option} {value}"
        for option, value in filters
    }
    names = tuple(_words(settings.get("python_files"))) or TEST_NAMES
    return Tests(tuple(paths), (*without, *ignored), names, tuple(heeded.values()))


_NAMING = ("python_classes", "python_functions")


def _filters(arguments: Sequence[str]) -> list[tuple[str, str]]:
    return [(long or f"-{short}", value) for short, long, value in _FILTER.findall(" ".join(arguments))]


def _words(value: object) -> list[str]:
    with suppress(ValueError):  # pytest refuses a quote that is left open.
        return list(map(str, value)) if isinstance(value, list) else shlex.split(str(value or ""))
    return []


def _settings(project: Project, paths: Sequence[str]) -> dict[str, Any]:
    """Those of the nearest file that has any, from the folder that all the paths share upward."""
    shared = PurePosixPath(os.path.commonpath([re.split(r"[^/]*[*?]", path)[0] for path in paths]))
    for folder in (*(f"{each}/" for each in (shared, *shared.parents)), *project.folders_above):
        for name, section in _SECTIONS.items():
            if project.reader.is_file(file := f"{folder}{name}".removeprefix("./")):
                found = _section(project, file, section)
                if isinstance(found, dict) or "pytest" in name:
                    return found if isinstance(found, dict) else {}
    return {}


def _section(project: Project, file: str, section: str) -> object:
    from configparser import Error, RawConfigParser

    with suppress(UserError, Error, KeyError, AttributeError):  # pytest reports a file that it cannot read.
        if file.endswith(".toml"):
            table = setting(project.reader.toml(file), section)
            return table.get("ini_options", table)
        parser = RawConfigParser(strict=False)
        parser.read_string(project.reader.text(file))
        return dict(parser[section])
    return None
