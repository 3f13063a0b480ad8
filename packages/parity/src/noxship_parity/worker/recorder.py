"""Record a model's weights, gradients and updates on one rank, whatever framework trains it."""

import contextlib
import math
import resource
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from . import seeding
from .activations import Activations, totals
from .adapters.protocol import Block, Model
from .baseline import Baseline, TensorFile, to_read
from .records import CaseSpec, JobSpec, Report

NOISE = 1e-3
"""Adam makes a full step of a gradient that is rounding noise. So an element's update counts only if its
gradient is at least this share of the typical one."""
IN_MEMORY = 1 << 24
"""So many weights wait in memory for the step to end. The rest wait on disk."""


class Recorder:
    def __init__(self, job: JobSpec, case: CaseSpec) -> None:
        self.device, self.steps, self.seeds = job.device, job.steps, job.weights == "seeded"
        self.activations = Activations(notice_random=case.is_baseline)
        self.counts: Counter[str] = Counter()
        """How often each parameter has been stepped. One that is still waited for has 0."""
        self.stepping = self.reported = False
        self._case = case
        self._scalars: dict[str, float] = {}
        self._unmeasured: list[Model] = []
        self._unhook: Callable[[], None] | None = None

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline(self._case)

    def scalar(self, name: str, value: float | torch.Tensor) -> None:
        self._scalars[name] = float(value.item() if isinstance(value, torch.Tensor) else value)

    def obstacles(self) -> contextlib.AbstractContextManager[None]:
        """Wrap an adapter's own code. In a workload, an obstacle is an exception like any other."""
        return contextlib.nullcontext()

    def watch(self, model: Model, *, seed: bool = True) -> None:
        """Call it once a model is built, before an optimizer copies its weights."""
        if seed and self.seeds:
            with torch.no_grad():
                for block in model.weights():
                    seeding.seed(block)
        for name, module in model.modules():
            self.activations.names[module] = name
        self._unmeasured.append(model)
        if not self._unhook and not any(self.counts.values()):
            self._unhook = intercept_modules(self.activations.call)

    @contextlib.contextmanager
    def step(self, model: Model, number: int | None = None) -> Iterator[None]:
        """Wrap an optimizer's step. One inside it is a part of it."""
        if self.stepping:
            yield
            return
        self.stepping = True
        try:
            with tempfile.TemporaryFile(dir=self._case.folder) as file:
                with torch.no_grad():
                    numbers = self._before_step(model, number)
                    before = _WeightsBefore(
                        TensorFile(file), (b for b in model.trained() if b.name in numbers)
                    )
                yield
                with torch.no_grad():
                    self._measure_updates(model, numbers, before)
        finally:
            self.stepping = False

    def report(self) -> Report:
        """Stop recording."""
        self._stop_activations()
        self.baseline.close()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return Report(
            self._scalars,
            gradients=self.baseline.shards("gradients"),
            updates=self.baseline.shards("updates"),
            weights=self.baseline.shards("weights"),
            inputs=totals(self.activations.inputs),
            outputs=totals(self.activations.outputs),
            steps=min(self.counts.values(), default=0),
            random=self.activations.random,
            batch_norm=self.activations.batch_norm,
            peak_memory=peak if sys.platform == "darwin" else peak * 1024,
        )

    def _before_step(self, model: Model, number: int | None) -> dict[str, int]:
        """Returns the number of this step for each parameter that is still recorded."""
        self._stop_activations()
        while self._unmeasured:
            for block in self._unmeasured.pop(0).weights() if (number or 1) == 1 else ():
                self.baseline.measure("weights", 1, block)
        # A rank that trains nothing still takes part in each step.
        names = {block.name for block in model.trained()} or {""}
        for name in names:
            self.counts[name] = number or self.counts[name] + 1
        numbers = {name: self.counts[name] for name in names if self.records(self.counts[name])}
        for block in model.gradients():
            if block.name in numbers or block.name not in names:
                self.baseline.measure(
                    "gradients", numbers.get(block.name, max(numbers.values(), default=1)), block
                )
        return numbers

    def records(self, step: int) -> bool:
        """A trainer's one optimizer may run ahead of another."""
        return True

    def _measure_updates(self, model: Model, numbers: dict[str, int], before: "_WeightsBefore") -> None:
        floor = 0.0
        if self.baseline.writes:
            shards = [
                s for s in self.baseline.shards("gradients") if numbers.get(s.name) == s.step and s.norm
            ]
            typical = sorted(shard.norm / math.sqrt(math.prod(shard.size)) for shard in shards)
            floor = NOISE * typical[len(typical) // 2] if typical else 0.0
        for block in model.trained():
            if block.name in numbers:
                self.baseline.measure("updates", numbers[block.name], block, before.updates(block), floor)

    def _stop_activations(self) -> None:
        if self._unhook:
            self._unhook()
            self._unhook = None


class _WeightsBefore:
    """The weights as they were, chunk by chunk, to be taken back in the same order."""

    def __init__(self, disk: TensorFile, blocks: Iterable[Block]) -> None:
        self._disk, self._kept, elements = disk, deque[torch.Tensor | str](), 0
        for part in (part for block in blocks for part in to_read(block)):
            elements += part.values.numel()
            if elements <= IN_MEMORY or part.values.dtype == torch.float64:  # The file holds float32.
                self._kept.append(part.values.clone())
            else:
                self._kept.append(str(elements))
                disk.write(str(elements), Block.whole("", part.values))

    def updates(self, block: Block) -> Iterator[Block]:
        for part in to_read(block):
            kept = self._kept.popleft()
            old: torch.Tensor = (
                self._disk.read(kept, Block.whole("", part.values)) if isinstance(kept, str) else kept
            )
            yield replace(part, values=part.values.to(torch.promote_types(old.dtype, torch.float32)) - old)


def intercept_modules(around: Callable[..., Any]) -> Callable[[], None]:
    """Run every module as `around(forward, module, …)`, until the function that is returned is called.

    Hooks on the modules would be copied and pickled with them, and global ones run inside a module's own.
    """
    forward, active = torch.nn.Module.__call__, True

    def call(module: torch.nn.Module, /, *arguments: Any, **named: Any) -> Any:
        if active and not torch.compiler.is_compiling():
            return around(forward, module, *arguments, **named)
        return forward(module, *arguments, **named)

    def stop() -> None:
        nonlocal active
        active = False
        if torch.nn.Module.__call__ is call:
            torch.nn.Module.__call__ = forward

    torch.nn.Module.__call__ = call
    return stop
