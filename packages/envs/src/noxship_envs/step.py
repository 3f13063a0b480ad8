"""The step `env-NAME`: check the locks, build, repair, audit, and say what was built."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from noxship_core import Finding, Result, Run
from noxship_core.workspace import package_name, setting
from noxship_envs.audit import files
from noxship_envs.audit.runtime import Checks, broken_requirements
from noxship_envs.declaration import Declaration
from noxship_envs.install.builder import Builder, Built
from noxship_envs.installers import Installers
from noxship_envs.locking.files import staleness
from noxship_envs.metadata import cuda
from noxship_envs.metadata.distributions import Installed, distributions, wheel_name


def build_and_audit(declaration: Declaration, run: Run) -> Result:
    upstreams = {name: run.upstream(name) for name in declaration.upstreams}
    if stale := staleness(declaration, upstreams):
        return Result("the lock is stale", [stale])
    installers = Installers(declaration, run.log)
    with installers.watching_the_disk():
        builder = Builder(installers, upstreams)
        built, findings = builder.build(), list[Finding]()
        if damaged := list(filter(Installed.lost_files, built.installed)):
            findings += (files.missing(declaration, package, repaired=True) for package in damaged)
            built = builder.build(damaged)
            still = filter(Installed.lost_files, built.installed)
            findings += (files.missing(declaration, package, repaired=False) for package in still)
        run.log.progress("auditing")
        findings += _audit(declaration, built, run)
    stand_in = {"stand-in": _differences(built)} if built.environment.stand_in else {}
    return Result(
        _summary(built),
        list({finding.id: finding for finding in findings}.values()),  # The later is the graver.
        outputs=built.environment,
        files=list(map(str, built.files)),
        counts={"packages": len(built.installed), "compiled": len(builder.compiled)},
        evidence={"interpreter": str(built.base), **stand_in},
    )


def _audit(declaration: Declaration, built: Built, run: Run) -> Iterator[Finding]:
    checks = Checks(declaration, built.environment, built.site, run.log)
    yield from files.clashes(declaration, built.installed)
    yield from _broken_requirements(declaration, built)
    if declared := declaration.config.cuda:
        # On a stand-in, what counts is the CUDA of the torch that it brings.
        wanted = cuda.major(_stand_in_cuda(built) or declared)
        yield from files.wrong_cuda(declaration, built.installed, wanted)
        yield from checks.driver(wanted)
    for name, wheel in built.upstream_wheels.items():
        yield from checks.hidden_upstream(name, wheel)
        yield from files.edited_upstream(declaration, run.upstream(name), wheel, built.site)
    # conda's bytecode is stale once installed. Where nothing else may write it, torch takes twice as long.
    unwritten = os.environ.get("PYTHONDONTWRITEBYTECODE") and not built.environment.stand_in
    conda_torch = ["torch"] if unwritten and "torch" in built.inherited else []
    yield from checks.imports(list(dict.fromkeys([*declaration.config.imports, *conda_torch])))


def _broken_requirements(declaration: Declaration, built: Built) -> Iterator[Finding]:
    """In the venv. conda's solver answers for conda's packages, and its owner for a stand-in's."""
    config, layer = declaration.config, distributions([built.site])
    overruled = [*config.overrides, *config.excludes]
    if declaration.uses_workspace:
        for key in ("override-dependencies", "exclude-dependencies"):
            overruled += map(str, setting(declaration.project.pyproject, f"tool.uv.{key}") or [])
    wheels = built.upstream_wheels
    no_deps = {wheel_name(wheels[name]) if name in wheels else package_name(name) for name in config.no_deps}
    judged = {name: distribution for name, distribution in layer.items() if name not in no_deps}
    versions = {name: distribution.version for name, distribution in (built.inherited | layer).items()}
    markers = built.base.markers
    return broken_requirements(declaration, judged, versions, set(map(package_name, overruled)), markers)


def _summary(built: Built) -> str:
    if not built.environment.stand_in:
        return f"Python {built.base.version}, {len(built.installed)} packages"
    parts = [f"Python {built.base.version}"]
    parts += [f"torch {built.inherited['torch'].version}"] if "torch" in built.inherited else []
    parts += [f"CUDA {version}"] if (version := _stand_in_cuda(built)) else []
    return f"a stand-in, not the lock: {', '.join(parts)}"


def _stand_in_cuda(built: Built) -> str | None:
    if not (built.environment.stand_in and (torch := built.inherited.get("torch"))):
        return None
    file = Path(str(torch.locate_file("torch/version.py")))
    found = re.search(r"""(?m)^cuda\b.*= *["']([\d.]+)""", file.read_text() if file.exists() else "")
    return found[1] if found else None


def _differences(built: Built) -> str:
    differences = [
        f"{pin.name} {found} (locked: {pin.version})"
        for pin in built.locked
        if pin.version and pin.name in built.inherited
        if (found := built.inherited[pin.name].version) != pin.version
    ]
    return ", ".join(["an existing interpreter took the place of the locked one", *differences])
