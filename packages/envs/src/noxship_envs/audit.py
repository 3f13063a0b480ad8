"""What is wrong with an environment as it is on disk, whatever its installers believe."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.metadata import Distribution
from itertools import combinations
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from noxship_core import Environment, Finding
from noxship_core.files import sha256
from noxship_core.processes import Log, cores
from noxship_core.workspace import package_name, setting
from noxship_envs import cuda
from noxship_envs.declaration import Declaration
from noxship_envs.distributions import Installed, conda_layer, distributions, python_layer, recorded
from noxship_envs.interpreter import site_packages
from noxship_envs.layout import Layout
from noxship_envs.upstreams import wheel_distribution

_IMPORT_SECONDS = 600
_IMPORT = """
import importlib, sys, traceback
try:
    importlib.import_module(sys.argv[1])
except BaseException:
    traceback.print_exc(file=sys.stdout)
    sys.exit(1)
"""
_LOCATE = "import importlib.util as u, sys; [print(u.find_spec(name).origin) for name in sys.argv[1:]]"
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class Audit:
    def __init__(self, declaration: Declaration, layout: Layout, environment: Environment, log: Log) -> None:
        self.declaration, self.layout, self.environment, self.log = declaration, layout, environment, log
        self.site = site_packages(layout)

    @cached_property
    def installed(self) -> list[Installed]:
        """What noxship has put there. A stand-in's own files are its owner's affair."""
        return [*conda_layer(self.layout.conda), *python_layer(self.layout.venv, self.site)]

    @cached_property
    def missing(self) -> list[tuple[Installed, list[str]]]:
        lost = (
            [path for path in each.files if not os.path.lexists(f"{each.prefix}/{path}")]
            for each in self.installed
        )
        return [(package, paths) for package, paths in zip(self.installed, lost, strict=True) if paths]

    def missing_files(self, repaired: bool = False) -> Iterator[Finding]:
        for package, paths in self.missing:
            message = f"{package.name} had lost {_count(paths)}" + (
                ", and was installed again" if repaired else ""
            )
            mend = (
                "Nothing to do."
                if repaired
                else f"Clear it from its installer's cache, and delete {self.layout.folder}."
            )
            yield self._finding(
                f"missing-files:{package.name}", message, mend, _listing(paths), warning=repaired
            )

    def clashes(self) -> Iterator[Finding]:
        owners = defaultdict(list)
        for package in self.installed:
            for path, content in package.files.items():
                # The venv's programs are meant to come before conda's.
                if content and not (
                    package.layer == "python" and path.startswith("bin/") and self.layout.conda.exists()
                ):
                    owners[path].append((package.name, content))
        shared = defaultdict(list)
        for path, claims in owners.items():
            for (first, one), (second, other) in combinations(sorted(claims), 2):
                if one != other:
                    shared[first, second].append(path)
        for (first, second), paths in sorted(shared.items()):
            message = f"{first} and {second} both own {_count(paths)}, with different contents"
            mend = "Keep one of them: take the other out of the declaration, or list it in `excludes`."
            yield self._finding(f"clash:{first}:{second}", message, mend, _listing(paths))

    def wrong_cuda(self, wanted: int) -> Iterator[Finding]:
        for package in self.installed:
            libraries = (package.prefix / path for path in package.files if _SHARED_LIBRARY.search(path))
            links = [
                (f"{library.relative_to(package.prefix)} needs {name}", major)
                for library in libraries
                if not library.is_symlink()
                for name, major in cuda.linked(library).items()
            ]
            if wrong := {line: major for line, major in links if major != wanted}:
                message = f"{package.name} links CUDA {max(wrong.values())} in a CUDA {wanted} environment"
                mend = (
                    f"Take its CUDA {wanted} build with `indexes` or `overrides`, or compile it with `build`."
                )
                # Some packages bring a library for each major, and choose when they are imported.
                both = len(wrong) < len(links)
                yield self._finding(
                    f"wrong-cuda:{package.name}", message, mend, _listing(wrong), warning=both
                )

    def old_driver(self, wanted: int) -> Iterator[Finding]:
        driver = int((self._python(cuda.DRIVER_PROBE).stdout.split() or ["0"])[-1])
        if 0 < driver < wanted * 1000:
            runs = f"{driver // 1000}.{driver % 1000 // 10}"
            message = (
                f"this machine's NVIDIA driver runs CUDA up to {runs}, and the environment has CUDA {wanted}"
            )
            mend = (
                "Update the driver, or add NVIDIA's cuda-compat libraries to LD_LIBRARY_PATH in `variables`."
            )
            yield self._finding("old-driver", message, mend)

    def broken_requirements(
        self, beneath: Mapping[str, Distribution], markers: dict[str, str]
    ) -> Iterator[Finding]:
        config, layer = self.declaration.config, distributions([self.site])
        everything = {**beneath, **layer}
        for name in sorted(layer.keys() - self._without_requirements(config.no_deps)):
            for requirement in _requirements(layer[name], markers):
                needed = package_name(requirement.name)
                found = everything[needed].version if needed in everything else None
                if needed in self._set_aside or (
                    found and requirement.specifier.contains(found, prereleases=True)
                ):
                    continue
                state = f"{found} is installed" if found else "it is not installed"
                message = f"{name} requires {needed}{requirement.specifier}, but {state}"
                mend = (
                    "Add the requirement to `requirements`, or set it aside with `overrides` or `excludes`."
                )
                yield self._finding(f"broken-requirement:{name}:{needed}", message, mend)

    def unpatched(self, upstream: str, wheel: Path) -> Iterator[Finding]:
        files = {
            p: h
            for p, h in recorded(wheel_distribution(wheel)).items()
            if not re.match(r"[^/]+\.(data|dist-info)/", p)
        }
        changed = [
            path
            for path, h in files.items()
            if not (self.site / path).is_file() or sha256(self.site / path) != h
        ]
        if changed:
            name = wheel_distribution(wheel).name
            message = f"the installed {upstream} is not the patched one: it differs in {_count(changed)}"
            # An edit in place went through a hard link, so uv's cache has it too.
            mend = f"Run `uv cache clean {name}`, and delete {self.layout.folder}."
            yield self._finding(f"unpatched:{upstream}", message, mend, _listing(changed), waivable=False)
        elif hidden := self._found_elsewhere(files):
            message = f"another copy of {upstream} is imported in place of the patched one"
            mend = "Remove that copy, or take its folder out of PYTHONPATH in `variables`."
            yield self._finding(f"unpatched:{upstream}", message, mend, _listing(hidden), waivable=False)

    def failing_imports(self) -> Iterator[Finding]:
        modules = self.declaration.config.imports
        # A process each, since one import may crash, or work only after another.
        with ThreadPoolExecutor(min(cores(), 8)) as pool:
            results = list(pool.map(lambda module: self._python(_IMPORT, module), modules))
        for module, done in zip(modules, results, strict=True):
            if done.returncode:
                self.log.write(done.stdout)
                lines = done.stdout.splitlines() if done.returncode == 1 else []
                cause = lines[-1] if lines else f"Python ended with status {done.returncode}"
                mend = f"Add what it lacks to the declaration. The full log is {self.log.path}."
                yield self._finding(
                    f"import:{module}", f"`import {module}` fails: {cause}", mend, "\n".join(lines[-12:])
                )

    @cached_property
    def _set_aside(self) -> set[str]:
        """The packages for which the user has overruled what others require."""
        config, project = self.declaration.config, self.declaration.project
        entries = [*config.overrides, *config.excludes]
        for key in ("override-dependencies", "exclude-dependencies") * self.declaration.uses_workspace:
            entries += [e for e in setting(project.pyproject, f"tool.uv.{key}") or [] if isinstance(e, str)]
        return set(map(package_name, entries))

    def _without_requirements(self, no_deps: Collection[str]) -> set[str]:
        return set(map(package_name, no_deps))

    def _found_elsewhere(self, files: Collection[str]) -> list[str]:
        """Where Python finds a wheel's outermost packages, if that is not the venv."""
        folders = {os.path.dirname(path) for path in files if path.endswith("/__init__.py")}  # noqa: PTH120
        outermost = [f for f in sorted(folders) if folders.isdisjoint(map(str, Path(f).parents))]
        names = [f.replace("/", ".") for f in outermost if all(map(str.isidentifier, f.split("/")))]
        done = self._python(_LOCATE, *names)
        hidden = [origin for origin in done.stdout.splitlines() if not origin.startswith(str(self.site))]
        return hidden or ([f"{', '.join(names)}: not found"] if done.returncode else [])

    def _python(self, code: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        # These imports compile what conda ships with no bytecode. A stand-in is not written to.
        env = self.environment.environ({"PYTHONDONTWRITEBYTECODE": "1" if self.environment.stand_in else ""})
        command = [self.environment.python, "-c", code, *arguments]
        try:
            return self.log.run(command, cwd=self.layout.venv, env=env, timeout=_IMPORT_SECONDS, capture=True)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, f"it did not end within {_IMPORT_SECONDS} s")

    def _finding(self, name: str, message: str, mend: str, detail: str = "", **flags: bool) -> Finding:
        kind, colon, rest = name.partition(":")
        return Finding(
            f"{kind}:{self.declaration.name}{colon}{rest}",
            f"env-{self.declaration.name}",
            message,
            mend,
            detail,
            **flags,
        )


def _requirements(distribution: Distribution, markers: dict[str, str]) -> Iterator[Requirement]:
    for entry in distribution.requires or []:
        try:
            requirement = Requirement(entry)
        except InvalidRequirement:  # uv mends the misspelt requirements of old packages, and has met them.
            continue
        if requirement.marker is None or requirement.marker.evaluate(markers | {"extra": ""}):
            yield requirement


def _count(paths: Collection[str]) -> str:
    return f"{len(paths)} file{'s' * (len(paths) != 1)}"


def _listing(lines: Collection[str], most: int = 5) -> str:
    return "\n".join(sorted(lines)[:most] + [f"and {len(lines) - most} more"] * (len(lines) > most))
