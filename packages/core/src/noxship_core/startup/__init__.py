"""Runs files of ours at the start of each Python process of a step, however deep it is among the children.

A variable NOXSHIP_STARTUP_NAME names each file. Those files run in the user's interpreter, so they use only
the standard library, and nothing that Python 3.8 lacks.
"""

import os
from collections.abc import Mapping
from pathlib import Path

LOADER = Path(__file__).parent / "path" / "sitecustomize.py"
"""Python finds it through PYTHONPATH. If a launcher resets that, an environment's .pth file runs it."""


def hook(name: str, file: str | Path) -> dict[str, str]:
    """The variable that has `file` run, with `__name__` set to `_noxship_NAME`."""
    return {f"NOXSHIP_STARTUP_{name.upper()}": str(file)}


def activated(env: Mapping[str, str]) -> dict[str, str]:
    """All of a process's variables, and what it takes for their hooks to run."""
    if not any(name.startswith("NOXSHIP_STARTUP_") for name in env):
        return dict(env)
    path = dict.fromkeys([str(LOADER.parent), *filter(None, [env.get("PYTHONPATH")])])
    return {**env, "NOXSHIP_STARTUP": str(LOADER), "PYTHONPATH": os.pathsep.join(path)}
