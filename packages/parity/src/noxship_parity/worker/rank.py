"""One rank: call the workload for each layout and variant, and write what it reported.

A rank measures its own shards against the baseline's file, so only sums travel back to noxship.
"""

import contextlib
import faulthandler
import gc
import importlib
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist

from .adapters.protocol import Block
from .capture import prepare_megatron
from .recorder import Recorder
from .records import FINISHED, CaseSpec, JobSpec, Report, write
from .script import run_script
from .supervisor import log_to

SLURM_NAMES = {
    "RANK": "SLURM_PROCID",
    "LOCAL_RANK": "SLURM_LOCALID",
    "WORLD_SIZE": "SLURM_NTASKS",
    "GROUP_RANK": "SLURM_NODEID",
    "LOCAL_WORLD_SIZE": "SLURM_NTASKS_PER_NODE",
}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Skipped(Exception):
    """The model cannot take this layout."""


class Rank:
    """What a workload is given, and what it reports to."""

    def __init__(self, job: JobSpec, case: CaseSpec, device: torch.device) -> None:
        self.index: int = dist.get_rank()
        self.ranks, self.device, self.variant, self.options = job.ranks, device, case.variant, job.options
        self.tp, self.pp, self.cp, self.dp = (job.sizes[name] for name in ("tp", "pp", "cp", "dp"))
        self.ep, self.etp, self.vpp = (job.sizes.get(name, 1) for name in ("ep", "etp", "vpp"))
        self.switches, self.steps, self.folder = case.switches, job.steps, Path(case.folder)
        self.dtype = DTYPES[self.variant.get("dtype", "fp32")]
        self.shares_gpu = job.share_gpus
        self.recorder = Recorder(job, case)

    def scalar(self, name: str, value: float | torch.Tensor) -> None:
        """Report a number that every layout must reproduce. Any rank may; all are compared."""
        self.recorder.scalar(name, value)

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
        self.recorder.baseline.measure("gradients", 1, Block(name, shard, tuple(shape), tuple(offset)))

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
        if name not in os.environ and slurm_name in os.environ:
            os.environ[name] = os.environ[slurm_name]
    index = os.environ["RANK"]
    # A rank that is stopped for hanging, or that dies in native code, logs its stack.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    device = None
    while job_file:
        folder = Path(job_file).parent
        log_to(str(folder / f"rank-{index}.log"))
        try:
            job = JobSpec.read(Path(job_file))
            if job.script:
                run_script(job, folder)
            prepare_megatron(job.device)
            workload = load_workload(job.workload)
            device = device or _join(job, folder)
            for case in job.cases:
                write(Path(case.folder, f"rank-{index}.json"), _run(workload, Rank(job, case, device)))
            _finish(folder, last=not job.next)
        except BaseException:
            traceback.print_exc()
            with contextlib.suppress(FileExistsError), (folder / "first-crash").open("x") as file:
                file.write(index)
            os._exit(1)
        job_file = job.next or ""
    os._exit(0)  # An orderly exit would wait for communicators, which nobody needs again.


def _finish(folder: Path, last: bool) -> None:
    """Stay while a peer may still read from this rank. Rank 0 may host the store, so it leaves last."""
    store = dist.PrefixStore(f"noxship/{folder}", dist.distributed_c10d._get_default_store())
    index, peers = dist.get_rank(), range(dist.get_world_size())
    store.set(f"done/{index}", "")
    store.wait([f"done/{peer}" for peer in peers])
    if last:
        store.set(f"left/{index}", "")
        if index == 0:
            store.wait([f"left/{peer}" for peer in peers])
    else:
        (folder / FINISHED).touch()
        gc.collect()  # Models are cycles of references, and the next layout needs their memory.
        torch.cuda.empty_cache()


def _run(workload: Callable[[Rank], None], rank: Rank) -> Report:
    try:
        workload(rank)
    except Skipped as skipped:
        return replace(rank.recorder.report(), skipped=str(skipped))
    return rank.recorder.report()


def _join(job: JobSpec, folder: Path) -> torch.device:
    """Take this rank's device and join the default process group."""
    device = torch.device("cpu")
    if job.device == "cuda":
        torch.cuda.init()  # Raises with the cause when the GPU cannot be used.
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    index, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if job.share_gpus:  # NCCL refuses two ranks of one host on the same GPU.
        os.environ["NCCL_HOSTID"] = f"noxship-{index}"
        os.environ.setdefault("NCCL_PROTO", "Simple")  # Fewer, larger messages: each waits for a turn.
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        # On one machine the ranks meet in a file, so no port is opened for it.
        store=dist.FileStore(str(folder / "store"), ranks) if job.one_machine else None,
        rank=index,
        world_size=ranks,
        # Later than the job's own limit, which tells a hang from a crash.
        timeout=timedelta(seconds=job.timeout + 60),
    )
    return device
