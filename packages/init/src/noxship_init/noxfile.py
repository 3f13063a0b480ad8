"""What noxfile.py lacks for noxship's sessions to be in it."""

import ast
from collections.abc import Collection, Iterator

from noxship_core import UserError
from noxship_init.notes import Note, Place, Topic
from noxship_init.repository import Repository

FILE = "noxfile.py"
PREFIX = "ship-"


def addition(repository: Repository, sessions: Collection[str], notes: list[Note]) -> tuple[str, str]:
    """The text to append, and the prefix that the sessions then have."""
    text = repository.text(FILE) if (repository.root / FILE).exists() else ""
    try:
        module = ast.parse(text)
    except SyntaxError as error:
        raise UserError(
            Place(FILE, error.lineno or 0), f"not valid Python: {error.msg}", "Mend it."
        ) from None
    for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
        if ast.unparse(call.func) == "noxship.register" or (
            "from noxship import" in text and ast.unparse(call.func) == "register"
        ):
            return "", _keyword(call, "prefix") or ""
    if "# /// script" in text:
        notes.append(Note(Topic.GUESSED, Place(FILE), "add noxship to the dependencies in its script header"))
    prefix = PREFIX if any(name in sessions for name in _sessions(module)) else ""
    call_text = f'noxship.register(prefix="{prefix}")\n' if prefix else "noxship.register()\n"
    return (
        "\n\nimport noxship  # noqa: E402\n\n" if text.strip() else "import noxship\n\n"
    ) + call_text, prefix


def _sessions(module: ast.Module) -> Iterator[str]:
    for function in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)):
        for decorator in function.decorator_list:
            if "session" in ast.unparse(decorator):
                yield _keyword(decorator, "name") or function.name


def _keyword(call: ast.expr, name: str) -> str | None:
    values = (keyword.value for keyword in getattr(call, "keywords", []) if keyword.arg == name)
    return next((str(value.value) for value in values if isinstance(value, ast.Constant)), None)
