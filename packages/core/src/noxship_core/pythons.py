"""A suite on several Pythons runs in one copy of its environment for each."""

import re
from typing import Any

from noxship_core.config import decode
from noxship_core.errors import UserError
from noxship_core.project import Project


def environment_name(environment: str, version: str) -> str:
    return f"{environment}-py{version}"


def requested(project: Project) -> list[tuple[str, str]]:
    """Each environment and version that a suite asks for."""
    found = []
    for name, suite in project.tables("test", dict[str, Any]).items():
        place = project.place(f"test.{name}.python")
        for version in decode(suite.get("python", []), list[str], place):
            if not re.fullmatch(r"3\.\d+(\.\d+)?", version):
                raise UserError(place, f"`{version}` is not a version of Python", 'Write it like "3.12".')
            found.append((str(suite.get("env", "default")), version))
    return list(dict.fromkeys(found))
