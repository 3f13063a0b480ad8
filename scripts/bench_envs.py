"""Rebuilding an environment against micromamba and pip, and leaving one alone against an empty nox session.

Run it with the Python that has noxship, and with micromamba on PATH:
.nox/runner/bin/python scripts/bench_envs.py
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from timing import NOXFILE, commit, compare, empty_session, nox, run, write

# The packages of this repository's `cpu`, and pip.
PYPROJECT = """\
[tool.noxship.env.bench]
conda = ["python=3.12", "pytorch * cpu_generic*", "numpy", "pip"]
requirements = ["megatron-core==0.16.1", "safetensors"]
"""


def main(scratch):
    if not shutil.which("micromamba"):
        sys.exit("This benchmark needs micromamba on PATH.")
    project, theirs = scratch / "project", scratch / "theirs"
    ours = project / ".nox/noxship/envs/bench"
    write(project, {"noxfile.py": NOXFILE, "pyproject.toml": PYPROJECT})
    commit(project)
    nox(project, "-s", "lock")
    nox(project, "-s", "env-bench")

    def noxship():
        nox(project, "-s", "env-bench")

    compare("Nothing changed", {"empty nox session": empty_session(scratch), "nox -s env-bench": noxship}, 21)

    # The other side gets the very same files, so it solves nothing either.
    urls = [json.loads(record.read_text())["url"] for record in ours.glob("conda/conda-meta/*.json")]
    write(scratch, {"explicit.txt": "\n".join(["@EXPLICIT", *urls])})

    def script(bytecode):
        create = ("create", "--yes", "--prefix", theirs, "--file", scratch / "explicit.txt")
        run("micromamba", *create, *([] if bytecode else ["--no-pyc"]))
        install = ("install", "--no-deps", "--requirement", project / "locks/bench.txt")
        run(theirs / "bin/python", "-m", "pip", *install, *([] if bytecode else ["--no-compile"]))

    def delete():
        for folder in (ours, theirs):
            shutil.rmtree(folder, ignore_errors=True)

    sides = {
        "nox -s env-bench, with its audit": noxship,
        "micromamba, then pip": lambda: script(bytecode=True),
        "the same, compiling no bytecode": lambda: script(bytecode=False),
    }
    compare("Rebuilding from warm caches", sides, 3, before=delete)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
