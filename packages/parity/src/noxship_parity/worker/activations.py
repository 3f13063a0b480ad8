"""What goes into a model and comes out of each module. It tells where a fault begins."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .adapters.dtensor import local_values
from .baseline import CHUNK
from .records import Activation

Sums = dict[str, list[tuple[int, torch.Tensor]]]


class Activations:
    def __init__(self, *, notice_random: bool) -> None:
        self.names: dict[torch.nn.Module, str | None] = WeakIdKeyDictionary()
        self.inputs: Sums = {}
        self.outputs: Sums = {}
        self.random: str | None = None
        self.batch_norm: str | None = None
        self._notice_random = notice_random

    def call(
        self, forward: Callable[..., Any], module: torch.nn.Module, /, *arguments: Any, **named: Any
    ) -> Any:
        name = self.names.get(module)
        if name is None:
            return forward(module, *arguments, **named)
        if not name:
            given = {f"argument {n}": value for n, value in enumerate(arguments, 1)} | named
            for key, tensor in _tensors("", given):
                if not tensor.requires_grad:  # Or it comes from an earlier stage of a pipeline.
                    _add(self.inputs, key, tensor)
        if (
            isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d | torch.nn.BatchNorm3d)
            and module.training
        ):
            self.batch_norm = self.batch_norm or name
        state = _random_state() if self._notice_random and self.random is None else None
        output = forward(module, *arguments, **named)
        if state and self.random is None and not all(map(torch.equal, state, _random_state())):
            self.random = name or type(module).__name__
        if name and (first := next(_tensors("", output), None)):
            _add(self.outputs, name, first[1])
        return output


def totals(sums: Sums) -> list[Activation]:
    found = []
    for name, calls in sums.items():
        total, squares = torch.stack([pair.to(calls[0][1].device) for _, pair in calls]).sum(0).tolist()
        found.append(Activation(name, total, squares, sum(count for count, _ in calls)))
    return found


def _add(sums: Sums, name: str, tensor: torch.Tensor) -> None:
    values = local_values(tensor.detach())
    if values is None or values.is_meta or values.is_nested or values.is_complex() or values.is_sparse:
        return
    for chunk in values.reshape(-1).split(CHUNK):
        chunk = chunk.double()
        sums.setdefault(name, []).append((len(chunk), torch.stack([chunk.sum(), chunk.dot(chunk)])))


def _tensors(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}[{key}]" if name else str(key), item)


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
