"""Any command as a step of a release: once, or once for each file."""

from functools import partial

import msgspec

from noxship_checks.config import Check
from noxship_core import Project, Result, Run, Step
from noxship_core.demands import AtLeast, Demand, Tests
from noxship_core.kinds import Option, StepKind
from noxship_core.sections import Section
from noxship_launch import gpus


def steps(project: Project) -> list[Step]:
    return [_step(project, name, check) for name, check in project.tables("check", Check).items()]


def _step(project: Project, name: str, check: Check) -> Step:
    named = {
        project.inside(path, f"check.{name}.{key}"): project.place(f"check.{name}.{key}")
        for key, paths in (("inputs", check.inputs), ("each", check.each))
        for path in paths or ()
    }
    no_gpu = f'no GPU here, and it needs {check.gpus}; a release can record --skip "check-{name}=REASON"'
    return Step(
        name=f"check-{name}",
        kind="check",
        description=f"Run the check {name}" + (f" for each of {', '.join(check.each)}" if check.each else ""),
        action=partial(_act, name, check),
        needs=(f"env-{check.env}",),
        # A command may read anything, and only Python's reads are seen. So all counts, unless it is narrowed.
        inputs=(".",) if check.inputs is None else tuple(named),
        named_inputs=named,
        settings=check,
        machine=lambda: {"the GPUs": gpus.identity()} if check.needs_local_gpus else {},
        members=() if check.inputs is None else project.owners(named),
        release=check.release,
        obstacle=lambda: no_gpu if check.needs_local_gpus and not gpus.present() else None,
        alone=check.needs_local_gpus,
    )


def _act(name: str, check: Check, run: Run) -> Result:
    from noxship_checks.checking import run_check

    return run_check(name, check, run)


def _files(project: Project, name: str, check: Check) -> tuple[str, ...]:
    return tuple(project.inside(path, f"check.{name}.each") for path in check.each or ())


def _demands(project: Project) -> list[Demand]:
    return [
        Demand(
            f"check.{name}",
            terms={"gpus": AtLeast(check.gpus)},
            tests=Tests(_files(project, name, check)) if check.each else None,
            variables=check.variables,
            runs_in=f"env.{check.env}",
            subject=check.command,
        )
        for name, check in project.tables("check", Check).items()
        if check.release
    ]


CHECK = StepKind(
    name="check",
    description="Run the project's own check commands",
    noun="check",
    steps=steps,
    tables=("check",),
    takes_names=True,
    options=(Option("--file", "PATH", "run only for the files of `each` that this path or glob names"),),
    optional=True,
    demands=_demands,
    test_paths=lambda project: [
        path
        for name, check in project.tables("check", Check).items()
        for path in _files(project, name, check)
    ],
    sections=lambda receipt: msgspec.convert(receipt.result.details or [], list[Section]),
)
