"""A case is one layout in one variant. A job is a layout's cases, and a chain is jobs on the same ranks."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from noxship_core.templates import fill
from noxship_parity.config import Check, Device
from noxship_parity.layouts import BASELINE, Layout
from noxship_parity.worker import records
from noxship_parity.worker.records import CaseSpec, JobSpec, Process

WORKER = str(Path(__file__).with_name("worker") / "__main__.py")
BUILT_IN = "noxship_worker.gpt.training:step"

RANK_VARIABLES = {
    "OMP_NUM_THREADS": "1",  # As torchrun does. A thread pool would not survive a fork, either.
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",  # Megatron's sequence parallelism counts on it.
    "NVIDIA_TF32_OVERRIDE": "0",  # TF32 would bury faults under a thousand times the noise.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # Keeps `cuda.is_available()` from spoiling a fork.
    "TORCH_GLOO_LAZY_INIT": "1",  # Megatron makes some twenty groups and uses five.
    "TORCHDYNAMO_DISABLE": "1",  # One step never repays its compilation.
}


class Case(Struct, frozen=True):
    layout: Layout
    variant: dict[str, str]
    results: Path
    """The folder of all the cases of a check."""

    @property
    def label(self) -> str:
        """The variant in words; empty where there is only the default."""
        return ", ".join(self.variant.values())

    @property
    def folder(self) -> Path:
        return self.results / str(self.layout) / "+".join(["case", *self.variant.values()])

    @property
    def baseline(self) -> "Case":
        return Case(BASELINE, self.variant, self.results)

    @property
    def gradients(self) -> Path:
        """Where the baseline keeps its full gradients."""
        return self.baseline.folder / "gradients.pt"

    @property
    def out(self) -> Path:
        return self.folder / "out.json"


class Job(Struct, frozen=True):
    check: Check
    device: Device
    cases: list[Case]

    @property
    def layout(self) -> Layout:
        return self.cases[0].layout

    @property
    def folder(self) -> Path:
        """Its logs lie beside the results of its first case."""
        return self.cases[0].folder

    @property
    def file(self) -> Path:
        return self.folder / "job.json"

    def rank_command(self, python: str) -> list[str]:
        return [python, WORKER, "rank", str(self.file)]

    def launch(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> list[Process]:
        """One process that starts the ranks itself."""
        return [Process(str(self.folder / "job.log"), tuple(command), dict(variables or {}))]

    def user_command(self, nodes: int) -> list[str]:
        (case,) = self.cases
        values = {**self.layout.sizes, "ranks": self.layout.ranks, "nodes": nodes}
        return fill_command(self.check, values | {"out": case.out} | case.variant, "command")

    def write(
        self, processes: Sequence[Process], *, share_gpus: bool = False, then: "Job | None" = None
    ) -> None:
        """Clear the cases' folders, and write what the worker reads. Its ranks go on with `then`."""
        for case in self.cases:
            shutil.rmtree(case.folder, ignore_errors=True)
            case.folder.mkdir(parents=True)
        spec = JobSpec(
            sizes=self.layout.sizes,
            ranks=self.layout.ranks,
            device=self.device,
            timeout=self.check.timeout,
            cases=tuple(
                CaseSpec(str(case.folder), str(case.gradients), case.layout == BASELINE, case.variant)
                for case in self.cases
            ),
            processes=tuple(processes),
            workload=workload_of(self.check),
            options=self.check.options,
            one_machine=self.check.launcher == "local",
            share_gpus=share_gpus,
            next=str(then.file) if then else None,
        )
        records.write(self.file, spec)


class Launcher(Protocol):
    @property
    def description(self) -> str:
        """How the ranks are placed, for the receipt."""

    def run(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Run the jobs, and yield each when it is over, however it ended."""


def group(check: Check, device: Device, cases: Sequence[Case]) -> list[Job]:
    """A function runs a layout's variants in the same processes. A command runs once for each."""
    if check.command:
        return [Job(check, device, [case]) for case in cases]
    layouts = dict.fromkeys(case.layout for case in cases)
    return [Job(check, device, [case for case in cases if case.layout == layout]) for layout in layouts]


def chains(check: Check, jobs: Sequence[Job]) -> list[list[Job]]:
    """Ranks that stay keep their CUDA context, kernels and connections, which cost more than a step."""
    if not check.reuses_ranks:
        return [[job] for job in jobs]
    return [list(chain) for _, chain in groupby(jobs, lambda job: job.layout.ranks)]


def workload_of(check: Check) -> str:
    return BUILT_IN if check.built_in else check.workload or ""


def variables_of(check: Check) -> dict[str, str]:
    return {"PYTHONUNBUFFERED": "1", **({} if check.command else RANK_VARIABLES), **check.variables}


def fill_command(check: Check, values: Mapping[str, object], place: str) -> list[str]:
    return [fill(word, values, place) for word in check.command or ()]
