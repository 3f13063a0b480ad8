"""Observed inputs, with real Python processes as the steps."""

import shutil
import sys
import textwrap

import pytest

from noxship.console import Console
from noxship.kinds import KINDS
from noxship_core import Environment, Finding, Project, Result, Step
from noxship_engine.gate import Gate
from noxship_engine.plan import Plan
from noxship_engine.runner import Runner


class Program:
    """A step that declares no input, and runs this code."""

    def __init__(self, root, code, *, meanwhile=lambda: None, stand_in=False):
        self.root, self.fingerprints = root, []
        here = Environment(name="a", python=sys.executable, interpreter="this one", stand_in=stand_in)

        def action(run):
            self.fingerprints.append(run.fingerprint)
            command = [sys.executable, "-c", textwrap.dedent(code)]
            status = run.log.run(command, cwd=run.project.root, env=run.environment("a").environ()).returncode
            meanwhile()
            return Result("", [Finding("failed", "", run.log.tail(), "")] * bool(status))

        env = Step(name="env-a", description="", action=lambda run: Result("", outputs=here))
        self.plan = Plan(KINDS, [env, Step(name="test-a", description="", action=action, needs=("env-a",))])

    def run(self):
        project = Project(self.root)
        return Runner(project, self.plan, Console(project), ["test-a"]).run()[-1]

    def problems(self, root=None):
        return [problem.message for problem in Gate(Project(root or self.root), self.plan).verdict().problems]


READERS = {
    "open": "open('lib/x.py').read()",
    "import": "import lib.x",
    "bytecode alone": "import lib.x",
    "fork": "import os; os.wait() if os.fork() else (open('lib/x.py'), os._exit(0))",
    "grandchild": "import os, sys; os.system(sys.executable + ' -m lib.x')",
    "another program's argument": "import subprocess; subprocess.run(['sh', '-c', 'cat lib/x.py'])",
    "after chdir": "import os; os.chdir('lib'); open('../lib/./x.py')",
    "copy": "import shutil; shutil.copyfile('lib/x.py', '/dev/null')",
}


@pytest.mark.parametrize("how", READERS)
def test_what_was_read_counts_and_nothing_else(repo, capsys, monkeypatch, how):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    program = Program(repo.write({"lib/x.py": "", "lib/y.py": ""}).root, READERS[how])
    if how == "bytecode alone":
        program.run()
        shutil.rmtree(repo.root / ".nox")
    assert program.run().verdict == "passed"
    repo.write({"lib/y.py": "# edited", "lib/z.py": "", "README.md": ""})
    assert program.run().reused
    repo.write({"lib/x.py": "# edited"})
    assert program.problems() == ["is stale: lib/x.py changed"]
    assert not program.run().reused
    assert "test-a: runs again: lib/x.py changed" in capsys.readouterr().out


def test_a_file_that_was_missing_counts_once_it_is_there(repo):
    program = Program(repo.root, "import configparser; configparser.ConfigParser().read('site.ini')")
    program.run()
    repo.write({"site.ini": ""})
    assert program.problems() == ["is stale: site.ini changed"]


def test_a_receipt_carries_its_reads_to_another_clone(repo, make_repo):
    repo.write({"x": "1", "local": "1", ".gitignore": "local"}).commit()
    program, clone = Program(repo.root, "open('x'), open('local')"), make_repo("clone", repo.root)
    assert program.run().receipt.result.evidence["read, though git ignores it"] == "local"
    shutil.copytree(repo.root / ".nox/noxship/receipts", clone.root / ".nox/noxship/receipts")
    assert program.problems(clone.root) == []
    assert program.problems(clone.write({"x": "2"}).root) == ["is stale: x changed"]


def test_a_file_above_the_project_counts(repo):
    repo.write({"inner/pyproject.toml": "[tool.noxship]", "x": "1"})
    program = Program(repo.root / "inner", "open('../x')")
    program.run()
    repo.write({"x": "2"})
    assert program.problems() == ["is stale: ../x changed"]


def test_an_edit_after_the_read_leaves_no_receipt(repo):
    program = Program(repo.write({"x": "1"}).root, "open('x')", meanwhile=lambda: repo.write({"x": "22"}))
    assert "x changed while it ran" in program.run().receipt.result.findings[0].message
    assert program.problems() == ["has no receipt"]


def test_its_own_outputs_do_not_make_a_step_stale(repo):
    code = "import os\nfor n in ('out', 'tmp'): open(n, 'w').write('x'), open(n).read()\nos.remove('tmp')"
    program = Program(repo.write({".gitignore": "out"}).root, code)
    assert program.run().verdict == "passed"
    assert program.run().reused


def test_partial_results_last_only_while_what_was_read_is_unchanged(repo):
    program = Program(repo.write({"x": "1"}).root, "open('x'); exit(1)")
    program.run(), program.run(), repo.write({"x": "22"}), program.run()
    first, second, third = program.fingerprints
    assert first == second != third


def test_a_steps_own_receipt_names_a_stand_in(repo):
    evidence = Program(repo.root, "", stand_in=True).run().receipt.result.evidence
    assert evidence == {"environment": "a, a stand-in: this one"}


def test_the_users_own_sitecustomize_still_runs(repo):
    repo.write({"site/sitecustomize.py": "open('x')", "x": "1"})
    start = "import os, subprocess, sys; os.environ['PYTHONPATH'] += ':site'"
    program = Program(repo.root, f"{start}; subprocess.run([sys.executable, '-c', ''])")
    assert program.run().receipt.observed.files() == ["site/sitecustomize.py", "x"]
