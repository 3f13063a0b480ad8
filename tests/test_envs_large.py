"""Extensions that are compiled against real torch. These download gigabytes: `pytest -m large`."""

import shutil
import tomllib
from pathlib import Path

import pytest
import tomlkit

pytestmark = pytest.mark.large

SETUP = """
    from setuptools import setup
    from torch.utils import cpp_extension

    setup(
        name="tiny",
        ext_modules=[cpp_extension.{kind}("tiny", {sources})],
        cmdclass={{"build_ext": cpp_extension.BuildExtension}},
    )
"""
MODULE = """
    #include <Python.h>
    #include <torch/headeronly/version.h>

    static PyModuleDef tiny = {PyModuleDef_HEAD_INIT, "tiny"};
    PyMODINIT_FUNC PyInit_tiny() {
        PyObject *module = PyModule_Create(&tiny);
        PyModule_AddIntConstant(module, "TORCH_MINOR", TORCH_VERSION_MINOR);
        return module;
    }
"""
KERNEL = """
    #include <cudnn_version.h>
    #include <nccl.h>

    __global__ void scale(float *values) { values[threadIdx.x] *= CUDART_VERSION; }
    void launch(float *values) { scale<<<1, 32>>>(values); }
"""
BUILT_AGAINST = (
    "-s",
    "run",
    "--",
    "lab",
    "python",
    "-c",
    "import torch, tiny; print('minor', tiny.TORCH_MINOR)",
)


def extension(repo, kind, sources):
    # With a space in the environment's path, the flags of conda's compilers fall apart.
    repo.write({"noxfile.py": "import noxship\n\nnoxship.register()\n", "tiny/module.cpp": MODULE})
    return repo.write({"tiny/setup.py": SETUP.format(kind=kind, sources=["module.cpp", *sources])})


def declare(repo, table):
    document = {"tool": {"noxship": {"env": {"lab": table | {"build": [{"path": "tiny"}]}}}}}
    repo.write({"pyproject.toml": tomlkit.dumps(document)}).nox("-s", "lock")


def test_a_cuda_extension_compiles_in_this_repositorys_environment(make_repo):
    own = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    table = own["tool"]["noxship"]["env"]["cuda"] | {"upstreams": [], "imports": [], "architectures": ["9.0"]}
    repo = extension(make_repo("cuda"), "CUDAExtension", ["kernel.cu"]).write({"tiny/kernel.cu": KERNEL})
    try:
        declare(repo, table)
        assert "minor " in repo.nox(*BUILT_AGAINST)
        library = next(repo.root.glob(".nox/noxship/envs/lab/venv/lib/*/site-packages/tiny*.so")).read_bytes()
        assert b"sm_90" in library
        assert b"libcudart.so.12" in library

        said = repo.write({"tiny/kernel.cu": KERNEL.replace("values[", "typo[")}).nox(
            "-s", "env-lab", fails=True
        )
        assert 'kernel.cu(4): error: identifier "typo" is undefined' in said
    finally:
        shutil.rmtree(repo.root)


def test_a_changed_torch_rebuilds_an_extension_and_an_unchanged_one_does_not(make_repo):
    repo = extension(make_repo("cpu"), "CppExtension", [])
    # torch 2.13 caps setuptools. The lock would keep that version, and the third build would see another.
    tools = ["python=3.12", "setuptools=81", "gxx_linux-64"]
    for minor, compiles in ((10, True), (13, True), (10, False)):
        declare(repo, {"conda": [*tools, f"pytorch 2.{minor}.* cpu_generic*"]})
        said = repo.nox(*BUILT_AGAINST)
        assert f"minor {minor}" in said
        assert ("building tiny from source" in said) == compiles
