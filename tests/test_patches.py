"""The life of a series, through real nox."""

import json
import shutil

import pytest

SOURCE = "def scale():\n    return 1\n\n\n# One\n# Two\n\n\ndef name():\n    return 'lib'\n"
PATCH = """\
Scale by two

--- a/lib.py
+++ b/lib.py
@@ -1,3 +1,3 @@
 def scale():
-    return 1
+    return 2

"""


@pytest.fixture
def upstream(make_repo):
    upstream = make_repo("upstream")
    for tag, text in (("v1", SOURCE), ("v2", SOURCE.replace("return 1", "return 1.0"))):
        upstream.write({"lib.py": text}).commit()
        upstream.git("tag", tag)
    return upstream


@pytest.fixture
def project(repo, upstream):
    repo.configure(
        f'[tool.noxship.upstream.lib]\ngit = "{upstream.root}"\nrev = "v1"\npatches = ["p/*.patch"]'
    )
    commit = upstream.git("rev-parse", "v1")
    return repo.write(
        {"p/a.patch": PATCH.encode(), "locks/upstream-lib.toml": f'rev = "v1"\ncommit = "{commit}"'}
    )


def test_a_defect_blocks_until_it_is_waived_and_a_stray_patch_is_noticed(project, tmp_path):
    project.write({"p/a.patch": PATCH.replace("return 2", "return two").encode()})
    assert 'finding = "undefined-name:lib:scale.two"' in project.nox("-s", "patches", fails=True)
    assert "now holds v1, patched" in project.nox("-s", "patch-apply", "--", "lib", str(tmp_path / "out"))

    project.configure('[[tool.noxship.waive]]\nfinding = "undefined-name:lib:scale.two"\nreason = "Injected"')
    assert "reused" in project.nox("-s", "patches")

    project.write({"p/b.diff": PATCH.encode()})
    assert "p/b.diff: is in no upstream's series" in project.nox("-s", "patches", fails=True)
    assert "p/b.diff: is in no" in project.nox("-s", "patch-apply", "--", "lib", str(tmp_path / "out"))
    assert "Did you mean `lib`?" in project.nox("-s", "patch-edit", "--", "libs", fails=True)


def test_edit_save_and_an_upgrade_through_a_conflict(project):
    work = ".nox/patch-work/lib/lib.py"
    project.commit()

    project.nox("-s", "patch-edit", "--", "lib")
    assert project.git("status", "--short", "--", ".nox") == ""
    project.write({work: SOURCE.replace("return 1", "return 3")})
    assert "wrote p/a.patch" in project.nox("-s", "patch-save", "--", "lib")
    project.commit()

    said = project.nox("-s", "patch-upgrade", "--", "lib", "v2", fails=True)
    assert "in conflict  lib.py" in said
    assert "Next: nox -s patch-save -- lib" in said
    assert project.git("diff") == ""

    project.write({work: SOURCE.replace("return 1", "return 3.0")})
    project.nox("-s", "patch-save", "--", "lib")
    assert project.read("p/a.patch").startswith("Scale by two\n\ndiff --git")
    assert "-    return 1.0\n+    return 3.0\n" in project.read("p/a.patch")
    assert "1 patch to 1 file of v2" in project.nox("-s", "patches")


def test_coverage_adds_up_across_clones_and_stops_a_tag(repo, make_repo):
    upstream = make_repo("upstream")
    metadata = '[project]\nname = "lib"\nversion = "1"\n[build-system]\nrequires = ["uv_build"]\n'
    upstream.write(
        {"pyproject.toml": f'{metadata}build-backend = "uv_build"\n', "src/lib/__init__.py": SOURCE}
    )
    upstream.commit()
    upstream.write({"src/lib/__init__.py": SOURCE.replace("return 1", "return 2").replace("'lib'", "'ours'")})
    repo.workspace(acme=[]).write({
        ".gitignore": ".nox\ndist\n__pycache__\n",
        "a.patch": f"{upstream.git('diff', '-U1')}\n".encode(),
        "probes/test_scale.py": "import lib\n\ndef test_scale():\n    assert lib.scale() == 2\n",
        "packages/acme/tests/test_name.py": """
            import subprocess, sys

            def test_name():
                subprocess.run([sys.executable, "-c", "import lib; lib.name()"], check=True)
        """,
    })  # fmt: skip
    repo.configure(f"""
        [tool.noxship.upstream.lib]
        git = "{upstream.root}"
        rev = "main"
        patches = ["a.patch"]
        probes = {{ paths = ["probes"] }}
        coverage = 100

        [tool.noxship.env.default]
        upstreams = ["lib"]
    """).nox("-s", "lock")
    repo.commit()

    said = repo.nox("-s", "release", "--", "patch", "--skip", "test=Elsewhere", fails=True)
    assert "only 50% of the added lines of `lib` ran" in said
    assert "a.patch:10: 0/1 ran; not src/lib/__init__.py:10" in said
    assert "Next: nox -s patch-coverage" in said
    assert "passing receipt: test-acme" in repo.nox("-s", "patch-coverage")

    job = make_repo("job", repo.root)
    job.nox("-s", "test")
    shutil.copy(job.root / ".nox/noxship/receipts/test-acme.json", repo.root / ".nox/noxship/receipts")

    said = repo.nox("-s", "patch-coverage", "--", "lib", "--json")
    hunks = json.loads(said[said.index("{") : said.rindex("}") + 1])["upstreams"]["lib"]["hunks"]
    assert [hunk["steps"] for hunk in hunks] == [["probes-lib"], ["test-acme"]]
    repo.nox("-s", "tag", "--", "patch")
    assert "coverage: 2 of 2 added lines of Python ran (100%)" in repo.git("tag", "--format=%(contents)")
    assert any("lines not run" in page.read_text() for page in repo.root.glob(".nox/noxship/evidence/*.html"))
