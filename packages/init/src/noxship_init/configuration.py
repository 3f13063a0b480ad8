"""Adds tables to pyproject.toml. What is there keeps every byte, and nothing is added that does not load."""

import tomllib
from typing import Any

import tomlkit

from noxship_core import Project, UserError
from noxship_engine.plan import Plan
from noxship_init.notes import Note, Place, Topic
from noxship_init.repository import Repository

FILE = "pyproject.toml"

_WIDTH = 100


class Configuration:
    def __init__(self, repository: Repository, notes: list[Note]) -> None:
        self._repository, self._notes = repository, notes
        self._before = repository.text(FILE) if (repository.root / FILE).exists() else ""
        self.added = ""
        self.project: Project = repository.project
        self.plan = Plan.of(self.project)
        if not repository.configured:
            self._append("[tool.noxship]\n")

    def add(self, key: str, table: dict[str, Any]) -> None:
        """Add `[tool.noxship.KEY]`, unless it is empty."""
        if table:
            self._try(f"[tool.noxship.{key}]", table)

    def add_named(self, key: str, name: str, table: dict[str, Any]) -> None:
        self.add(f"{key}.{tomlkit.key(name).as_string()}", table)

    def add_entry(self, key: str, table: dict[str, Any]) -> None:
        self._try(f"[[tool.noxship.{key}]]", table)

    def _try(self, header: str, table: dict[str, Any]) -> None:
        text = f"{header}\n" + "".join(_assignment(key, value) for key, value in table.items())
        try:
            self._append(text)
        except UserError as error:
            self._notes.append(Note(Topic.LEFT_OUT, Place(FILE), f"{header}: {error.cause}"))

    def _append(self, text: str) -> None:
        added = f"{self.added}\n{text}"
        try:
            project = self._repository.project_of(tomllib.loads(f"{self._before}\n{added}"))
        except tomllib.TOMLDecodeError as error:
            raise UserError(FILE, f"a table cannot be added: {error}", "Write inline tables out.") from None
        self.plan, self.project, self.added = Plan.of(project), project, added


def _assignment(key: str, value: object) -> str:
    line = f"{key} = {_inline(value)}\n"
    if isinstance(value, list) and len(line) > _WIDTH:
        return f"{key} = [\n" + "".join(f"    {_inline(item)},\n" for item in value) + "]\n"
    return line


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{tomlkit.key(k).as_string()} = {_inline(v)}" for k, v in value.items()) + " }"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return str(tomlkit.item(value).as_string())
