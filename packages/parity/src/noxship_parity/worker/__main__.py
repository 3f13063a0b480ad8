"""Entry point: `python __main__.py ROLE ARGUMENTS`. A launcher's processes run it as they start."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

PACKAGE = "noxship_worker"
MODULES = {"serve": "server", "rank": "rank", "batch": "allocation", "torchrun": "allocation"}


def load_package() -> None:
    """Make this folder importable without its parent, which holds noxship's dependencies."""
    spec = importlib.util.spec_from_file_location(PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules.setdefault(PACKAGE, importlib.util.module_from_spec(spec))


load_package()
if __name__ == "__main__":
    # Workloads are imported from the repository's root, and our modules must not shadow theirs.
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(Path.cwd()), *(entry for entry in sys.path if Path(entry).resolve() != here)]
    role, *arguments = sys.argv[1:]
    getattr(importlib.import_module(f"{PACKAGE}.{MODULES[role]}"), role)(*arguments)
elif "NOXSHIP_CAPTURE" in os.environ:
    importlib.import_module(f"{PACKAGE}.startup").start(os.environ["NOXSHIP_CAPTURE"])
