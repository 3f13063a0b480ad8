"""The step `env-NAME`: check the locks, build, repair, audit, and say what was built."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from noxship_core import Result, Run
from noxship_core.workspace import package_name, setting
from noxship_envs import cuda, file_audit
from noxship_envs.builder import Builder, Built
from noxship_envs.declaration import Declaration
from noxship_envs.distributions import distributions, wheel_name
from noxship_envs.faults import Fault
from noxship_envs.installers import Installers
from noxship_envs.locks import staleness
from noxship_envs.runtime_audit import Trials, broken_requirements


def build_and_audit(declaration: Declaration, run: Run) -> Result:
    upstreams = {name: run.upstream(name) for name in declaration.upstreams}
    if stale := staleness(declaration, upstreams):
        return Result("the lock is stale", [stale])
    installers = Installers(declaration, run.log)
    with installers.watching_the_disk():
        builder = Builder(declaration, installers, upstreams)
        built, faults = builder.build(), list[Fault]()
        if damaged := list(filter(file_audit.lost_files, built.installed)):
            faults += map(file_audit.repair, damaged)
            built = builder.build(damaged)
            faults += map(file_audit.beyond_repair, filter(file_audit.lost_files, built.installed))
        run.log.progress("auditing")
        faults += _audit(declaration, built, run)
    # Of two with one id, the later is the graver.
    findings = {(finding := fault.finding(declaration.name)).id: finding for fault in faults}
    stand_in = {"stand-in": _differences(built)} if built.environment.stand_in else {}
    return Result(
        _summary(built),
        list(findings.values()),
        outputs=built.environment,
        files=list(map(str, built.files)),
        counts={"packages": len(built.installed), "compiled": len(builder.compiled)},
        evidence={"interpreter": str(built.base), **stand_in},
    )


def _audit(declaration: Declaration, built: Built, run: Run) -> Iterator[Fault]:
    trials = Trials(built.environment, built.site, run.log)
    yield from file_audit.clashes(built.installed)
    yield from _broken_requirements(declaration, built)
    if declared := declaration.config.cuda:
        # On a stand-in, what counts is the CUDA of the torch that it brings.
        wanted = cuda.major(_stand_in_cuda(built) or declared)
        yield from file_audit.wrong_cuda(built.installed, wanted)
        yield from trials.driver(wanted)
    for name, wheel in built.upstream_wheels.items():
        yield from trials.hidden_upstream(name, wheel)
        yield from file_audit.edited_upstream(run.upstream(name), wheel, built.site)
    # conda's bytecode is stale once installed. Where nothing else may write it, torch takes twice as long.
    unwritten = os.environ.get("PYTHONDONTWRITEBYTECODE") and not built.environment.stand_in
    conda_torch = ["torch"] if unwritten and "torch" in built.beneath else []
    yield from trials.imports(list(dict.fromkeys([*declaration.config.imports, *conda_torch])))


def _broken_requirements(declaration: Declaration, built: Built) -> Iterator[Fault]:
    """In the venv. conda's solver answers for conda's packages, and its owner for a stand-in's."""
    config, layer = declaration.config, distributions([built.site])
    overruled = [*config.overrides, *config.excludes]
    if declaration.uses_workspace:
        for key in ("override-dependencies", "exclude-dependencies"):
            overruled += map(str, setting(declaration.project.pyproject, f"tool.uv.{key}") or [])
    wheels = built.upstream_wheels
    no_deps = {wheel_name(wheels[name]) if name in wheels else package_name(name) for name in config.no_deps}
    judged = {name: distribution for name, distribution in layer.items() if name not in no_deps}
    versions = {name: distribution.version for name, distribution in (built.beneath | layer).items()}
    return broken_requirements(judged, versions, set(map(package_name, overruled)), built.base.markers)


def _summary(built: Built) -> str:
    if not built.environment.stand_in:
        return f"Python {built.base.version}, {len(built.installed)} packages"
    parts = [f"Python {built.base.version}"]
    parts += [f"torch {built.beneath['torch'].version}"] if "torch" in built.beneath else []
    parts += [f"CUDA {version}"] if (version := _stand_in_cuda(built)) else []
    return f"a stand-in, not the lock: {', '.join(parts)}"


def _stand_in_cuda(built: Built) -> str | None:
    if not (built.environment.stand_in and (torch := built.beneath.get("torch"))):
        return None
    file = Path(str(torch.locate_file("torch/version.py")))
    found = re.search(r"""(?m)^cuda\b.*= *["']([\d.]+)""", file.read_text() if file.exists() else "")
    return found[1] if found else None


def _differences(built: Built) -> str:
    differences = [
        f"{pin.name} {found} (locked: {pin.version})"
        for pin in built.locked
        if pin.version and pin.name in built.beneath
        if (found := built.beneath[pin.name].version) != pin.version
    ]
    return ", ".join(["an existing interpreter took the place of the locked one", *differences])
