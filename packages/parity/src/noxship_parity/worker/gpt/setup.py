"""What one run of the workload is to do: its model, layout, variant and switches."""

from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path

import torch

from ..rank import Rank
from .shape import Shape, Split, read_shape


@dataclass(frozen=True)
class Setup:
    shape: Shape
    split: Split
    switches: frozenset[str]
    per_token: bool
    dtype: torch.dtype
    device: torch.device
    shares_gpu: bool = False

    @classmethod
    def of(cls, rank: Rank) -> "Setup":
        split = Split(**{dimension.name: getattr(rank, dimension.name) for dimension in fields(Split)})
        shape, per_token = read_shape(rank.options, Path.cwd()), rank.variant.get("loss") == "per-token"
        return cls(
            shape, split, frozenset(rank.switches), per_token, rank.dtype, rank.device, rank.shares_gpu
        )

    @property
    def on_nccl(self) -> tuple[str, ...] | None:
        """The kinds of group that stay on NCCL while the rest go through gloo, or None to change nothing.

        Ranks take turns on a shared GPU. A NCCL kernel spends its turn waiting for peers, and gloo does not.
        """
        if not self.shares_gpu or self.shape.nccl_only:
            return None
        # gloo cannot send from a GPU, as stages and multi-token prediction do, nor coalesce as DDP does.
        sending = ("CONTEXT_PARALLEL",) if self.shape.fields.get("mtp_num_layers") else ()
        return ("PIPELINE_MODEL_PARALLEL", "DATA_PARALLEL", *sending)

    @property
    def microbatches(self) -> int:
        """How many each DP rank runs. The switch goes to the other end of the range."""
        split, samples = self.split, self.shape.samples // self.split.dp
        switched = "microbatch" in self.switches
        if self.shape.microbatches and not switched:
            return self.shape.microbatches
        # Megatron balances experts over a microbatch, so under MoE each sample has its own.
        if bool(self.shape.experts) != switched:
            return samples
        if switched:
            return split.pp if split.vpp > 1 else 1
        # One for each pipeline stage, and two to accumulate over where that costs no communication.
        wanted = max(split.pp, 2 if split.tp == split.cp == 1 else 1)
        return max(count for count in range(1, wanted + 1) if samples % count == 0)

    @property
    def obstacle(self) -> str | None:
        """Why this run would not show what it is meant to, if so."""
        if obstacle := self.shape.obstacle(self.split):
            return obstacle
        together = self.shape.samples // self.split.dp // self.microbatches
        if self.split.vpp > 1 and self.microbatches % self.split.pp:
            return f"{self.microbatches} microbatches do not divide by pp = {self.split.pp}"
        if self.shape.experts and "microbatch" in self.switches and together == 1:
            return "too few samples for a microbatch of two"
        if self.shape.experts and self.shape.fields.get("moe_aux_loss_coeff") and together > 1:
            balancing = self.shape.fields.get("moe_router_load_balancing_type", "aux_loss")
            kinds = {balancing} if isinstance(balancing, str) else set(balancing)
            if "packing" in self.switches:
                return "experts are balanced over a whole pack, so one of several samples differs by design"
            if "microbatch" in self.switches and kinds & {"aux_loss", "global_aux_loss"}:
                return "aux_loss and global_aux_loss depend on the microbatch size by design"
        return None

    @property
    def elsewhere(self) -> "Setup":
        """Another layout of the same ranks, if the model can take one, to load a checkpoint in."""
        here = self.split
        ranks = here.tp * here.pp * here.cp * here.dp
        splits = [
            Split(tp, pp, 1, ranks // (tp * pp), here.ep, etp)
            for tp, pp, etp in product((1, 2), repeat=3)
            if ranks % (tp * pp) == ranks % (pp * here.ep * etp) == 0
            # Experts with groups of their own have a second optimizer, which loading cannot add or drop.
            and (here.ep > 1 or (etp == tp) == (here.etp == here.tp))
        ]
        others = (replace(self, split=split) for split in splits if split != here)
        return next((other for other in others if not other.obstacle), self)
