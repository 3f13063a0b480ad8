"""Builds the distributions from a release commit, and proves that they install and import."""

import json
import platform
import shutil
import sys
from collections.abc import Mapping
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from noxship_core import Finding, Project, UserError, version_files
from noxship_core.processes import Command, Log, inherited, uv
from noxship_core.workspace import Member, package_name, setting
from noxship_release.config import ReleaseConfig
from noxship_release.git.worktree import Worktree
from noxship_release.numbering import Bump

_NOT_CLEAN = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "UV_NO_DEPS")


class Built(Struct, frozen=True):
    files: list[str] = []
    imports: dict[str, str | None] = {}
    """Each module that was imported, and the absent dependency that stopped it, if one did."""
    warnings: list[Finding] = []

    def lines(self) -> list[str]:
        """For the tag."""
        whole = [name for name, absent in self.imports.items() if absent is None]
        partly = [f"{name} imported as far as {absent}" for name, absent in self.imports.items() if absent]
        return [*self.files, *([f"imported {', '.join(whole)}"] if whole else []), *partly]


class Builder:
    def __init__(self, project: Project, worktree: Worktree, bumps: Mapping[str, Bump], log: Log) -> None:
        self._project, self._worktree, self._bumps, self._log = project, worktree, bumps, log
        self._config, self._members = ReleaseConfig.of(project), [project.members[name] for name in bumps]
        self._env = {name: value for name, value in inherited().items() if name not in _NOT_CLEAN}
        self._python = f"--python={self._config.python or _interpreter(self._members)}"
        self.folder = worktree.scratch / "dist"

    def build(self) -> Built:
        """Fill `folder`."""
        self.folder.mkdir()
        if not self._members:
            return Built()
        warnings = [warning for member in self._members for warning in self._build(member)]
        wheels = sorted(self.folder.glob("*.whl"))
        names = [str(parse_wheel_filename(wheel.name)[0]) for wheel in wheels]
        for wheel in wheels:
            self._inspect(wheel, names)
        imports = self._import(self._install(wheels), names)
        return Built(sorted(file.name for file in self.folder.iterdir()), imports, warnings)

    def _build(self, member: Member) -> list[Finding]:
        """The wheel is built from the sdist, which proves that too. A broken sdist is left out."""
        self._log.progress(f"building {member.name} {self._bumps[member.name].version}")
        if self._config.sdist and self._uv_build(member):
            return []
        failure = self._log.tail(12)
        if not self._uv_build(member, "--wheel"):
            fix = "Fix the build. It sees only the files that git tracks."
            raise self._log.error(member.name, "cannot be built from the release commit", fix)
        message = "no wheel can be built from its sdist, so the release has only the wheel"
        fix = "Put the missing files in the sdist, or set `sdist = false` in [tool.noxship.release]."
        warning = Finding(f"sdist:{member.name}", member.name, message, fix, failure, False, warning=True)
        return [warning] if self._config.sdist else []

    def _uv_build(self, member: Member, *options: str) -> bool:
        out = self._worktree.scratch / "out"
        shutil.rmtree(out, ignore_errors=True)
        env = self._env | version_files.build_variables(
            self._worktree.root, member, self._bumps[member.name].version
        )
        command = [uv(), "build", self._python, *options, f"--out-dir={out}", f"./{member.path}"]
        if self._log.run(command, cwd=self._worktree.root, env=env).returncode:
            return False
        for file in [*out.glob("*.whl"), *out.glob("*.tar.gz")]:
            file.rename(self.folder / file.name)
        return True

    def _inspect(self, wheel: Path, built: list[str]) -> None:
        package, version, *_ = parse_wheel_filename(wheel.name)
        wanted = self._bumps.get(package, next(iter(self._bumps.values()))).version
        if version.public != str(wanted):
            fix = "List the file that its build reads the version from in `version.files`."
            raise UserError(wheel.name, f"has version {version}, not {wanted}", fix)
        info = next(entry for entry in ZipPath(wheel).iterdir() if entry.name.endswith(".dist-info"))
        required = (line for line in PathDistribution(info).requires or [] if "extra ==" not in line)
        for name in sorted(set(map(package_name, required)) & self._project.members.keys() - set(built)):
            cause = f"requires the member {name}, which is not built and would be sought on an index"
            raise UserError(wheel.name, cause, f"Make {name} a package, or add it to `release.packages`.")

    def _install(self, wheels: list[Path]) -> Path:
        self._log.progress("installing the wheels in a clean environment")
        venv, no_deps = self._worktree.scratch / "venv", ["--no-deps"] if self._config.no_deps else []
        # From the project's root, for the indexes that it configures.
        for command in (
            [uv(), "venv", "--no-project", self._python, str(venv)],
            [uv(), "pip", "install", "--no-sources", f"--python={venv}", *no_deps, *map(str, wheels)],
        ):
            if self._log.run(command, cwd=self._worktree.root, env=self._env).returncode:
                fix = "Fix their requirements, or set `no-deps = true` in [tool.noxship.release]."
                raise self._log.error("the wheels", "cannot be installed in a clean environment", fix)
        return venv

    def _import(self, venv: Path, names: list[str]) -> dict[str, str | None]:
        self._log.progress("importing them")
        task, answer = venv / "task.json", venv / "answer.json"
        versions = {key: str(value) for key, value in next(iter(self._bumps.values()))._asdict().items()}
        options = {"imports": self._config.imports, "no_deps": self._config.no_deps}
        task.write_text(json.dumps({"distributions": names, **versions, **options}))
        script = Path(__file__).with_name("import_check.py")
        command: Command = [venv / "bin" / "python", "-I", script, task, answer]
        if self._log.run(command, cwd=venv, env=self._env).returncode or not answer.exists():
            fix = "Fix the package. `imports` in [tool.noxship.release] chooses the modules."
            raise self._log.error("the wheels", "fail their import in a clean environment", fix)
        imports: dict[str, str | None] = json.loads(answer.read_text())
        return imports


def _interpreter(members: list[Member]) -> str:
    """This one if the members support it, or else a request that uv can meet."""
    wanted = ",".join(filter(None, (setting(m.pyproject, "project.requires-python") for m in members)))
    suits = SpecifierSet(wanted).contains(platform.python_version(), prereleases=True)
    return sys.executable if suits else wanted
