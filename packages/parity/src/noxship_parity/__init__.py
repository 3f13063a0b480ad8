"""The same training step under every parallel layout."""

from functools import partial
from pathlib import Path

import msgspec

from noxship_core import Project, Result, Run, Step
from noxship_core.kinds import Option, StepKind
from noxship_core.sections import Section
from noxship_launch import gpus
from noxship_parity.config import Check, Device
from noxship_parity.demands import demands


def steps(project: Project) -> list[Step]:
    checks = project.tables("parallel", Check)
    return [_step(project, name, check, device) for name, check in checks.items() for device in check.envs]


def _step(project: Project, name: str, check: Check, device: Device) -> Step:
    # Your own code may import anything, so without `inputs` any change runs it again.
    inputs = check.inputs if check.inputs is not None else () if check.built_in else (".",)
    key = f"parallel.{name}.inputs"
    return Step(
        name=f"parallel-{name}",
        kind="parallel",
        description=f"Compare {name}'s training step across {len(check.matrix)} layouts",
        action=partial(_act, name, check, device),
        needs=(f"env-{check.envs[device]}",),
        inputs=tuple(project.inside(path, key) for path in inputs),
        named_inputs={project.inside(path, key): project.place(key) for path in check.inputs or ()},
        settings=check,
        machine=partial(_machine, project, check, device),
        release=check.release and check.release_device in (None, device),
        device=device,
        obstacle=partial(_obstacle, check, device),
        alone=True,
        resumes=True,
    )


def _act(name: str, check: Check, device: Device, run: Run) -> Result:
    from noxship_parity.checking import run_check

    return run_check(name, check, device, run)


def _obstacle(check: Check, device: Device) -> str | None:
    if device == "cuda" and check.launcher == "local" and not gpus.present():
        return "no GPU here; set `cpu-env` to run on the CPU"
    return None


def _machine(project: Project, check: Check, device: Device) -> dict[str, object]:
    facts: dict[str, object] = {}
    if device == "cuda" and check.launcher == "local":
        facts["the GPUs"] = gpus.identity()
    if check.built_in and (checkpoint := check.options.get("checkpoint")):
        files = Path(project.root, str(checkpoint)).glob("*")
        facts["the checkpoint"] = {f.name: f.stat().st_mtime_ns for f in files if f.is_file()}
    return facts


PARALLEL = StepKind(
    name="parallel",
    description="Compare a training step across parallel layouts",
    steps=steps,
    tables=("parallel",),
    takes_names=True,
    demands=demands,
    sections=lambda receipt: msgspec.convert(receipt.result.details or [], list[Section]),
    options=(
        Option("--layout", "LAYOUT", "run only this layout, such as tp2-pp2-cp1-dp2"),
        Option("--switches", "A,B", "run with just these switches on"),
        Option("--blame", "", "find the patch and the hunk that cause each failure"),
    ),
)
