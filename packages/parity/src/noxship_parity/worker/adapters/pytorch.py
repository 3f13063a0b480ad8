"""Any `torch.optim.Optimizer`, and the modules and plain parameters that it trains.

Nothing tells noxship which module is the model. It is the outermost one around a module that is
called, or around a parameter that an optimizer is given.
"""

import functools
import gc
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from .. import seeding
from ..recorder import Recorder, intercept_modules
from . import clipping, ddp, dtensor
from .protocol import Block

Named = list[tuple[str, torch.Tensor]]

PLACED: dict[torch.Tensor, Callable[[torch.Tensor], Iterable[Block]]] = WeakIdKeyDictionary()
"""For a parameter that another adapter has named: the blocks of it, or of a tensor of its shape."""


@dataclass
class Parameters:
    named: Named
    named_modules: list[tuple[str, Module]] = field(default_factory=list)
    untrained: Named = field(default_factory=list)
    """They have a gradient and no optimizer, so the trainer may well update them by hand."""
    scales: dict[str, float] = field(default_factory=dict)

    def modules(self) -> Iterable[tuple[str, Module]]:
        return self.named_modules

    def weights(self) -> Iterator[Block]:
        for name, parameter in self.named:
            yield from _blocks(name, parameter)

    trained = weights

    def gradients(self) -> Iterator[Block]:
        for name, parameter in self.named + self.untrained:
            gradient = getattr(parameter, "main_grad", None) if parameter.grad is None else parameter.grad
            if gradient is not None:
                for block in _blocks(
                    name, parameter, gradient.to_dense() if gradient.is_sparse else gradient
                ):
                    yield replace(block, scale=self.scales.get(name, 1))
            else:  # Whether an unused parameter has zeros or no gradient depends on the wrapper.
                for block in _blocks(name, parameter):
                    yield replace(block, values=block.values.new_zeros(()).expand_as(block.values))


class Trainer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._modules: dict[Module, str | None] = WeakIdKeyDictionary()
        self._called: dict[Module, bool] = WeakIdKeyDictionary()
        self._names: dict[torch.Tensor, str] = WeakIdKeyDictionary()
        self._optimizers: dict[Optimizer, bool] = WeakIdKeyDictionary()
        self._shrunk = clipping.attach(recorder)
        self._models = 0

    def call(self, forward: Callable[..., Any], module: Module, /, *arguments: Any, **named: Any) -> Any:
        if module not in self._called and module not in self._recorder.activations.names:
            parameters = list(module.parameters())
            if parameters and not any(parameter.is_meta for parameter in parameters):
                with self._recorder.obstacles():
                    self._first_call(outermost([module])[0])
        return forward(module, *arguments, **named)

    def add(self, optimizer: Optimizer) -> None:
        """Seed now, in case the optimizer copies the weights or the trainer uses them outside a module."""
        self._optimizers[optimizer] = True
        new = {
            id(p): p for p in _held(optimizer) if p not in self._names and isinstance(p, torch.nn.Parameter)
        }
        if not new:
            return
        owners = [m for m in _live_modules() if any(id(p) in new for p in m._parameters.values())]
        for root in outermost(owners):
            if not any(module in self._recorder.activations.names for module in root.modules()):
                self._seed(self._name(root))
        owned = {id(p) for module in owners for p in module._parameters.values()}
        if loose := [(self._name_loose(p), p) for key, p in new.items() if key not in owned]:
            self._seed(loose)
            self._recorder.watch(Parameters(loose), seed=False)

    def stepped_by(self, optimizer: Optimizer) -> Parameters:
        for module, name in list(self._modules.items()):  # Sharding a model replaces its parameters.
            self._name_parameters(module, name)
        own = [(self._names.get(p) or self._name_loose(p), p) for p in _held(optimizer) if p.requires_grad]
        held = {id(p) for other in self._optimizers for p in _held(other)}
        # Another adapter's modules are recorded, and never called through this one.
        others = (module for module in self._recorder.activations.names if module not in self._called)
        theirs = {id(p) for module in others for p in module._parameters.values()}
        ours = [(name, p) for p, name in self._names.items() if p.requires_grad and id(p) not in theirs]
        first = not any(self._recorder.counts.values())
        self._recorder.counts.update({name: 0 for name, p in ours if id(p) in held})
        untrained = [(name, p) for name, p in ours if first and id(p) not in held and p.grad is not None]
        return Parameters(own, [], untrained, {name: self._shrunk.pop(p, 1) for name, p in own + untrained})

    def _first_call(self, root: Module) -> None:
        """Seed again: the trainer may have initialised or loaded the weights after building its optimizer."""
        known = self._recorder.activations.names
        named = self._name(root)
        self._seed(named)
        new = [module for module in root.modules() if module not in known]
        self._called.update(dict.fromkeys(new, True))
        if named:
            modules = [(name, module) for module in new if (name := self._modules[module]) is not None]
            self._recorder.watch(Parameters(named, modules), seed=False)

    def _name(self, root: Module) -> Named:
        """Name a model's modules. Returns the parameters of those that have not run yet."""
        found = list(ddp.named_modules(root))
        new = [(name, module) for name, module in found if module not in self._modules]
        taken = set(self._names.values())
        prefix = ""
        if any(_joined(name, key) in taken for name, module in new for key in module._parameters):
            self._models += 1
            prefix = f"model {self._models + 1}:"
        for name, module in new:
            self._modules[module] = None if name is None else prefix + name
        named: dict[int, tuple[str, torch.Tensor]] = {}
        for _, module in found:
            if module not in self._recorder.activations.names:
                named |= {
                    id(p): (self._names[p], p) for p in self._name_parameters(module, self._modules[module])
                }
        return list(named.values())

    def _name_parameters(self, module: Module, name: str | None) -> list[torch.Tensor]:
        own = {key: p for key, p in module._parameters.items() if p is not None}
        for key, parameter in own.items():
            self._names.setdefault(parameter, _joined(name, key))
        return list(own.values())

    def _name_loose(self, parameter: torch.Tensor) -> str:
        """A parameter outside any module goes by the trainer's variable for it."""
        name, frame = "parameter", inspect.currentframe()
        while frame := frame and frame.f_back:
            if not frame.f_globals.get("__name__", "").startswith(("torch.", __package__)):
                name = next((key for key, value in frame.f_locals.items() if value is parameter), name)
        taken = set(self._names.values())
        numbered = (f"{name} {n}" for n in range(2, len(taken) + 3))
        self._names[parameter] = name if name not in taken else next(n for n in numbered if n not in taken)
        return self._names[parameter]

    def _seed(self, named: Named) -> None:
        """Without a second model's prefix, so that a reference model starts as a copy of the first."""
        for name, parameter in named if self._recorder.seeds else ():
            if not parameter.is_meta and not torch.nn.parameter.is_lazy(parameter):
                with torch.no_grad():
                    for block in _blocks(name.rpartition(":")[2], parameter):
                        seeding.seed(block)


