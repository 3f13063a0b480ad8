"""Running pytest in an environment, and reading what it did from its own JUnit report."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from msgspec import Struct

from noxship_core.handover import Environment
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
    return Report(status, read_junit(junit))


def read_junit(path: Path) -> list[Case]:
    try:
        return [_case(element) for element in ElementTree.parse(path).iter("testcase") if element.get("name")]
    except (OSError, ElementTree.ParseError):
        return []


def _case(element: ElementTree.Element) -> Case:
    file, scope = element.get("file", ""), element.get("classname", "")
    classes = scope.removeprefix(file.removesuffix(".py").replace("/", ".")).split(".")
    name = "::".join(filter(None, [*classes, element.get("name")])) if scope else ""
    line = int(element.get("line", 0)) + 1
    for part in element:
        if part.tag in _OUTCOMES:
            return Case(file, name, line, _OUTCOMES[part.tag], part.get("message", ""), part.text or "")
    return Case(file, name, line, "passed", "", "")
