"""Entry point: `python __main__.py ROLE ARGUMENTS`."""

import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE = "noxship_worker"
MODULES = {"serve": "server", "rank": "rank", "batch": "allocation", "torchrun": "allocation"}


def load_package() -> None:
    """Make this folder importable without its parent, which holds noxship's dependencies."""
    here = Path(__file__).resolve().parent
    # Workloads are imported from the repository's root, and our modules must not shadow theirs.
    sys.path[:] = [str(Path.cwd()), *(entry for entry in sys.path if Path(entry).resolve() != here)]
    spec = importlib.util.spec_from_file_location(PACKAGE, here / "__init__.py")
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)


if __name__ == "__main__":
    load_package()
    role, *arguments = sys.argv[1:]
    getattr(importlib.import_module(f"{PACKAGE}.{MODULES[role]}"), role)(*arguments)
