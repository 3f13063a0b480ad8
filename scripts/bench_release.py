"""Releasing one package of 50 against one of 5, after an edit to it, with the environment built.

Run it with the Python that has noxship: .nox/runner/bin/python scripts/bench_release.py
"""

import itertools
import os
import tempfile
from pathlib import Path

from bench_runner import workspace
from timing import compare, nox, run, write

ROUNDS = 5


def releasing(folder, packages):
    """The package is `member1`, which needs `member0`, and which others need."""
    workspace(folder, packages)
    with (folder / "pyproject.toml").open("a") as file:
        file.write("[tool.noxship.version]\nindependent = true\n")
    write(folder, {".gitignore": ".nox\n__pycache__\n"})
    nox(folder, "-s", "lock")
    run("git", "add", "-A", cwd=folder)
    run("git", "commit", "-m", "Lock", cwd=folder)
    for number in range(packages):
        run("git", "tag", f"member{number}-v0.1.0", cwd=folder)
    edits = itertools.count()

    def release():
        write(folder, {"packages/member1/src/member1/__init__.py": f"ANSWER = 42\nEDIT = {next(edits)}\n"})
        run("git", "commit", "-am", "Edit", cwd=folder)
        nox(folder, "-s", "release", "--", "patch", "--package", "member1")

    return release


if __name__ == "__main__":
    for role in ("AUTHOR", "COMMITTER"):
        os.environ.update({f"GIT_{role}_NAME": "Bench", f"GIT_{role}_EMAIL": "bench@example.org"})
    with tempfile.TemporaryDirectory() as scratch:
        sides = {f"one of {n} packages": releasing(Path(scratch, str(n)), n) for n in (5, 50)}
        compare("nox -s release -- patch --package NAME", sides, ROUNDS)
