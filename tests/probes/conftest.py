"""One gloo rank on the CPU, for the probes of the Megatron series.

`nox -s probes` runs this folder twice, in the `cpu` environment. Every test must pass on the
patched Megatron and fail on the pristine one, so each begins with the behaviour that its patch adds.
"""

import multiprocessing

import pytest
import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.dist_checkpointing.strategies import filesystem_async


@pytest.fixture(scope="session", autouse=True)
def one_rank():
    manager = multiprocessing.get_context("fork").Manager()
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    with manager, pytest.MonkeyPatch.context() as patch:
        # Megatron asks CUDA for its device and its random state even where there is none.
        patch.setattr(torch.cuda, "current_device", lambda: "cpu")
        patch.setattr(torch.cuda, "synchronize", lambda: None)
        patch.setattr(torch.cuda.random, "get_rng_state", lambda device: torch.get_rng_state())
        patch.setattr("megatron.core.tensor_parallel.random._set_cuda_rng_state", lambda *_, **__: None)
        # Saving needs psutil for one line of its log, and hangs without it.
        patch.setattr(filesystem_async, "_process_memory", lambda: 0)
        # Its queue would live in a spawned process, which spends seconds on importing torch again.
        patch.setattr(filesystem_async, "_results_queue", manager.Queue())
        yield
    torch.distributed.destroy_process_group()


@pytest.fixture
def save(tmp_path):
    """Write a distributed checkpoint, and return its folder."""

    def save(state):
        dist_checkpointing.save(state, str(tmp_path))
        return str(tmp_path)

    return save
