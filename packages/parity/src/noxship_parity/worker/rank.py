"""One rank of one layout: call the workload for each variant and write what it reported.

A rank measures its own shards against the baseline's file, so only sums travel back to noxship.
"""

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from .supervisor import log_to

SLURM_NAMES = {"RANK": "SLURM_PROCID", "LOCAL_RANK": "SLURM_LOCALID", "WORLD_SIZE": "SLURM_NTASKS"}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Skipped(Exception):
    """The model cannot take this layout."""


class Rank:
    """What a workload is given, and what it reports to."""

    def __init__(self, job: dict[str, Any], case: dict[str, Any], device: torch.device) -> None:
        self.index: int = dist.get_rank()
        self.ranks: int = dist.get_world_size()
        self.tp: int = job["layout"]["tp"]
        self.pp: int = job["layout"]["pp"]
        self.cp: int = job["layout"]["cp"]
        self.dp: int = job["layout"]["dp"]
        self.device = device
        self.variant: dict[str, str] = case["variant"]
        self.dtype = DTYPES[self.variant.get("dtype", "fp32")]
        self.options: dict[str, Any] = job["options"]
        self._scalars: dict[str, str] = {}
        self._shards: list[dict[str, Any]] = []
        self._baseline: dict[str, torch.Tensor] = {}
        if self.ranks > 1:
            self._baseline = torch.load(case["baseline"], mmap=True, weights_only=True)

    def scalar(self, name: str, value: float | torch.Tensor) -> None:
        """Report a number that every layout must reproduce. Any rank may; all are compared."""
        number = value.item() if isinstance(value, torch.Tensor) else value
        self._scalars[name] = repr(float(number))  # As text, because JSON has no NaN.

    def gradient(
        self,
        name: str,
        shard: torch.Tensor,
        shape: Sequence[int] | None = None,
        offset: Sequence[int] | None = None,
    ) -> None:
        """Report the part of a gradient that starts at `offset` in a full tensor of `shape`."""
        if not isinstance(shard, torch.Tensor):
            raise TypeError(f"the gradient of {name} is {shard!r}, not a tensor")
        size = list(shard.shape)
        shape = size if shape is None else list(shape)
        offset = [0] * len(size) if offset is None else list(offset)
        if not len(size) == len(shape) == len(offset) or not all(
            0 <= start <= whole - part for start, part, whole in zip(offset, size, shape, strict=True)
        ):
            raise ValueError(f"{name}: a shard of {size} at {offset} does not lie in {shape}")
        box = tuple(slice(start, start + part) for start, part in zip(offset, size, strict=True))
        shard = shard.detach().float()
        if self.ranks == 1:
            if name not in self._baseline:
                self._baseline[name] = torch.zeros(shape)
            self._baseline[name][box] = shard
        full = self._baseline.get(name)
        known = full is not None and list(full.shape) == shape
        expected = self._baseline[name][box].to(shard.device) if known else torch.zeros_like(shard)
        self._shards.append(
            {
                "name": name,
                "shape": shape,
                "offset": offset,
                "size": size,
                "norm": repr(_norm(shard)),
                "distance": repr(_norm(shard - expected)),
                "baseline": repr(_norm(expected)),
            }
        )

    def skip(self, reason: str) -> NoReturn:
        """Say that the model cannot take this layout. Every rank must say so."""
        raise Skipped(reason)


def load_workload(workload: str) -> Callable[[Rank], None]:
    module, _, function = workload.partition(":")
    found: Callable[[Rank], None] = getattr(importlib.import_module(module), function)
    return found


def rank(job_file: str) -> None:
    """Started by a fork, by torchrun or by srun."""
    for name, slurm_name in SLURM_NAMES.items():
        if name not in os.environ:
            os.environ[name] = os.environ[slurm_name]
    folder, index = Path(job_file).parent, os.environ["RANK"]
    log_to(str(folder / f"rank-{index}.log"))
    # A rank that is stopped for hanging, or that dies in native code, logs its stack.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    try:
        _run_cases(json.loads(Path(job_file).read_text()), folder)
    except BaseException:
        traceback.print_exc()
        with contextlib.suppress(FileExistsError), (folder / "first-crash").open("x") as file:
            file.write(index)
        os._exit(1)
    os._exit(0)  # An orderly exit would wait for communicators, which nobody needs again.


def _run_cases(job: dict[str, Any], folder: Path) -> None:
    workload = load_workload(job["workload"])
    device = _join(job, folder)
    store = dist.distributed_c10d._get_default_store()
    index, ranks = dist.get_rank(), dist.get_world_size()
    for case in job["cases"]:
        report = _run(workload, Rank(job, case, device), case)
        Path(case["folder"], f"rank-{index}.json").write_text(json.dumps(report))
    _leave(store, index, ranks)


def _leave(store: dist.Store, index: int, ranks: int) -> None:
    """Stay while a peer may still read from this rank. Rank 0 may host the store, so it goes last."""
    store.set(f"noxship/done/{index}", "")
    store.wait([f"noxship/done/{peer}" for peer in range(ranks)])
    store.set(f"noxship/left/{index}", "")
    if index == 0:
        store.wait([f"noxship/left/{peer}" for peer in range(ranks)])


def _run(workload: Callable[[Rank], None], rank: Rank, case: dict[str, Any]) -> dict[str, Any]:
    try:
        workload(rank)
    except Skipped as skipped:
        return {"skipped": str(skipped)}
    if rank.ranks == 1:
        torch.save(rank._baseline, case["baseline"])
    return {"scalars": rank._scalars, "shards": rank._shards}


def _join(job: dict[str, Any], folder: Path) -> torch.device:
    """Take this rank's device and join the default process group."""
    device = torch.device("cpu")
    if job["device"] == "cuda":
        torch.cuda.init()  # Raises with the cause when the GPU cannot be used.
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    index, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if job["share_gpus"]:  # NCCL refuses two ranks of one host on the same GPU.
        os.environ["NCCL_HOSTID"] = f"noxship-{index}"
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        # On one machine the ranks meet in a file, so no port is opened for it.
        store=dist.FileStore(str(folder / "store"), ranks) if job["one_machine"] else None,
        rank=index,
        world_size=ranks,
        # Later than the job's own limit, which tells a hang from a crash.
        timeout=timedelta(seconds=job["timeout"] + 60),
    )
    return device


def _norm(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))
