"""A model with its DDP and optimizer, driven through Megatron's own schedules and checkpoints."""

import functools
import queue
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any
from unittest.mock import patch

import megatron.core.dist_checkpointing.strategies.torch  # noqa: F401 (once, before the ranks are forked)
import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func

from ..adapters.megatron.model import MegatronModel
from ..recorder import Recorder
from .batch import Microbatch, microbatches
from .groups import everyone
from .loss import entropy, policy_loss
from .model import build_chunks
from .setup import Setup
from .weights import fill

LEARNING_RATE = 1e-2
"""So high that an update stands well above the rounding of the weight that it is added to."""


class Trainer:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._chunks = build_chunks(setup)
        self.model = MegatronModel.of(self._chunks)
        fill(self.model, setup.shape)
        self._config = config = self._chunks[0].config
        ddp = self._ddp_config()
        self._replicas = [DistributedDataParallel(config, ddp, chunk) for chunk in self._chunks]
        if ddp.overlap_grad_reduce:
            pauses = [replica.no_sync for replica in self._replicas]
            config.no_sync_func = pauses if len(pauses) > 1 else pauses[0]
        settings = OptimizerConfig(
            lr=LEARNING_RATE,
            min_lr=0.0,
            adam_eps=1e-3,  # Or Adam would turn the noise in a gradient near zero into a full step.
            clip_grad=1.0,
            bf16=config.bf16,
            params_dtype=config.params_dtype,
            use_distributed_optimizer=ddp.use_distributed_optimizer,
            overlap_param_gather=ddp.overlap_param_gather,
        )
        with patch.object(
            dist, "all_gather_object", functools.partial(dist.all_gather_object, group=everyone())
        ):
            self.optimizer = get_megatron_optimizer(settings, self._replicas, use_gloo_process_groups=False)

    def backward(self, step: int) -> torch.Tensor:
        """The gradients of that step's batch. Returns this rank's sums for the metrics."""
        batches = microbatches(self.setup, step)
        sums = torch.zeros(5, device=self.setup.device)

        def forward(data: Iterator[Microbatch], module: Any) -> tuple[torch.Tensor, Callable[..., Any]]:
            batch, logits = next(data), list[torch.Tensor]()
            rows, last = batch.rows, module.module
            with ExitStack() as hooks:
                if last.post_process and step == 1:  # The loss overwrites the logits.
                    hooks.enter_context(
                        last.output_layer.register_forward_hook(functools.partial(_keep, logits))
                    )
                output = module(
                    rows["tokens"],
                    rows["positions"],
                    None,
                    labels=rows["labels"],
                    packed_seq_params=batch.packing,
                )
            if logits:
                sums[4] += (entropy(logits[-1]).T * rows["mask"]).sum()
            return output, functools.partial(policy_loss, batch, self.setup)

        for replica in self._replicas:
            replica.zero_grad_buffer()
        self.optimizer.zero_grad()
        for measured in get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[iter(batches) for _ in self._replicas],
            model=self._replicas,
            num_microbatches=len(batches),
            seq_length=self.setup.shape.length,
            micro_batch_size=len(batches[0].rows["tokens"]),
            forward_only=False,
        ):
            sums[:4] += measured
        return sums

    def step(self, recorder: Recorder, number: int) -> None:
        for group in self.optimizer.param_groups:  # As a scheduler does, which must also reach a loaded one.
            group["lr"] = LEARNING_RATE / number
        self.model.step(recorder, self.optimizer, self.optimizer.step, number)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        overlapping = [replica for replica in self._replicas if replica.ddp_config.overlap_param_gather]
        for replica in overlapping:  # The new weights are not gathered until the next forward pass.
            replica.start_param_sync(force_sync=True)
        # In 0.16, its writer would spawn a process to hold a queue, and need psutil for a line of its log.
        if writer := sys.modules.get("megatron.core.dist_checkpointing.strategies.filesystem_async"):
            vars(writer).update(_results_queue=queue.Queue(), _process_memory=lambda: 0)
        dist_checkpointing.save(self._state(loading=False), str(folder))

    def load(self, folder: Path) -> None:
        state = dist_checkpointing.load(self._state(loading=True), str(folder))
        for number, chunk in enumerate(self._chunks):
            chunk.load_state_dict(state[f"model{number}"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _state(self, loading: bool) -> dict[str, Any]:
        metadata = {
            "distrib_optim_sharding_type": "fully_reshardable",
            "chained_optim_avoid_prefix": True,
            "dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True),
        }
        state = {
            f"model{n}": chunk.sharded_state_dict(metadata=metadata) for n, chunk in enumerate(self._chunks)
        }
        return state | {"optimizer": self.optimizer.sharded_state_dict(state, loading, metadata=metadata)}

    def _ddp_config(self) -> DistributedDataParallelConfig:
        switches = self.setup.switches
        distributed = "distributed-optimizer" in switches
        # A real model's optimizer saves padded buckets, and Megatron makes buckets only for overlap.
        bucketed = "overlap" in switches or (distributed and "resume" in switches)
        return DistributedDataParallelConfig(
            grad_reduce_in_fp32=True,
            use_distributed_optimizer=distributed,
            overlap_grad_reduce=bucketed,
            overlap_param_gather=distributed and "overlap" in switches,
            average_in_collective="overlap" in switches and not self.setup.per_token,
            bucket_size=_bucket_size(self._chunks[0]),
        )


def _keep(logits: list[torch.Tensor], _: Any, __: Any, output: tuple[torch.Tensor, ...]) -> None:
    logits.append(output[0].detach().float().clone())


def _bucket_size(chunk: torch.nn.Module) -> int:
    """About a third of the weights, and if possible such that the first bucket ends in padding.

    Megatron fills buckets from the last weight. It aligns each weight to 64 elements, and a bucket to 128.
    """
    sizes = [weight.numel() for weight in chunk.parameters() if getattr(weight, "allreduce", True)]
    ends = accumulate(reversed(sizes), lambda end, size: -(-end // 64) * 64 + size)
    return next((end for end in ends if end >= sum(sizes) // 4 and end % 128), sum(sizes) // 3)
