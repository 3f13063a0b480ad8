"""The model's and the batch's sizes, and the layouts that they allow."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

# The sequence-level balancing loss is the one that must not depend on how a batch is divided.
MOE = {
    "num_moe_experts": 4,
    "moe_router_topk": 2,
    "moe_token_dispatcher_type": "alltoall",
    "moe_router_load_balancing_type": "seq_aux_loss",
    "moe_aux_loss_coeff": 0.1,
    "moe_z_loss_coeff": 0.01,
}
SET_BY_CASE = ("calculate_per_token_loss", "bf16", "fp16", "params_dtype", "pipeline_dtype")
UNEVEN_STAGES = {
    "num_layers_in_first_pipeline_stage",
    "num_layers_in_last_pipeline_stage",
    "account_for_embedding_in_pipeline_split",
    "account_for_loss_in_pipeline_split",
}


@dataclass(frozen=True)
class Split:
    """A layout, under the names that Megatron's configuration has for it."""

    tp: int = 1
    pp: int = 1
    cp: int = 1
    dp: int = 1
    ep: int = 1
    etp: int = 1
    vpp: int = 1

    @property
    def groups(self) -> dict[str, int | None]:
        return {
            "tensor_model_parallel_size": self.tp,
            "pipeline_model_parallel_size": self.pp,
            "context_parallel_size": self.cp,
            "expert_model_parallel_size": self.ep,
            "expert_tensor_parallel_size": self.etp,
            "virtual_pipeline_model_parallel_size": self.vpp if self.vpp > 1 else None,
        }


@dataclass(frozen=True)
class Shape:
    model: Literal["dense", "moe"] = "dense"
    layers: int = 4
    hidden: int = 128
    ffn: int = 256
    heads: int = 8
    kv_heads: int = 4
    head_dim: int = 32
    vocab: int = 512
    tied: bool = True
    qk_norm: bool = True
    rope_theta: float = 1e6
    rope_factor: float | None = None
    norm_eps: float = 1e-6
    samples: int = 8
    length: int = 64
    microbatches: int | None = None
    seed: int = 0
    checkpoint: str | None = None
    nccl_only: bool = False
    megatron: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and name != "seed" and not value > 0:
                raise ValueError(f"{name.replace('_', '-')} must be above 0")
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads do not divide by {self.kv_heads} key-value heads")
        if self.length < 4 or self.samples < 2:
            raise ValueError("the batch needs at least 2 samples of 4 positions")
        if fixed := self.fields.keys() & {*Split().groups, *SET_BY_CASE}:
            raise ValueError(f"megatron.{min(fixed)} is set by each run's layout and variant; remove it")
        if ignored := self.fields.keys() & {"softmax_type", "window_size"}:
            raise ValueError(
                f"megatron.{min(ignored)} would have no effect on the built-in attention; remove it"
            )
        if self.checkpoint and self.experts:
            raise ValueError("a checkpoint gives a dense model; remove it, or the experts")

    @property
    def fields(self) -> dict[str, Any]:
        """Of Megatron's TransformerConfig."""
        sizes = {
            "num_layers": self.layers,
            "hidden_size": self.hidden,
            "ffn_hidden_size": self.ffn,
            "num_attention_heads": self.heads,
            "num_query_groups": self.kv_heads,
            "kv_channels": self.head_dim,
            "layernorm_epsilon": self.norm_eps,
            "qk_layernorm": self.qk_norm,
        }
        given = {key.replace("-", "_"): value for key, value in self.megatron.items()}
        return sizes | (MOE if self.model == "moe" else {}) | given

    @property
    def experts(self) -> int:
        return self.fields.get("num_moe_experts") or 0

    @property
    def experts_on_every_stage(self) -> bool:
        """In every layout. A stage with none cannot take part in adding up the routers' losses."""
        uneven = self.fields.keys() & {*UNEVEN_STAGES, "pipeline_model_parallel_layout"}
        return bool(self.experts) and not uneven and self.fields.get("moe_layer_freq", 1) == 1

    def obstacle(self, split: Split) -> str | None:
        """Why the model cannot take this layout, if it cannot."""
        tp, dp, fields = split.tp, split.dp, self.fields
        if not self.experts and (split.ep > 1 or split.etp != tp):
            return "a dense model has no experts to split"
        # Stages of chosen sizes are for Megatron to judge.
        stages = 1 if fields.keys() & UNEVEN_STAGES else split.pp * split.vpp
        splits = [
            (fields["num_layers"], "layers", stages, "pp * vpp" if split.vpp > 1 else "pp"),
            (fields["num_query_groups"], "key-value heads", tp, "tp"),
            (fields["ffn_hidden_size"], "feed-forward units", tp, "tp"),
            (fields.get("moe_ffn_hidden_size", fields["ffn_hidden_size"]), "expert units", split.etp, "etp"),
            (self.experts, "experts", split.ep, "ep"),
            (self.vocab, "vocabulary entries", tp, "tp"),
            (self.samples, "samples", dp, "dp"),
            (self.samples, "samples", dp * (self.microbatches or 1), "dp * microbatches"),
            (self.samples, "samples", dp * split.pp if split.vpp > 1 else 1, "dp * pp"),
            (self.length, "positions", 2 * split.cp * tp, "2 * cp * tp"),
        ]
        for count, things, parts, dimension in splits:
            if count % parts:
                return f"{count} {things} do not divide by {dimension} = {parts}"
        return None


def read_shape(options: dict[str, Any], root: Path) -> Shape:
    """A checkpoint's sizes take the place of the defaults. Raises ValueError if it cannot be read."""
    given = {key.replace("-", "_"): value for key, value in options.items()}
    if "checkpoint" not in given:
        return Shape(**given)
    file = root / given["checkpoint"] / "config.json"
    try:
        sizes = _checkpoint_sizes(json.loads(file.read_bytes()))
    except OSError as error:
        raise ValueError(f"{file} cannot be read: {error.strerror}") from None
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is not a model's configuration: {error!r}") from None
    return Shape(**sizes | given)


def _checkpoint_sizes(config: dict[str, Any]) -> dict[str, Any]:
    family = config.get("model_type")
    if family not in ("qwen3", "llama"):
        raise ValueError(f"the checkpoint is a {family} model; only qwen3 and llama are read")
    for feature in ("attention_bias", "mlp_bias", "use_sliding_window", "quantization_config"):
        if config.get(feature):
            raise ValueError(f"the checkpoint sets {feature}, which the built-in model lacks")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    heads = config["num_attention_heads"]
    return {
        "layers": config["num_hidden_layers"],
        "hidden": config["hidden_size"],
        "ffn": config["intermediate_size"],
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads") or heads,
        "head_dim": config.get("head_dim") or config["hidden_size"] // heads,
        "vocab": config["vocab_size"],
        "tied": config.get("tie_word_embeddings", False),
        "qk_norm": family == "qwen3",
        "rope_theta": rope.get("rope_theta") or config.get("rope_theta", 1e4),
        "rope_factor": _rope_factor(rope),
        "norm_eps": config["rms_norm_eps"],
    }


def _rope_factor(rope: dict[str, Any]) -> float | None:
    kind = rope.get("rope_type") or rope.get("type", "default")
    if kind not in ("default", "llama3"):
        raise ValueError(f"the checkpoint scales RoPE by {kind}; only llama3 scaling is read")
    return float(rope["factor"]) if kind == "llama3" else None
