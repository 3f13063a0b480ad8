"""Running pytest in an environment, and reading what it did from its own JUnit report."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from msgspec import Struct

from noxship_core.outputs import Environment
from noxship_core.processes import Log

Outcome = Literal["passed", "failed", "error", "skipped"]
_OUTCOMES: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}


class Case(Struct, frozen=True):
    file: str
    name: str
    """Within the file, as in `TestPool::test_copy[2]`. Empty where the file could not be collected."""
    line: int
    outcome: Outcome
    message: str
    detail: str

    @property
    def id(self) -> str:
        return f"{self.file}::{self.name}" if self.name else self.file


class Report(Struct, frozen=True):
    status: int | None
    """pytest's exit status, or None if it ran out of time."""
    cases: list[Case]


def run_pytest(
    environment: Environment,
    arguments: Sequence[str],
    *,
    root: Path,
    junit: Path,
    log: Log,
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Report:
    """Run pytest from `root`. The cases' files are given from there."""
    junit.unlink(missing_ok=True)
    options = [f"--rootdir={root}", f"--junitxml={junit}", "-o", "junit_family=xunit1", "--color=no"]
    options += ["-o", f"cache_dir={junit.with_suffix('.cache')}"]
    env = environment.environ(variables)
    if "PYTEST_ADDOPTS" not in (variables or {}):
        env.pop("PYTEST_ADDOPTS", None)  # It could narrow the run unseen.
    command = [environment.python, "-m", "pytest", *options, *arguments]
    try:
        status = log.run(command, cwd=root, env=env, timeout=timeout).returncode
    except subprocess.TimeoutExpired:
        return Report(None, [])
    return Report(status, read_junit(junit, root))


def read_junit(path: Path, root: Path) -> list[Case]:
    try:
        return [_case(case, root) for case in ElementTree.parse(path).iter("testcase") if case.get("name")]
    except (OSError, ElementTree.ParseError):
        return []


def _case(element: ElementTree.Element, root: Path) -> Case:
    defined, scope = element.get("file", ""), element.get("classname", "")
    own = not scope or f"{scope}.".startswith(f"{_dotted(defined)}.")
    file = defined if own else _collected_from(scope, root) or defined
    classes = scope.removeprefix(_dotted(file)).split(".")
    name = "::".join(filter(None, [*classes, element.get("name")])) if scope else ""
    line = int(element.get("line", 0)) + 1 if file == defined else 1
    for part in element:
        if part.tag in _OUTCOMES:
            return Case(file, name, line, _OUTCOMES[part.tag], part.get("message", ""), part.text or "")
    return Case(file, name, line, "passed", "", "")


def _dotted(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def _collected_from(scope: str, folder: Path) -> str | None:
    """The file of an inherited or imported test. The report has it only with dots for its slashes."""
    parts = scope.split(".")
    for cut in range(1, len(parts) + 1):
        name, rest = ".".join(parts[:cut]), ".".join(parts[cut:])
        if name and (folder / name).is_dir() and (inner := _collected_from(rest, folder / name)):
            return f"{name}/{inner}"
        if (folder / f"{name}.py").is_file():
            return f"{name}.py"
    return None
