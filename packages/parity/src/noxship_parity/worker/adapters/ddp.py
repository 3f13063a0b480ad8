"""torch's DDP, and the other wrappers that leave each parameter whole and only change its name."""

from collections.abc import Iterator

import torch

from .protocol import Obstacle

# By the class's name, so that none of them has to be imported.
WRAPPED = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}


def named_modules(module: torch.nn.Module, name: str = "") -> Iterator[tuple[str | None, torch.nn.Module]]:
    """Each module under the name that it would have with no wrappers. A wrapper has no name."""
    classes = [cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("torch.")]
    if "FullyShardedDataParallel" in classes:
        raise Obstacle("the model uses FSDP1, whose flat parameters are not understood; use `fully_shard`")
    wrapped = next((WRAPPED[cls] for cls in classes if cls in WRAPPED), None)
    yield None if wrapped else name, module
    for key, child in module.named_children():
        yield from named_modules(child, name if key == wrapped else f"{name}.{key}" if name else key)
