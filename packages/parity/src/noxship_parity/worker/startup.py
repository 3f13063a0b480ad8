"""What each Python process under a launcher does as it starts. Most never import torch, and pay no more."""

import os
from pathlib import Path

from .imports import on_import
from .records import JobSpec


def start(job_file: str) -> None:
    job = JobSpec.read(Path(job_file))
    share_gpus(job)

    def record() -> None:
        from . import capture

        capture.record(job)

    on_import("torch", after=record)


def share_gpus(job: JobSpec) -> None:
    """Let a trainer that takes the GPU `LOCAL_RANK` run on fewer GPUs than it has ranks."""
    if job.share_gpus:
        os.environ["NCCL_HOSTID"] = f"noxship-{os.getpid()}"  # NCCL refuses two ranks of a host on one GPU.
        if "LOCAL_RANK" in os.environ:
            gpus = len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
            os.environ["LOCAL_RANK"] = str(int(os.environ["LOCAL_RANK"]) % gpus)
