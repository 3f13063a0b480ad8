"""The documented example, with one rank that misbehaves in each PP or CP layout."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import mlp
import torch
import torch.distributed as dist


def step(rank):
    assert "msgspec" not in sys.modules
    assert not any("noxship_parity" in entry for entry in sys.path)
    match (rank.tp, rank.pp, rank.cp, rank.index):
        case (1, 2, 1, 1):
            raise RuntimeError("the second stage broke")
        case (1, 3, 1, 2):
            os.kill(os.getpid(), signal.SIGSEGV)
        case (1, 4, 1, 3):
            rank.gradient("weight", torch.ones(4, 16), shape=[8, 16], offset=[6, 0])
        case (1, 1, 2, 1):
            wait_for_a_file_that_never_comes()
        case (1, 1, 3, 0):
            rank.skip("only I say so")
        case (1, 1, 3, _):
            return
    dist.barrier()
    mlp.step(rank)


def wait_for_a_file_that_never_comes():
    time.sleep(600)


def linger(rank):
    """Every rank starts a daemon, says who they both are, and never finishes."""
    if rank.ranks == 1:
        mlp.step(rank)
        return
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path(f".nox/pids-{rank.index}").write_text(f"{os.getppid()} {os.getpid()} {daemon.pid}\n")
    time.sleep(600)
