"""The step `env-NAME`: check the locks, build, repair, audit, and say what was built."""

import re
from pathlib import Path

from noxship_core import Finding, Result, Run
from noxship_envs import cuda
from noxship_envs.audit import Audit
from noxship_envs.builder import Builder, Built
from noxship_envs.declaration import Declaration
from noxship_envs.installers import Installers
from noxship_envs.locks import staleness


def build(declaration: Declaration, run: Run) -> Result:
    upstreams = {name: run.upstream(name) for name in declaration.upstreams}
    if stale := staleness(declaration, upstreams):
        return Result("the lock is stale", [stale])
    installers = Installers(declaration, run.log)
    with installers.watching_the_disk():
        builder = Builder(declaration, installers, upstreams)
        built = builder.build()
        compiled, repairs = built.compiled, []
        run.log.progress("auditing")
        audit = Audit(declaration, builder.layout, built.environment, run.log)
        if audit.missing:
            repairs = list(audit.missing_files(repaired=True))
            built = builder.build(damaged=[package for package, _ in audit.missing])
            audit = Audit(declaration, builder.layout, built.environment, run.log)
        findings = {finding.id: finding for finding in (*repairs, *_findings(audit, built))}
    counts = {"packages": len(audit.installed), **({"compiled": len(compiled)} if compiled else {})}
    summary = _summary(built, counts["packages"])
    return Result(
        summary,
        list(findings.values()),
        outputs=built.environment,
        files=list(map(str, built.files)),
        counts=counts,
        evidence={
            "interpreter": str(built.base),
            **(_stand_in_evidence(built) if built.environment.stand_in else {}),
        },
    )


def _findings(audit: Audit, built: Built) -> list[Finding]:
    findings = [
        *audit.missing_files(),
        *audit.clashes(),
        *audit.broken_requirements(built.beneath, built.base.markers),
    ]
    if wanted := _cuda_major(built):
        findings += [*audit.wrong_cuda(wanted), *audit.old_driver(wanted)]
    for name, wheel in built.upstream_wheels.items():
        findings += audit.unpatched(name, wheel)
    return [*findings, *audit.failing_imports()]


def _cuda_major(built: Built) -> int | None:
    """As declared. On a stand-in, what counts is the CUDA of the torch that it brings."""
    declared = built.environment.cuda
    return cuda.major(_stand_in_cuda(built) or declared) if declared else None


def _stand_in_cuda(built: Built) -> str | None:
    if not (built.environment.stand_in and (torch := built.beneath.get("torch"))):
        return None
    file = Path(str(torch.locate_file("torch/version.py")))
    found = re.search(r"""(?m)^cuda\b.*= *["']([\d.]+)""", file.read_text() if file.exists() else "")
    return found[1] if found else None


def _summary(built: Built, packages: int) -> str:
    if not built.environment.stand_in:
        return f"Python {built.base.version}, {packages} packages"
    parts = [f"Python {built.base.version}"]
    parts += [f"torch {built.beneath['torch'].version}"] if "torch" in built.beneath else []
    parts += [f"CUDA {version}"] if (version := _stand_in_cuda(built)) else []
    return f"a stand-in, not the lock: {', '.join(parts)}"


def _stand_in_evidence(built: Built) -> dict[str, str]:
    differences = [
        f"{pin.name} {built.beneath[pin.name].version} (locked: {pin.version})"
        for pin in built.locked
        if pin.version and pin.name in built.beneath and built.beneath[pin.name].version != pin.version
    ]
    return {"stand-in": ", ".join(["an existing interpreter took the place of the locked one", *differences])}
