"""What Megatron's own fallbacks lack where Transformer Engine and Apex are not installed."""

import functools
from collections.abc import Callable
from typing import Any

import torch


@functools.cache
def complete_fallbacks() -> None:
    from megatron.core.optimizer import distrib_optimizer
    from megatron.core.tensor_parallel import inference_layers
    from megatron.core.transformer import multi_latent_attention
    from megatron.core.transformer.moe import moe_utils

    vars(moe_utils).setdefault("te_general_gemm", None)
    for module in (multi_latent_attention, inference_layers):  # They give `isinstance` what is no class then.
        for name, value in vars(module).items():
            if name.endswith(("Linear", "QuantizedTensor")) and not isinstance(value, type):
                setattr(module, name, type(name, (), {}))
    if not distrib_optimizer.HAVE_APEX_OR_TE:
        optimizer = distrib_optimizer.DistributedOptimizer
        optimizer.state_dict = _with_state(optimizer.state_dict)
        optimizer._set_main_param_and_optimizer_states = _with_step(
            optimizer._set_main_param_and_optimizer_states
        )
        after(optimizer, "load_state_dict", _separate_step_counts)


def after(kind: type, name: str, hook: Callable[[Any], None]) -> None:
    """Call `hook` with the object whenever its method has returned."""
    method = getattr(kind, name)

    @functools.wraps(method)
    def hooked(self: Any, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options)
        hook(self)
        return result

    setattr(kind, name, hooked)


def _with_state(state_dict: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Loading begins by asking for the step count, which torch's Adam lacks before its first step."""

    def filled(optimizer: Any) -> Any:
        for weight in optimizer.get_parameters():
            if not (state := optimizer.optimizer.state[weight]):
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                state.update(moments, step=torch.tensor(0.0))
        return state_dict(optimizer)

    return filled


def _with_step(restore: Callable[..., None]) -> Callable[..., None]:
    """Megatron looks among a weight's saved tensors for the step count, which it has restored already."""

    def completed(optimizer: Any, weight: torch.Tensor, tensors: dict[str, Any]) -> None:
        restore(optimizer, weight, {"step": next(iter(optimizer.state.values()))["step"]} | tensors)

    return completed


def _separate_step_counts(optimizer: Any) -> None:
    """Megatron gives all weights the same tensor, to which torch's Adam would add 1 for each of them."""
    for state in optimizer.optimizer.state.values():
        state["step"] = state["step"].clone()
