"""A repository with this one's `cpu` environment and patched Megatron."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest
import tomlkit

ROOT = Path(__file__).parent.parent


def with_megatron(repo):
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["noxship"]
    upstream = {key: value for key, value in ours["upstream"]["megatron"].items() if key != "probes"}
    tables = {"upstream": {"megatron": upstream}, "env": {"cpu": ours["env"]["cpu"]}}
    repo.write({"pyproject.toml": tomlkit.dumps({"tool": {"noxship": tables}})})
    locks = [*ROOT.glob("locks/cpu.*"), *ROOT.glob("locks/upstream-megatron.*")]
    shutil.copytree(ROOT / "patches", repo.root / "patches")
    shutil.copytree(ROOT / "packages/parity/tests/workloads", repo.root, dirs_exist_ok=True)
    shutil.copytree(ROOT / "packages/parity/tests/trainers", repo.root / "trainers")
    return repo.write({f"locks/{lock.name}": lock.read_bytes() for lock in locks})


@pytest.fixture(scope="session")
def built():
    return {}


@pytest.fixture
def trainer(built, repo, monkeypatch):
    """One repository for all these tests, so that its environment is built once."""
    monkeypatch.setenv("NOXSHIP_CACHE", built.setdefault("cache", os.environ["NOXSHIP_CACHE"]))
    if "repo" not in built:
        with_megatron(repo).workspace(app=[]).nox("-s", "lock")
        repo.commit()
        built["repo"] = repo
    yield built["repo"].configure('[tool.noxship.parallel.toy]\ncpu-env = "cpu"')
    built["repo"].git("reset", "--hard", built["repo"].git("rev-list", "--max-parents=0", "HEAD"))
