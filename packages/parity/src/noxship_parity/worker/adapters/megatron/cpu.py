"""Let Megatron, which takes a GPU for granted, run on the CPU. No arithmetic is replaced."""

import builtins
import contextlib
import functools
import linecache
import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import torch
import torch.distributed as dist

from ...imports import on_import

FACTORIES = (
    *("arange", "as_tensor", "empty", "eye", "full", "linspace", "ones", "tensor", "zeros"),
    *("rand", "randint", "randn", "randperm", "empty_like", "full_like", "ones_like", "zeros_like"),
)


class Stream:
    """Stands for a stream or an event. The CPU does its work in order, so there is nothing to wait for."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def record_event(self, *_: Any) -> "Stream":
        return self

    def query(self) -> bool:
        return True

    record = synchronize = wait = wait_event = wait_stream = __init__


@functools.cache
def stand_in_for_cuda() -> None:
    import_module("torch._dynamo")  # It lists torch's functions by identity, and stumbles over ours.
    _devices()
    _tensors()
    complete_gloo()
    # Megatron's training loop asks nvcc for its version here, and then builds nothing.
    sys.modules["megatron.legacy.fused_kernels"] = Mock(spec=["load"])
    if not find_spec("triton"):
        builtins.__import__ = _with_triton(builtins.__import__)


def _with_triton(load: Callable[..., Any]) -> Callable[..., Any]:
    """Megatron imports Triton to define kernels. Launching one still fails, and torch sees no Triton."""
    triton = Mock(__version__="0")

    def import_(name: str, *arguments: Any, **options: Any) -> Any:
        if name.partition(".")[0] == "triton" and _caller().startswith("megatron."):
            # An indented import is one that Megatron is prepared to see fail.
            return load(name, *arguments, **options) if _calling_line()[:1].isspace() else triton
        return load(name, *arguments, **options)

    return import_


def _devices() -> None:
    vars(torch.cuda).update(
        # It mostly stands alone, as `device=`. Where it follows "cuda", it has to be a number.
        current_device=lambda: 0 if re.search(r"""["']cuda(["'],|:{)""", _calling_line()) else "cpu",
        # Only Megatron's training loop insists on a GPU. Everything else does better without one.
        is_available=lambda: _caller() == "megatron.training.initialize",
        device_count=lambda: int(_caller() == "megatron.training.initialize"),
        get_device_capability=lambda *_: (0, 0),
        get_device_properties=lambda *_: SimpleNamespace(major=0, minor=0, name="cpu", total_memory=0),
        is_current_stream_capturing=lambda: False,
        stream=lambda _: contextlib.nullcontext(),
        **dict.fromkeys(["Stream", "Event"], Stream),
        **dict.fromkeys(["current_stream", "default_stream"], Stream),
        **dict.fromkeys(["set_device", "set_stream", "synchronize", "set_rng_state"], _nothing),
    )
    # What is random draws from the CPU's generator, which Megatron saves and restores as well.
    torch.cuda.get_rng_state = torch.cuda.random.get_rng_state = lambda *_, **__: torch.ByteTensor(1).zero_()
    random = "megatron.core.tensor_parallel.random"
    on_import(random, after=lambda: vars(sys.modules[random]).update(_set_cuda_rng_state=_nothing))
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = _nothing


def _tensors() -> None:
    # `with torch.device(...)` lists the factories when first used, and must not list our wrappers.
    with torch.device("cpu"):
        torch.empty(0)
    for factory in FACTORIES:
        setattr(torch, factory, _on_cpu(getattr(torch, factory)))
    to, kind = _on_cpu(torch.Tensor.to), torch.Tensor.type

    def move(tensor: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        return to(tensor, *("cpu" if _is_cuda(each) else each for each in arguments), **options)

    def type_(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        """Megatron's optimizers tell dtypes apart by names such as torch.cuda.FloatTensor."""
        found = kind(tensor, *arguments, **options)
        if isinstance(found, str) and _caller().startswith("megatron."):
            return found.replace("torch.", "torch.cuda.")
        return found

    torch.Tensor.to, torch.Tensor.type = move, type_
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    torch.Tensor.record_stream = _nothing


@functools.cache
def complete_gloo() -> None:
    """gloo gathers and scatters only parts of equal sizes, and experts get unequal numbers of tokens."""
    all_gather, reduce_scatter, all_to_all = dist.all_gather, dist.reduce_scatter, dist.all_to_all_single

    def gather(parts: list[torch.Tensor], own: torch.Tensor, group: Any = None, **options: Any) -> Any:
        if len({part.shape for part in parts}) == 1:
            return all_gather(parts, own, group, **options)
        for part, source in zip(parts, dist.get_process_group_ranks(group or dist.group.WORLD), strict=True):
            dist.broadcast(part.copy_(own) if source == dist.get_rank() else part, source, group)
        return None

    def scatter(own: torch.Tensor, parts: list[torch.Tensor], *arguments: Any, **options: Any) -> Any:
        if len({part.shape for part in parts}) == 1:
            return reduce_scatter(own, parts, *arguments, **options)
        dist.all_reduce(joined := torch.cat(parts), *arguments, **options)
        own.copy_(joined.split([len(part) for part in parts])[dist.get_rank(options.get("group"))])
        return None

    def exchange(*arguments: Any, **options: Any) -> Any:
        """Megatron makes lists of the sizes only when it fetches them from a GPU."""
        sizes = {
            key: value.tolist() for key, value in options.items() if "sizes" in key and torch.is_tensor(value)
        }
        return all_to_all(*arguments, **options | sizes)

    dist.all_gather, dist.reduce_scatter, dist.all_to_all_single = gather, scatter, exchange


def _on_cpu(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def call(*arguments: Any, **options: Any) -> torch.Tensor:
        options.pop("pin_memory", None)
        if _is_cuda(options.get("device")) or options.get("device") == 0:
            options["device"] = "cpu"
        return function(*arguments, **options)

    return call


def _is_cuda(device: object) -> bool:
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def _caller() -> str:
    """The module that called the function which asks."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def _calling_line() -> str:
    frame = sys._getframe(2)
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def _nothing(*_: Any, **__: Any) -> None:
    pass
