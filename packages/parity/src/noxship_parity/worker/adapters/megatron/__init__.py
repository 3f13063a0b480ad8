"""The adapter for Megatron's models and optimizers, the distributed one too.

Megatron is imported only inside functions here, because `prepare` runs before it.
"""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.optim import Optimizer

from ... import seeding
from ...recorder import Recorder, intercept_modules
from ..pytorch import PLACED, outermost
from .cpu import stand_in_for_cuda
from .fallbacks import after, complete_fallbacks
from .model import MegatronModel
from .places import blocks_of


def prepare(device: str) -> None:
    if device == "cpu":
        stand_in_for_cuda()


def attach(recorder: Recorder) -> None:
    from megatron.core import tensor_parallel
    from megatron.core.optimizer import optimizer as optimizers
    from megatron.core.transformer.module import MegatronModule

    complete_fallbacks()
    trainer = _Trainer(recorder)
    for name in ("ColumnParallelLinear", "RowParallelLinear", "VocabParallelEmbedding"):
        after(getattr(tensor_parallel, name), "__init__", trainer.add)
    after(MegatronModule, "__init__", trainer.add)
    # Both run before those of torch's adapter, which takes the modules that are left.
    Optimizer.add_param_group = trainer.before(Optimizer.add_param_group)
    intercept_modules(trainer.call)
    for kind in (optimizers.ChainedOptimizer, optimizers.MixedPrecisionOptimizer, optimizers.FP32Optimizer):
        kind.step = trainer.recorded(kind.step)


class _Trainer:
    """A model is taken to be complete when an optimizer is built or a part of it is called."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._new: WeakKeyDictionary[torch.nn.Module, None] = WeakKeyDictionary()
        self._all = MegatronModel([], {})
        self._holders: Counter[str] = Counter()
        self._steps: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def add(self, module: torch.nn.Module) -> None:
        self._new[module] = None

    def before(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def hooked(*arguments: Any, **named: Any) -> Any:
            self._watch_new()
            return method(*arguments, **named)

        return hooked

    def call(self, forward: Callable[..., Any], module: Any, /, *arguments: Any, **named: Any) -> Any:
        self._watch_new()
        return forward(module, *arguments, **named)

    def recorded(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def recorded_step(optimizer: Any, *arguments: Any, **named: Any) -> Any:
            run = functools.partial(step, optimizer, *arguments, **named)
            if self._recorder.stepping:
                return run()
            number = self._steps[optimizer] = self._steps.get(optimizer, 0) + 1
            # A critic's optimizer has a gradient norm of its own.
            place = list(self._steps).index(optimizer) + 1
            model = replace(self._all, prefix=f"optimizer {place}:" if place > 1 else "")
            return model.step(self._recorder, optimizer, run, number)

        return recorded_step

    def _watch_new(self) -> None:
        if not self._new:
            return
        roots = outermost(list(self._new))
        self._new.clear()
        for root in roots:
            weights = list(root.parameters())
            if any(weight.is_meta for weight in weights):
                self.add(root)
            elif any(weight in PLACED for weight in weights):  # A new wrapper around a known model.
                for module in root.modules():
                    self._recorder.activations.names.setdefault(module, None)
            else:
                with self._recorder.obstacles():
                    self._watch(MegatronModel.of([root]))

    def _watch(self, model: MegatronModel) -> None:
        """A second model with the same names, such as a reference, starts as a copy of the first."""
        for block in model.weights() if self._recorder.seeds else ():
            seeding.seed(block)
        names = {place.name for places in model.places.values() for place in places}
        self._holders.update(names)
        if (number := max((self._holders[name] for name in names), default=1)) > 1:
            model = model.renamed(f"model {number}:")
        self._all.places.update(model.places)
        for weight, places in model.places.items():
            PLACED[weight] = functools.partial(blocks_of, places)
        self._recorder.watch(model, seed=False)
