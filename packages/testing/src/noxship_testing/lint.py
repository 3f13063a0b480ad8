"""The step `lint`: the repository's pre-commit hooks, on every file."""

import os
import re
import sys

from noxship_core import Finding, Project, Result, Run, Step
from noxship_core.snapshot import Snapshot
from noxship_core.wording import listing

CONFIG = ".pre-commit-config.yaml"

# `--all-files` misses untracked files, for which the receipt answers too, and a command line is too
# short for the names of a large repository. So they are passed in a file.
_PRE_COMMIT = """
import os, pathlib, sys, pre_commit.main
files = os.fsdecode(pathlib.Path(sys.argv[1]).read_bytes()).split("\\0")
sys.exit(pre_commit.main.main(["run", "--color=never", "--files", *files]))
"""


def steps(project: Project) -> list[Step]:
    step = Step(
        name="lint",
        kind="lint",
        description="Run the pre-commit hooks",
        action=_lint,
        needs=("env-default",),
        inputs=(".",),
        touches_inputs=True,
    )
    return [step] if (project.root / CONFIG).exists() else []


def _lint(run: Run) -> Result:
    env = run.environment("default").environ()
    env.pop("SKIP", None)  # pre-commit would pass over the hooks that it names.
    files = run.folder / "files"
    files.write_bytes(os.fsencode("\0".join(f"./{path}" for path in Snapshot(run.project).files("."))))
    command = [sys.executable, "-P", "-c", _PRE_COMMIT, str(files)]
    status = run.log.run(command, cwd=run.project.root, env=env).returncode

    output = run.log.path.read_text(errors="replace")
    _, *parts = re.split(r"(?m)^(\S.*?)\.+(?:\(no files to check\))?(Passed|Failed|Skipped)$", output)
    reports = (part.strip().splitlines() for part in parts[2::3])
    hooks = list(zip(parts[::3], parts[1::3], reports, strict=True))
    fix = "Fix what it reports, or commit what it rewrote."
    findings = [
        Finding(f"lint:{name}", CONFIG, f"the hook `{name}` failed", fix, listing(said, 40), waivable=False)
        for name, verdict, said in hooks
        if verdict == "Failed"
    ]
    if status and not findings:
        raise run.log.error(CONFIG, "pre-commit could not run the hooks", "Fix what it reports.")
    passed = sum(verdict == "Passed" for _, verdict, _ in hooks)
    summary = f"{passed} of {passed + len(findings)} hooks passed"
    return Result(summary, findings, counts={"passed": passed, "failed": len(findings)})
