"""Let Megatron, which takes a GPU for granted, run on the CPU. No arithmetic is replaced."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from megatron.core.tensor_parallel.random import CudaRNGStatesTracker


@functools.cache
def stand_in_for_cuda() -> None:
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    # The tracker seeds dropout, which is off.
    CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()
    # `with torch.device(...)` lists the factories when first used, and must not list our wrappers.
    with torch.device("cpu"):
        torch.empty(0)
    for factory in ("empty", "zeros", "ones", "tensor"):
        setattr(torch, factory, _on_cpu(getattr(torch, factory)))


def _on_cpu(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def create(*arguments: Any, **options: Any) -> torch.Tensor:
        options.pop("pin_memory", None)
        if options.get("device") == "cuda":
            options["device"] = "cpu"
        return factory(*arguments, **options)

    return create
