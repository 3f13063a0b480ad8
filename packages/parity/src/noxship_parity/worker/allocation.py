"""Inside a Slurm allocation: tell the ranks where to meet, and start them."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from .supervisor import GRACE_SECONDS, JobChain, meet_at, supervise


def batch(job_file: str) -> None:
    """The batch script. Slurm runs it on the allocation's first node, where rank 0 will be."""
    meet_at(socket.gethostname())
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):  # The submitting shell's would outrank Slurm's.
        os.environ.pop(name, None)
    supervise(JobChain(Path(job_file)), on_timeout=_stop_ranks)


def _stop_ranks() -> None:
    """A stopped srun kills its tasks outright. SIGTERM lets them log their stacks first."""
    subprocess.run(["scancel", "--signal=TERM", os.environ["SLURM_JOB_ID"]])
    time.sleep(GRACE_SECONDS)


def torchrun(job_file: str, nodes: str, per_node: str) -> None:
    """One node's torchrun. Only here, under srun, is the node's number known."""
    options = [
        f"--nnodes={nodes}",
        f"--nproc-per-node={per_node}",
        f"--node-rank={os.environ['SLURM_NODEID']}",
        f"--master-addr={os.environ['MASTER_ADDR']}",
        f"--master-port={os.environ['MASTER_PORT']}",
    ]
    rank = [str(Path(__file__).with_name("__main__.py")), "rank", job_file]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *options, *rank])
