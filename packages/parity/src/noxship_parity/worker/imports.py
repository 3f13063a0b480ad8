"""Run code around the first import of a module, and import ahead what a script is going to."""

import ast
import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

SAFE_TO_SHARE = ("torch", "megatron", "transformers", "numpy")
"""Libraries that do not read the rank while they are imported. The trainer's own modules may."""


class _Watcher:
    def __init__(self, name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._name, self._before, self._after, self._finding = name, before, after, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:  # It may only be looked up, so the work waits until it is run.
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._before()
        self._loader.exec_module(module)
        sys.meta_path.remove(self)
        self._after()


def on_import(
    name: str, after: Callable[[], None] = lambda: None, before: Callable[[], None] = lambda: None
) -> None:
    """If the module is there already, only `after` is called, at once."""
    if name in sys.modules:
        after()
    else:
        sys.meta_path.insert(0, _Watcher(name, before, after))


def enter_folder_of(script: Sequence[str]) -> None:
    """As `python` does: a file imports from its own folder, and a module from the current one."""
    sys.path[0] = str(Path.cwd() if script[0] == "-m" else Path(script[0]).resolve().parent)


def import_ahead(script: Sequence[str]) -> None:
    """Run the imports of the shared libraries that stand at the top level of the script and its modules."""
    # Every optimizer imports the first, and it takes longer than torch itself.
    importlib.import_module("torch._dynamo")
    for statement in _imports(_source(script[1]) if script[0] == "-m" else Path(script[0]), set()):
        with contextlib.suppress(Exception):  # The rank will meet the error, and show it in its place.
            exec(ast.unparse(statement), {})


def _imports(file: Path | None, seen: set[Path]) -> Iterator[ast.stmt]:
    if file is None or file in seen:
        return
    seen.add(file)
    try:
        statements = ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            modules = {alias.name: ast.Import([alias]) for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            modules = {statement.module: statement}  # type: ignore[dict-item]
        else:
            continue
        for module, own in modules.items():
            yield from [own] if module.partition(".")[0] in SAFE_TO_SHARE else _imports(_source(module), seen)


def _source(module: str) -> Path | None:
    """The file of one of the trainer's own modules."""
    base = Path(sys.path[0], *module.split("."))
    return next(
        filter(Path.is_file, [base.with_suffix(".py"), base / "__main__.py", base / "__init__.py"]), None
    )
