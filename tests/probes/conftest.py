"""One gloo rank on the CPU, for the probes of the Megatron series.

`nox -s probes` runs this folder twice, in the `cpu` environment. Every test must pass on the
patched Megatron and fail on the pristine one, so each begins with the behaviour that its patch adds.
"""

import multiprocessing

import pytest
import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.dist_checkpointing.strategies import filesystem_async
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe.router import TopKRouter


def on_cpu(factory):
    return lambda *arguments, **options: factory(*arguments, **options | {"device": "cpu"})


@pytest.fixture(scope="session", autouse=True)
def one_rank():
    manager = multiprocessing.get_context("fork").Manager()
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    with manager, pytest.MonkeyPatch.context() as patch:
        # Megatron asks CUDA for its device and its random state even where there is none.
        patch.setattr(torch.cuda, "current_device", lambda: "cpu")
        patch.setattr(torch.cuda, "synchronize", lambda: None)
        for name in ("tensor", "zeros"):
            patch.setattr(torch, name, on_cpu(getattr(torch, name)))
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


@pytest.fixture
def router_gradient():
    """The gradient that a router's own per-token losses give to logits of [positions, samples, experts]."""

    def router_gradient(logits, padding=None, tp_cp_group=None, **losses):
        sizes = {"num_layers": 1, "hidden_size": 4, "num_attention_heads": 1, "num_moe_experts": 4}
        config = TransformerConfig(**sizes, **losses, calculate_per_token_loss=True)
        router = TopKRouter(config, ProcessGroupCollection.use_mpu_process_groups())
        router.set_layer_number(1)
        router.tp_cp_group = router.tp_dp_cp_group = tp_cp_group or router.tp_cp_group
        logits = logits.clone().requires_grad_()
        (router.routing(logits, padding)[0] * 0).sum().backward()
        return logits.grad

    return router_gradient
