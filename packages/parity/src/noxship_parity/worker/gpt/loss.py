"""A clipped policy-gradient loss with a KL penalty, on logits that are split over TP."""

import math
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel import gather_from_sequence_parallel_region

from .batch import Microbatch
from .setup import Setup

CLIP = 0.2
KL_WEIGHT = 0.05


def policy_loss(microbatch: Microbatch, setup: Setup, surprisal: torch.Tensor) -> tuple[Any, ...]:
    """The loss as Megatron's schedules take it, and this microbatch's sums for the metrics."""
    batch, per_token, vocab, log_probs = microbatch.rows, setup.per_token, setup.shape.vocab, -surprisal
    ratio = torch.exp(log_probs - log_probs.detach() + batch["log_ratios"])
    clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
    gain = torch.minimum(ratio * batch["advantages"], clipped * batch["advantages"])
    divergence = (log_probs + math.log(vocab)).square() / 2  # From a uniform reference policy.
    mask = batch["mask"]
    weights = mask if per_token else batch["sample_weights"]
    loss = ((KL_WEIGHT * divergence - gain) * weights).sum()
    sums = [loss, weights.sum(), (log_probs * mask).sum(), mask.sum()]
    measured = torch.stack(sums).detach()
    if per_token:  # Megatron divides by the tokens of the whole batch.
        return loss, mask.sum().int(), measured
    return loss / microbatch.samples, measured  # Megatron averages over microbatches and DP.


def entropy(logits: torch.Tensor) -> torch.Tensor:
    """From two numbers a token and TP rank, so that the logits themselves need not travel."""
    local = torch.stack([logits.logsumexp(-1), (logits.softmax(-1) * logits).sum(-1)])
    group = parallel_state.get_tensor_model_parallel_group()
    log_masses, means = gather_from_sequence_parallel_region(local[None], group=group).unbind(1)
    return log_masses.logsumexp(0) - (log_masses.softmax(0) * means).sum(0)
