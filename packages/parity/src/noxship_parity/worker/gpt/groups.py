"""Megatron's process groups, for ranks that run one layout after another."""

import functools
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import torch.distributed as dist
from megatron.core import parallel_state

from .shape import Split

# `destroy_model_parallel` forgets some of these, such as the ranks that hold the embedding.
_UNSET = {name: None for name, value in vars(parallel_state).items() if value is None}
_NEW_GROUP = dist.new_group


@functools.lru_cache(maxsize=1)  # A layout's variants need it once.
def arrange(split: Split, on_nccl: tuple[str, ...] | None) -> None:
    """Megatron decides who belongs to each group. The same members get the same group again."""

    def new_group(ranks: Sequence[int], backend: str | None = None, **named: Any) -> dist.ProcessGroup:
        as_asked = on_nccl is None or any(kind in str(named.get("group_desc")) for kind in on_nccl)
        return group_of(tuple(ranks), backend if as_asked else "gloo")

    vars(parallel_state).update(_UNSET)
    with patch.object(dist, "new_group", new_group):
        parallel_state.initialize_model_parallel(**split.groups, create_gloo_process_groups=False)


@functools.cache
def group_of(members: tuple[int, ...], backend: str | None) -> dist.ProcessGroup:
    """Connecting a NCCL group takes longer than a step, and holds GPU memory until the rank ends."""
    return _NEW_GROUP(list(members), backend=backend)


def everyone() -> dist.ProcessGroup:
    """For numbers and names. On gloo: one more NCCL communicator would cost more than a whole step."""
    return group_of(tuple(range(dist.get_world_size())), "gloo")
