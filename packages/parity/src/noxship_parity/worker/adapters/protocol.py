"""What an adapter tells the recorder about a framework's model.

An adapter is a module with `attach(recorder)`, which runs once the trainer has imported the framework.
It hooks the framework so as to call `recorder.watch(model)` once the model is built, and to run each
optimizer step inside `with recorder.step(model):`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import torch


@dataclass(frozen=True)
class Block:
    """The part of a full tensor that starts at `offset`. Name and shape are those of the one-rank model."""

    name: str
    values: torch.Tensor
    """With as many dimensions as `shape`. A view, where the recorder is to write to it."""
    shape: tuple[int, ...]
    offset: tuple[int, ...]
    scale: float = 1
    """What to multiply a gradient by, to undo its clipping."""

    @classmethod
    def whole(cls, name: str, values: torch.Tensor) -> "Block":
        return cls(name, values, tuple(values.shape), (0,) * values.ndim)


class Model(Protocol):
    """What one optimizer trains, as this rank holds it. Yield blocks one by one, and replicas too."""

    def modules(self) -> Iterable[tuple[str | None, torch.nn.Module]]:
        """Under their names in the one-rank model. A module named "" is one whose arguments are the batch.

        One named None belongs to the model, but its output is not compared.
        """

    def weights(self) -> Iterable[Block]:
        """Views of all that the forward pass uses, frozen or not. The recorder seeds them in place."""

    def gradients(self) -> Iterable[Block]:
        """Just before the step: reduced, and only the parts that are valid on this rank."""

    def trained(self) -> Iterable[Block]:
        """The weights that the step changes. Read before and after it, so in the same order each time."""


class Obstacle(Exception):
    """The trainer cannot be recorded. The text says why, and what to change."""
