"""An environment's lock files: whether they are stale, and writing them anew."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from noxship_core import Finding, Upstream, UserError
from noxship_core.files import digest, write_atomic
from noxship_core.processes import Log, uv
from noxship_core.workspace import package_name
from noxship_envs.conda import layer as conda
from noxship_envs.conda.layer import CondaLock
from noxship_envs.declaration import DEFAULT, Declaration
from noxship_envs.installers import Installers, uv_environ
from noxship_envs.locking.resolution import CondaLayer, Resolution
from noxship_envs.metadata import pins
from noxship_envs.metadata.distributions import distributions
from noxship_envs.metadata.stubs import Stub
from noxship_envs.metadata.upstreams import requirements_digest
from noxship_envs.spec.conda import conda_spec
from noxship_envs.spec.python import python_spec

_LOCK_KEYS = ("conda", "conda_file", "requirements", "members", "overrides", "excludes", "no_deps", "indexes")


def uses_uv_lock(declaration: Declaration) -> bool:
    """Whether the repository has a uv.lock that git does not ignore, which is then the lock of `default`."""
    project, config = declaration.project, declaration.config
    if declaration.name != DEFAULT or not (project.root / "uv.lock").is_file():
        return False
    if project.git.ignored(["uv.lock"]):
        return False
    keys = [key.replace("_", "-") for key in _LOCK_KEYS if getattr(config, key)]
    keys += ["build.requirement" for build in config.build if build.requirement]
    if keys:
        cause = f"`{keys[0]}` has no effect, since uv.lock is this environment's lock"
        raise UserError(declaration.place, cause, "Say it in uv's settings, or declare another environment.")
    return True


def staleness(declaration: Declaration, upstreams: Mapping[str, Upstream]) -> Finding | None:
    """Why the locks must be renewed, if they must. An upstream that is not in `upstreams` is not judged."""
    stale = _stale_uv_lock(declaration) if uses_uv_lock(declaration) else _stale_file(declaration, upstreams)
    if stale is None:
        return None
    fix = f"Run `{declaration.project.command('lock')}`, and commit what it writes."
    # A machine that cannot build an environment may be unable to lock it too, so a skip excuses this.
    name = declaration.name
    return Finding(f"stale-lock:{name}", *stale, fix, waivable=False, session="lock", step=f"env-{name}")


def renew(declaration: Declaration, log: Log, upstreams: Mapping[str, Upstream], upgrade: bool) -> list[str]:
    """Returns the paths that changed. Nothing is written unless every layer has been solved."""
    if not upgrade and staleness(declaration, upstreams) is None:
        return []
    log.progress(f"locking {declaration.name}")
    installers = Installers(declaration, log)
    with installers.watching_the_disk(), tempfile.TemporaryDirectory(prefix="noxship-") as scratch:
        if uses_uv_lock(declaration):
            before = declaration.read("uv.lock")
            installers.uv("resolving the workspace", "lock", *["--upgrade"] * upgrade)
            return ["uv.lock"] * (declaration.read("uv.lock") != before)
        texts = _solve(installers, upstreams, upgrade, Path(scratch).resolve())
        changed = [path for path, text in texts.items() if text != declaration.read(path)]
        for path in changed:
            if texts[path]:
                write_atomic(declaration.project.root / path, texts[path])
            else:
                (declaration.project.root / path).unlink()
    return changed


def _solve(
    installers: Installers, upstreams: Mapping[str, Upstream], upgrade: bool, scratch: Path
) -> dict[str, str]:
    """The text of each lock file. It is empty for a file that is not needed."""
    declaration, conda_layer, conda_text = installers.declaration, None, ""
    if declaration.has_conda:
        solved = conda.solve(installers, _kept_conda(declaration, upgrade), scratch / "conda")
        made_from = {"declaration": digest(conda_spec(declaration)), "platform": solved.platform}
        conda_text = pins.render_header(made_from) + "".join(map(str, solved.packages))
        packages = distributions(scratch.glob("conda/lib/python*/site-packages"))
        conda_layer = CondaLayer(solved.platform, solved.python, list(map(Stub.of, packages.values())))
    kept = declaration.read(declaration.python_lock) + declaration.read(declaration.source_lock)
    found, commits = Resolution(installers, scratch).resolve(conda_layer, upstreams, "" if upgrade else kept)
    built = {package_name(build.requirement) for build in declaration.config.build if build.requirement}
    sources = pins.render(pin for pin in found if pin.name in built)
    header = pins.render_header(_made_from(declaration, conda_text, upstreams) | commits)
    return {
        declaration.conda_lock: conda_text,
        declaration.source_lock: pins.render_header({}) + sources if built else "",
        declaration.python_lock: header + pins.render(pin for pin in found if pin.name not in built),
    }


def _kept_conda(declaration: Declaration, upgrade: bool) -> CondaLock:
    path = declaration.project.root / declaration.conda_lock
    old = CondaLock.read(path) if path.is_file() else CondaLock("", [])
    platform = declaration.config.platform or old.platform or conda.this_platform()
    return CondaLock(platform, old.packages if platform == old.platform and not upgrade else [])


def _made_from(
    declaration: Declaration, conda_text: str, upstreams: Mapping[str, Upstream]
) -> dict[str, str]:
    """The header of the Python lock."""
    made_from = {"declaration": digest(python_spec(declaration))}
    if declaration.has_conda:
        made_from["conda layer"] = digest(conda_text)
    for name in filter(upstreams.__contains__, declaration.upstreams):
        made_from[f"upstream {name}"] = requirements_digest(upstreams[name])
    return made_from


def _stale_file(declaration: Declaration, upstreams: Mapping[str, Upstream]) -> tuple[str, str] | None:
    expected = {}
    if declaration.has_conda:
        expected[declaration.conda_lock] = {"declaration": digest(conda_spec(declaration))}
    conda_text = declaration.read(declaration.conda_lock)
    expected[declaration.python_lock] = _made_from(declaration, conda_text, upstreams)
    if any(build.requirement for build in declaration.config.build):
        expected[declaration.source_lock] = {}
    for path, made_from in expected.items():
        if not (text := declaration.read(path)):
            return path, f"the environment `{declaration.name}` is not locked yet"
        if "\n<<<<<<< " in text:
            return path, "holds a merge conflict"
        header = pins.parse_header(text)
        for key in (key for key, value in made_from.items() if header.get(key) != value):
            what = f"the requirements of the {key} have" if key.startswith("upstream") else f"the {key} has"
            return path, f"{what} changed since `{declaration.name}` was locked"
    return None


def _stale_uv_lock(declaration: Declaration) -> tuple[str, str] | None:
    # Offline, a lock that fits is confirmed at once, unless a member must be built to tell its metadata.
    for options in (["--offline"], []):
        command, root = [uv(), "lock", "--check", *options], declaration.project.root
        if not subprocess.run(command, cwd=root, env=uv_environ(), capture_output=True).returncode:
            return None
    return "uv.lock", "`uv lock --check` finds that it does not fit the workspace"
