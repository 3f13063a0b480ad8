import shutil
from zipfile import ZipFile

import pytest

from noxship_core import UserError

LOW = "packages/low/src/low/__init__.py"


def dist(repo):
    return sorted(path.name for path in (repo.root / "dist").glob("[!.]*"))


@pytest.fixture
def low(releaser):
    releaser.repo.workspace(low=[]).configure("[tool.noxship.release]\n").commit()
    return releaser


def test_siblings_come_from_the_wheels_just_built(releaser, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    repo = releaser.repo.workspace(low=[], top=["low==0.1.0"])
    repo.write({"packages/top/src/top/__init__.py": "import low\n"}).commit()
    releaser.release()
    files = [f"{name}-0.2.0{end}" for name in ("low", "top") for end in ("-py3-none-any.whl", ".tar.gz")]
    assert dist(repo) == files
    assert repo.git("status", "--porcelain") == ""
    assert "- imported low, top" in repo.git("cat-file", "tag", "v0.2.0")

    for folder in ("dist", ".nox"):
        shutil.rmtree(repo.root / folder)
    releaser.release()
    assert (dist(repo), repo.git("tag")) == (files, "v0.2.0")


@pytest.mark.parametrize(
    ("listed", "said"),
    [("top", "requires the member low, which is not built"), ("tpo", "Did you mean `top`")],
)
def test_a_sibling_is_never_sought_on_an_index(releaser, listed, said):
    repo = releaser.repo.workspace(low=[], top=["low"])
    repo.configure(f'[tool.noxship.release]\npackages = ["{listed}"]').commit()
    with pytest.raises(UserError, match=said):
        releaser.release()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({LOW: "import pytest"}, "No module named 'pytest'"),
        ({LOW: "import low.own", "packages/low/src/low/own.py": "", ".gitignore": "own.py"}, "'low.own'"),
        ({LOW: "__version__ = '.'.join('010')"}, r"low\.__version__ is 0\.1\.0"),
        ({LOW: "raise SystemExit(0)"}, "fail their import"),
        ({LOW: None}, "cannot be built"),
    ],
)
def test_a_broken_package_changes_nothing(low, files, said):
    low.repo.write(files).commit()
    before = low.state()
    with pytest.raises(UserError, match=said):
        low.release()
    assert low.state() == before


def test_no_deps_excuses_an_absent_dependency_and_nothing_else(releaser, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    repo = releaser.repo.workspace(low=["heavy-stack"]).write({LOW: "import heavy_stack"})
    repo.commit()
    with pytest.raises(UserError, match="no-deps = true"):
        releaser.release()
    repo.configure("[tool.noxship.release]\nno-deps = true\nsdist = false").commit()
    releaser.release()
    assert "low imported as far as heavy_stack" in repo.git("cat-file", "tag", "v0.2.0")
    assert dist(repo) == ["low-0.2.0-py3-none-any.whl"]
    repo.write({LOW: "import low.absent"}).commit()
    with pytest.raises(UserError, match=r"'low\.absent'"):
        releaser.release()


def test_a_submodules_files_reach_the_wheel(low, make_repo):
    inner = make_repo("inner").write({"kernel.py": "FAST = True\n"})
    inner.commit()
    folder = "packages/low/src/low/kernels"
    low.repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.root), folder)
    low.repo.commit()
    low.repo.write({f"{folder}/new.py": ""})
    assert low.problems()["dirty"].detail == folder
    low.repo.write({f"{folder}/new.py": None})
    low.release()
    assert "low/kernels/kernel.py" in ZipFile(next((low.repo.root / "dist").glob("*.whl"))).namelist()


def test_a_rehearsal_builds_what_is_on_disk_and_remembers_it(low):
    low.repo.git("switch", "--detach")
    low.repo.git("config", "--remove-section", "user")
    low.repo.write({LOW: "import low.new", "packages/low/src/low/new.py": ""})
    before = low.state()
    result, reused = low.rehearse()
    assert "with the uncommitted changes: 1 wheel" in result.summary
    assert (reused, low.rehearse()[1], low.rehearse(rerun=True)[1]) == (False, True, False)
    assert low.state() == before

    low.hook("pre-commit", "exit 1")
    with pytest.raises(UserError, match="pre-commit hook"):
        low.rehearse()
    low.repo.write({".git/hooks/pre-commit": None, "packages/low/src/low/new.py": None})
    with pytest.raises(UserError, match=r"'low\.new'"):
        low.rehearse()
