"""The life of a series, through real nox."""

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
