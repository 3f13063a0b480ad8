"""The real rattler, on a channel on disk. Its `python` only starts the one that runs these tests."""

import hashlib
import io
import json
import shlex
import sys
import tarfile

import pytest

from noxship_core import UserError
from noxship_envs.conda.layer import this_platform

VERSION = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{VERSION}/site-packages"


class Channel:
    def __init__(self, folder):
        self.folder, self.records = folder / "noarch", {}
        self.folder.mkdir(parents=True)

    def add(self, name, version, files, depends=()):
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
        record |= {"depends": list(depends), "timestamp": 1_700_000_000_000}
        paths = [
            {"_path": path, "path_type": "hardlink", "sha256": hashlib.sha256(text.encode()).hexdigest()}
            for path, text in files.items()
        ]
        info = {"info/index.json": record, "info/paths.json": {"paths": paths, "paths_version": 1}}
        with tarfile.open(file := self.folder / f"{name}-{version}-0.tar.bz2", "w:bz2") as archive:
            for path, text in (files | {path: json.dumps(value) for path, value in info.items()}).items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(text.encode()), 0o755
                archive.addfile(entry, io.BytesIO(text.encode()))
        self.records[file.name] = record | {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
        (self.folder / "repodata.json").write_text(json.dumps({"packages": self.records}))

    def add_distribution(self, package, name, version):
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        self.add(package, version, {f"{SITE}/{name}-{version}.dist-info/METADATA": metadata}, ["python"])


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """`forge`, which is reached only through the user's mirror."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "rattler"))
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (tmp_path / "mirror").as_uri())
    channel = Channel(tmp_path / "mirror" / "forge")
    channel.add(
        "python", f"{VERSION}.0", {"bin/python": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'}
    )
    return channel


def test_the_resolver_honours_condas_packages_and_never_replaces_them(lab, index, channel):
    channel.add_distribution("pytorch", "torch", "2.9")
    index.add("torch", "2.10")
    index.add("vision", "1.0", ["torch==2.9"])
    index.add("vision", "2.0", ["torch==2.10"])
    table = 'channels = ["nodefaults", "forge"]\nconda = ["forge::pytorch"]\n'
    lock = lab.declare(table + 'requirements = ["vision"]').lock().repo.read("locks/lab.txt")
    assert "vision==1.0" in lock
    assert "torch" not in lock
    assert "\nforge/noarch/pytorch-2.9-0.tar.bz2#" in lab.repo.read("locks/lab.conda.txt")

    channel.add_distribution("pytorch", "torch", "2.10")
    with pytest.raises(UserError, match="cannot all be met"):
        lab.declare(table + 'requirements = ["vision>=2"]').lock()
    assert "vision==2.0" in lab.lock(upgrade=True).repo.read("locks/lab.txt")


def test_a_cuda_layer_needs_no_gpu_and_is_activated_once(lab, channel):
    for version in ("12.9", "13.0"):
        channel.add("cuda-version", version, {})
        files = {
            "bin/nvcc": version,
            "etc/conda/activate.d/nvcc.sh": 'echo hi; export FLAGS="$FLAGS-ccbin"\n',
        }
        channel.add("nvcc", version, files, ["__cuda", f"cuda-version {version}.*"])
    channel.add("rival", "1", {"bin/nvcc": "another"})
    findings = lab.declare('channels = ["forge"]\nconda = ["nvcc", "rival"]\ncuda = "12.9"').lock().build()
    assert "clash:lab:nvcc:rival" in findings
    assert "nvcc-12.9-0" in lab.repo.read("locks/lab.conda.txt")
    variables = lab.result.outputs.variables
    assert set(variables) == {"CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "FLAGS", "VIRTUAL_ENV"}
    assert (variables["CUDA_HOME"], variables["FLAGS"]) == (str(lab.folder / "conda"), "-ccbin")


def test_a_lock_for_another_platform_is_written_but_not_built(lab, channel):
    other = "osx-arm64" if this_platform() != "osx-arm64" else "linux-64"
    lab.declare(f'channels = ["forge"]\nconda = ["python"]\nplatform = "{other}"').lock()
    with pytest.raises(UserError, match=f"is for {other}"):
        lab.build()


def test_conda_may_not_bring_a_patched_upstream(lab, channel):
    channel.add_distribution("trainer", "trainer", "1.0")
    lab.wheel_upstream("")
    with pytest.raises(UserError, match="is also the patched upstream"):
        lab.declare('channels = ["forge"]\nconda = ["trainer"]\nupstreams = ["trainer"]').lock()
