"""A rank's chunks of a Megatron model, as the recorder reads them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...recorder import Recorder
from ..protocol import Block, Obstacle
from .places import Place, blocks_of, places_of


@dataclass(frozen=True)
class MegatronModel:
    chunks: list[Any]
    places: dict[Any, list[Place]]
    optimizer: Any = None
    prefix: str = ""

    @classmethod
    def of(cls, chunks: Sequence[Any]) -> "MegatronModel":
        places = {weight: at for chunk in chunks for weight, at in places_of(_unwrapped(chunk)).items()}
        return cls(list(chunks), places)

    def renamed(self, prefix: str) -> "MegatronModel":
        places = {w: [replace(p, name=prefix + p.name) for p in at] for w, at in self.places.items()}
        return replace(self, places=places, prefix=prefix)

    def step(self, recorder: Recorder, optimizer: Any, run: Callable[[], Any], number: int) -> Any:
        """Record the optimizer's step. Its gradient norm counts too: Adam would hide a wrong clipping."""
        with recorder.step(replace(self, optimizer=optimizer), number):
            result = _, norm, _ = run()
            if norm and recorder.records(number):
                recorder.scalar(self.prefix + ("grad_norm" if number == 1 else f"grad_norm_{number}"), norm)
        return result

    def modules(self) -> Iterator[tuple[str | None, torch.nn.Module]]:
        for chunk in self.chunks:
            model = _unwrapped(chunk)
            names = {module: name for name, module in _compared(model, self.prefix)}
            if getattr(model, "pre_process", True):
                names[model] = ""
            yield from ((names.get(module), module) for module in chunk.modules())

    def weights(self) -> Iterator[Block]:
        for weight, places in self.places.items():
            yield from blocks_of(places, weight.data)

    def gradients(self) -> Iterator[Block]:
        scale = self.optimizer.get_loss_scale() if self.optimizer.config.fp16 else None
        for weight, owned in self._owned():
            values = weight.main_grad.view(-1)[owned]
            yield from blocks_of(
                self.places[weight], values if scale is None else values / scale, owned.start
            )

    def trained(self) -> Iterator[Block]:
        """The fp32 copy where there is one: most of a step is lost in rounding to 16 bits."""
        for weight, owned in self._owned():
            copy = getattr(weight, "main_param", None)
            values = weight.data.view(-1)[owned] if copy is None else copy.data
            yield from blocks_of(self.places[weight], values, owned.start)

    def _owned(self) -> Iterator[tuple[Any, slice]]:
        """The distributed optimizer reduces and updates only its own range of the flattened weights."""
        for part in _parts(self.optimizer):
            held = set(part.get_parameters())
            for weight in self.places:
                if weight in getattr(part, "model_param_gbuf_map", ()):
                    owned = part._get_model_param_range_map(weight)["param"]
                    yield weight, slice(owned.start, owned.end)
                elif weight in held or (weight.requires_grad and getattr(weight, "main_param", None) in held):
                    yield weight, slice(0, None)


def _unwrapped(chunk: Any) -> Any:
    """Without DDP and the wrapper for 16 bits."""
    if "FullyShardedDataParallel" in type(chunk).__name__:
        raise Obstacle("Megatron's FSDP wrappers are not understood; use its DistributedDataParallel")
    return _unwrapped(chunk.module) if hasattr(chunk, "module") else chunk


def _parts(optimizer: Any) -> list[Any]:
    """Dense and expert weights have an optimizer each, in a chain."""
    if not hasattr(optimizer, "chained_optimizers"):
        return [optimizer]
    return [part for link in optimizer.chained_optimizers for part in _parts(link)]


def _compared(parent: torch.nn.Module, prefix: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """The modules with weights. Experts are left out: what they return is one rank's term of a sum."""
    for name, module in parent.named_children():
        if name.isdigit() and hasattr(module, "layer_number"):
            name = str(module.layer_number - 1)
        if "experts" not in name and next(module.parameters(), None) is not None:
            if not hasattr(module, "layers"):  # A stage holds only a part of the stack.
                yield prefix + name, module
            yield from _compared(module, f"{prefix}{name}.")
