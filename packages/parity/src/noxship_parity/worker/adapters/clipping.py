"""Clipping hides a gradient's scale, and spreads one wrong gradient over all. So it is undone."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.utils import clip_grad
from torch.utils.weak import WeakIdKeyDictionary

from ..recorder import Recorder
from .dtensor import is_dtensor


def attach(recorder: Recorder) -> dict[torch.Tensor, float]:
    """Reports each norm as a scalar. Returns, for each parameter, by how much its gradient was shrunk."""
    shrunk: dict[torch.Tensor, float] = WeakIdKeyDictionary()
    norms: list[float] = []
    clip = getattr(clip_grad, "_clip_grads_with_norm_", None)
    if clip is None:  # Before torch 2.6.
        return shrunk

    @functools.wraps(clip)
    def recorded(
        parameters: Iterable[torch.Tensor], max_norm: float, total_norm: Any, *more: Any, **named: Any
    ) -> None:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if not recorder.stepping and not recorder.reported:
            norm = float(total_norm.full_tensor() if is_dtensor(total_norm) else total_norm)
            if norms[-1:] != [norm]:  # Some layouts apply one norm to several groups of parameters.
                norms.append(norm)
                recorder.scalar("grad_norm" if len(norms) == 1 else f"grad_norm_{len(norms)}", norm)
            for parameter in parameters if max_norm > 0 else ():
                shrunk[parameter] = shrunk.get(parameter, 1) * max(1, (norm + 1e-6) / max_norm)
        clip(parameters, max_norm, total_norm, *more, **named)

    clip_grad._clip_grads_with_norm_ = torch.nn.utils.clip_grads_with_norm_ = recorded
    return shrunk
