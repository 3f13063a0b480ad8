"""`parallel --blame` through real nox, on a small upstream whose "training step" is a mean over shards."""

import pytest

SPACE = "\n\n" + "# Between hunks\n" * 8 + "\n\n"
PARTS = [
    "def name():\n    return 'lib'\n",
    "def mean(shards):\n    return sum(map(sum, shards)) / sum(map(len, shards))\n",
    "def scale():\n    return 1\n",
]
TRAIN = """
import json, sys
import lib
dp, samples = int(sys.argv[2]), [1.0, 2.0, 6.0]
json.dump({"loss": lib.mean([samples[rank::dp] for rank in range(dp)]) * lib.scale()}, open(sys.argv[1], "w"))
"""
PROJECT = """
[project]
name = "lib"
version = "1"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""
MEAN_OF_MEANS = (
    "sum(map(sum, shards)) / sum(map(len, shards))",
    "sum(sum(s) / len(s) for s in shards) / len(shards)",
)


@pytest.fixture
def patched(repo, make_repo):
    """Takes the upstream's own edits, and then those of each patch."""

    def make(own, *patches):
        upstream, file = make_repo("upstream"), "src/lib/__init__.py"
        upstream.write({"pyproject.toml": PROJECT, file: SPACE.join(PARTS)})
        for number, edits in enumerate([own, *patches]):
            for old, new in edits:
                upstream.write({file: upstream.read(file).replace(old, new)})
            upstream.commit()
            if number:
                repo.write({f"patches/{number}.patch": f"Why\n\n{upstream.git('diff', 'HEAD^')}\n".encode()})
            else:
                upstream.git("tag", "v1")
        repo.write({"train.py": TRAIN}).configure(f"""
            [tool.noxship.upstream.lib]
            git = "{upstream.root}"
            rev = "v1"
            patches = ["patches/*.patch"]
            [tool.noxship.env.default]
            upstreams = ["lib"]
            [tool.noxship.parallel.toy]
            cpu-env = "default"
            command = ["python", "train.py", "{{out}}", "{{dp}}"]
            layouts = ["tp2", "dp2", "dp2-tp2"]
        """).nox("-s", "lock")
        return repo

    return make


def test_the_patch_and_the_hunk_are_named(patched):
    repo = patched(
        [], [("return 1", "return 2")], [("'lib'", "'ours'"), MEAN_OF_MEANS], [("return 2", "return 3")]
    )
    output = " ".join(repo.nox("-s", "parallel", "--", "toy", "--blame", fails=True).split())
    lines = repo.read("patches/2.patch").splitlines()
    line = max(number for number, text in enumerate(lines, 1) if text.startswith("@@"))
    assert f"patches/2.patch:{line}: this hunk makes tp1-pp1-cp1-dp2 fail: src/lib/__init__.py @@" in output
    assert not list(repo.root.glob(".nox/noxship/receipts/parallel*.json"))


def test_a_fault_of_the_upstream_blames_no_patch(patched):
    output = patched([MEAN_OF_MEANS], [("return 1", "return 2")]).nox(
        "-s", "parallel", "--", "--blame", fails=True
    )
    assert "tp1-pp1-cp1-dp2 fails on the pristine upstream lib too" in " ".join(output.split())


def test_a_hunk_is_not_blamed_just_because_the_trainer_needs_it(patched):
    repo = patched([MEAN_OF_MEANS, ("def scale", "def factor")], [("def factor", "def scale")])
    output = " ".join(repo.nox("-s", "parallel", "--", "--blame", fails=True).split())
    assert "cannot run without 1 hunk in patches/1.patch, so the fault is there or in the upstream" in output