def attach(recorder: Recorder) -> None:
    trainer = Trainer(recorder)
    intercept_modules(trainer.call)
    add_param_group, hook_step = Optimizer.add_param_group, Optimizer.profile_hook_step

    @functools.wraps(add_param_group)
    def add(optimizer: Optimizer, *arguments: Any, **named: Any) -> None:
        add_param_group(optimizer, *arguments, **named)
        with recorder.obstacles():
            trainer.add(optimizer)

    def hook(step: Callable[..., Any]) -> Any:
        """torch wraps the `step` of each class of optimizer with this."""

        @functools.wraps(step)
        def recorded(optimizer: Optimizer, *arguments: Any, **named: Any) -> Any:
            if recorder.stepping:
                return step(optimizer, *arguments, **named)
            if closure := named.pop("closure", None) or next(iter(arguments), None):
                # The closure computes the gradients, so it has to run first. Lightning steps in this way.
                with torch.enable_grad():
                    losses = [closure()]
                arguments = (lambda: losses.pop() if losses else closure(), *arguments[1:])
            with recorder.step(trainer.stepped_by(optimizer)):
                return step(optimizer, *arguments, **named)

        return hook_step(recorded)

    Optimizer.add_param_group, Optimizer.profile_hook_step = add, staticmethod(hook)


def _blocks(name: str, parameter: torch.Tensor, gradient: torch.Tensor | None = None) -> Iterable[Block]:
    tensor = parameter if gradient is None else gradient
    if parameter in PLACED:
        return PLACED[parameter](tensor.detach())
    return (
        dtensor.blocks(name, tensor) if dtensor.is_dtensor(tensor) else [Block.whole(name, tensor.detach())]
    )


def _held(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _joined(module: str | None, key: str) -> str:
    return f"{module}.{key}" if module and not module.endswith(":") else f"{module or ''}{key}"


def _live_modules() -> list[Module]:
    # By type, because `isinstance` would wake the lazy objects of other libraries.
    return [
        thing for thing in gc.get_objects() if issubclass(type(thing), Module) and "_modules" in vars(thing)
    ]


def outermost(modules: list[Module]) -> list[Module]:
    parents = {id(child): parent for parent in _live_modules() for child in parent._modules.values()}
    roots = {}
    for module in modules:
        seen = set()
        while id(module) in parents and id(module) not in seen:
            seen.add(id(module))
            module = parents[id(module)]
        roots[id(module)] = module
    return list(roots.values())
