"""`[tool.noxship.parallel.NAME]`."""

import re
from itertools import product
from typing import Annotated, Any, Literal

from msgspec import Meta

from noxship_core.config import Table
from noxship_parity.layouts import BASELINE, CHOSEN, NAMES, Layout, combine

Device = Literal["cuda", "cpu"]
Count = Annotated[int, Meta(ge=1)]
Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]
"""It becomes part of a folder's name."""

TOLERANCES = {
    "fp32": {"gradients": 1e-4, "scalars": 1e-4},
    "bf16": {"gradients": 0.15, "scalars": 0.02},
}
"""Between the noise of honest layouts and the smallest known fault; docs/parallel.md has both."""

PLACEHOLDERS = (*NAMES, "ranks", "nodes", "out")
BUILT_IN_VARIANTS = {"loss": ("per-sample", "per-token"), "dtype": tuple(TOLERANCES)}


class Slurm(Table):
    launch: Literal["srun", "torchrun"] = "srun"
    ranks_per_node: Count = 8
    options: tuple[str, ...] = ()


class Check(Table):
    env: str | None = None
    cpu_env: str | None = None
    release: bool = True
    release_device: Device | None = None

    workload: str | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    options: dict[str, Any] = {}
    variables: dict[str, str] = {}
    inputs: tuple[str, ...] | None = None

    ranks: tuple[Count, ...] = ()
    sizes: dict[str, tuple[Count, ...]] = {}
    layouts: tuple[str, ...] = ()
    variants: dict[Word, Annotated[tuple[Word, ...], Meta(min_length=1)]] = {}

    bounds: dict[str, tuple[float, float]] = {}
    tolerance: dict[str, float] = {}

    launcher: Literal["local", "slurm"] = "local"
    slurm: Slurm | None = None
    fork: bool = True
    reuse_ranks: bool | None = None
    jobs: Count | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = 300

    def __post_init__(self) -> None:
        self._check_place()
        self._check_workload()
        self._check_variants()
        for key in self.sizes.keys() - CHOSEN:
            raise ValueError(f"unknown key `{key}` in `sizes`, which takes {', '.join(CHOSEN)}")
        if not self.matrix:
            raise ValueError(
                "no layout has more than one rank: give `layouts`, or `sizes` that divide `ranks`"
            )
        for name, (low, high) in self.bounds.items():
            if not low < high:
                raise ValueError(f"the bounds of {name} leave no room: the lower one comes first")
        for name, tolerance in self.tolerance.items():
            if not 0 <= tolerance < float("inf"):
                raise ValueError(f"the tolerance of {name} must be a finite number, 0 or more")

    @property
    def envs(self) -> dict[Device, str]:
        """The environment for each device, the preferred device first."""
        given: dict[Device, str | None] = {"cuda": self.env, "cpu": self.cpu_env}
        return {device: name for device, name in given.items() if name}

    @property
    def built_in(self) -> bool:
        return self.workload is None and self.command is None

    @property
    def reuses_ranks(self) -> bool:
        """Unasked, only for the built-in workload: another may not expect a second layout."""
        return self.built_in if self.reuse_ranks is None else self.reuse_ranks

    @property
    def matrix(self) -> list[Layout]:
        """The layouts to compare with the baseline, those with the most ranks first."""
        layouts = {*combine(self.ranks, self.sizes), *map(Layout.parse, self.layouts)} - {BASELINE}
        return sorted(layouts, key=lambda layout: (-layout.ranks, layout))

    @property
    def combinations(self) -> list[dict[str, str]]:
        """Each variant, as one value for every key of `variants`."""
        choices = product(*map(dict.fromkeys, self.variants.values()))
        return [dict(zip(self.variants, values, strict=True)) for values in choices]

    def tolerances(self, variant: dict[str, str]) -> dict[str, float]:
        return TOLERANCES[variant.get("dtype", "fp32")] | self.tolerance

    def _check_place(self) -> None:
        if not self.envs:
            raise ValueError("name an environment: `env` for a GPU, `cpu-env` for the CPU, or both")
        if self.release_device and self.release_device not in self.envs:
            key = "env" if self.release_device == "cuda" else "cpu-env"
            raise ValueError(f'`release-device = "{self.release_device}"` needs `{key}`')
        if self.launcher == "slurm" and len(self.envs) > 1:
            raise ValueError("under Slurm, give `env` to ask for GPUs or `cpu-env` to ask for none, not both")
        if self.slurm and self.launcher != "slurm":
            raise ValueError('`slurm` has no effect without `launcher = "slurm"`')
        if self.reuse_ranks and (self.command or self.launcher != "local"):
            raise ValueError("`reuse-ranks` has no effect on a `command` or under Slurm")

    def _check_workload(self) -> None:
        if self.workload is not None and self.command is not None:
            raise ValueError("give `workload` or `command`, not both")
        if self.workload is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+", self.workload):
            raise ValueError(f"the workload `{self.workload}` is not of the form package.module:function")
        if self.command and not any("{out}" in word for word in self.command):
            raise ValueError("`command` needs {out}, the file that it writes its numbers to")
        if self.command and (self.options or "gradients" in self.tolerance):
            raise ValueError("a `command` takes no `options` and reports no gradients")

    def _check_variants(self) -> None:
        for key, values in self.variants.items():
            if key in PLACEHOLDERS:
                raise ValueError(f"a variant cannot be called `{key}`, which is a placeholder")
            if self.built_in and key not in BUILT_IN_VARIANTS:
                raise ValueError(f"the built-in workload has the variants loss and dtype, not `{key}`")
            if (self.built_in or key == "dtype") and (unknown := set(values) - {*BUILT_IN_VARIANTS[key]}):
                raise ValueError(f"{key} is {' or '.join(BUILT_IN_VARIANTS[key])}, not `{min(unknown)}`")
