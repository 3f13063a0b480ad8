"""Wheels that are compiled inside an environment, and the cache that keeps them for the whole machine.

uv's own cache will not do: it hands out a wheel that was built against another torch.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from functools import cached_property, partial
from importlib.metadata import Distribution
from pathlib import Path

from noxship_core import Environment, Upstream, UserError
from noxship_core.files import cache_folder, digest, locked
from noxship_core.snapshot import Snapshot
from noxship_core.workspace import package_name
from noxship_envs.config import Build
from noxship_envs.install import activation
from noxship_envs.install.interpreter import Interpreter
from noxship_envs.install.layout import Layout, remove
from noxship_envs.installers import Installers
from noxship_envs.metadata import upstreams
from noxship_envs.metadata.distributions import recorded
from noxship_envs.metadata.pins import Pin
from noxship_envs.spec.python import address, python_spec

_ONLY_SPEED = ("MAX_JOBS", "NVCC_THREADS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS")

Source = Pin | Upstream | str
"""A locked requirement, a patched tree, or a folder of the repository."""


def label(build: Build) -> str:
    return package_name(build.requirement) if build.requirement else str(build.path or build.upstream)


class SourceBuilds:
    def __init__(
        self, installers: Installers, environment: Environment, base: Interpreter, torch: Distribution | None
    ) -> None:
        self.declaration, self.installers, self.environment = installers.declaration, installers, environment
        self.base, self.torch = base, torch
        self.compiled: list[str] = []

    def wheel(self, build: Build, source: Source) -> Path:
        """From the cache if it is there. A second process that wants the same wheel waits for the first."""
        log, folder = self.installers.log, cache_folder() / "wheels" / digest(self._key(build, source))
        waiting = partial(log.progress, f"waiting for another build of {label(build)}")
        with locked(folder.with_suffix(".lock"), waiting):
            if not any(folder.glob("*.whl")):
                log.progress(f"building {label(build)} from source")
                remove(folder)  # What a killed build left.
                (folder / "work").mkdir(parents=True)
                try:
                    made = self._compile(build, source, folder)
                    made.replace(folder / made.name)
                finally:
                    remove(folder / "work")
                self.compiled.append(label(build))
        return next(folder.glob("*.whl"))

    def _key(self, build: Build, source: Source) -> dict[str, object]:
        variables = self.declaration.inherited_flags() | self.declaration.config.variables | build.variables
        return {
            "source": self._identity(source),
            "variables": {name: value for name, value in variables.items() if name not in _ONLY_SPEED},
            "settings": [build.config_settings, build.editable, self._is_isolated(build)],
            "python": [self.base.abi, self.base.platform],
            "torch": self.torch and _contents(self.torch),
            "cuda": [self.declaration.config.cuda, self._architectures],
            "compilers": self._compilers,
        }

    def _identity(self, source: Source) -> object:
        if isinstance(source, Pin):
            return [source.requirement, source.hashes]
        if isinstance(source, Upstream):
            return [source.tree, source.root]
        return [digest(file.read_bytes()) + str(name) for name, file in self._files(source).items()]

    def _compile(self, build: Build, source: Source, folder: Path) -> Path:
        work, place = folder / "work", self.declaration.place
        options = [f"--config-setting={key}={value}" for key, value in build.config_settings.items()]
        options += [] if self._is_isolated(build) else ["--no-build-isolation"]
        self.installers.uv(
            f"building {label(build)}",
            *self._command(build, source, folder),
            *(f"--python={self.environment.python}", *options),
            env=self._variables(build),
            fix="Fix the source, or its entry in `build`. What it needs goes in `requirements` or `conda`.",
        )
        # In uv's cache, `src` is an unpacked source, where a backend may leave wheels of its own.
        cached = (p for p in work.glob("cache/sdists-*/**/*.whl") if "src" not in p.relative_to(work).parts)
        wheels = list(filter(Path.is_file, (*work.glob("*.whl"), *cached)))
        if len(wheels) != 1:
            cause = f"building {label(build)} made {len(wheels)} wheels, not one"
            raise self.installers.log.error(place, cause, "A ready wheel belongs in `no-deps`.")
        return wheels[0]

    def _command(self, build: Build, source: Source, folder: Path) -> list[str | Path]:
        work = folder / "work"
        # uv leaves the wheel that it builds for an install only in its cache, so it gets an empty one.
        install = ["pip", "install", "--no-deps", f"--cache-dir={work}/cache", f"--target={work}/target"]
        if isinstance(source, Pin):
            spec = python_spec(self.declaration)
            if index := spec.indexes.get(source.name):
                install.append(f"--index={address(self.installers.root, index)}")
            (work / "source.txt").write_text("\n".join([*spec.options, str(source)]), encoding="utf-8")
            return [*install, f"--no-binary={source.name}", "--requirements", work / "source.txt"]
        if isinstance(source, Upstream) and build.editable:
            return [*install, "--editable", upstreams.export(source, upstreams.editable_tree(folder))]
        return ["build", "--wheel", "--no-sources", f"--out-dir={work}", self._copy(source, work / "source")]

    def _is_isolated(self, build: Build) -> bool:
        """Only an upstream that `build` does not list, and not on a stand-in, which may have no network."""
        return build not in self.declaration.config.build and not self.environment.stand_in

    def _copy(self, source: Upstream | str, folder: Path) -> Path:
        """A build in place would leave objects behind, and link them again after torch has changed."""
        if isinstance(source, Upstream):
            return upstreams.export(source, folder)
        for name, file in self._files(source).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / name)
        return folder

    def _files(self, path: str) -> dict[Path, Path]:
        """The files that git sees in a folder, by their path within it."""
        project = self.declaration.project
        entries = (project.root / name for name in Snapshot(project).select(path))
        found = (file for entry in entries for file in (entry, *sorted(entry.rglob("*"))))
        files = {f.relative_to(project.root / path): f for f in found if f.is_file() and f.name != ".git"}
        if not {Path("pyproject.toml"), Path("setup.py")} & files.keys():
            cause = f"`{path}` holds no pyproject.toml or setup.py that git sees"
            raise UserError(f"{self.declaration.place}.build", cause, "Give the folder of a Python project.")
        return files

    def _variables(self, build: Build) -> dict[str, str]:
        environment, flags = self.environment, self.declaration.inherited_flags()
        variables = environment.variables | {"PATH": environment.environ()["PATH"]}
        variables |= {name: f"{variables.get(name, '')} {value}".strip() for name, value in flags.items()}
        prefix = Layout.of(self.declaration.project, environment.name).conda
        variables = activation.toolkit_paths(prefix) | variables
        if self._architectures:
            variables["TORCH_CUDA_ARCH_LIST"] = self._architectures
        return variables | activation.expanded(build.variables, variables)

    @cached_property
    def _architectures(self) -> str:
        """As declared, or else the caller's choice, or else those of this machine's GPUs."""
        chosen = ";".join(self.declaration.config.architectures) or os.environ.get("TORCH_CUDA_ARCH_LIST")
        found = chosen or self._ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
        return chosen or ";".join(sorted(set(found.split())))

    @cached_property
    def _compilers(self) -> list[str]:
        variables = self.environment.environ()
        nvcc = f"{variables['CUDA_HOME']}/bin/nvcc" if "CUDA_HOME" in variables else "nvcc"
        return [self._ask(program, "--version") for program in (nvcc, variables.get("CXX", "c++"))]

    def _ask(self, *command: str) -> str:
        """What a program prints, or nothing if it is missing or fails."""
        try:
            env = self.environment.environ({"LC_ALL": "C"})
            return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return ""


def _contents(distribution: Distribution) -> Mapping[str, object]:
    """Tells two builds of one version apart. Programs and the installer's notes hold this machine's paths."""
    files = {
        p: h for p, h in recorded(distribution).items() if not p.startswith("..") and ".dist-info/" not in p
    }
    return {"version": distribution.version, "files": digest(files)}
