"""The model's and the batch's sizes, and the layouts that they allow."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Shape:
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

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and name != "seed" and not value > 0:
                raise ValueError(f"{name.replace('_', '-')} must be above 0")
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads do not divide by {self.kv_heads} key-value heads")
        if self.length < 4 or self.samples < 2:
            raise ValueError("the batch needs at least 2 samples of 4 positions")

    def obstacle(self, tp: int, pp: int, cp: int, dp: int) -> str | None:
        """Why the model cannot take this layout, if it cannot."""
        splits = [
            (self.layers, "layers", pp, "pp"),
            (self.kv_heads, "key-value heads", tp, "tp"),
            (self.ffn, "feed-forward units", tp, "tp"),
            (self.vocab, "vocabulary entries", tp, "tp"),
            (self.samples, "samples", dp, "dp"),
            (self.samples, "samples", dp * (self.microbatches or 1), "dp * microbatches"),
            (self.length, "positions", 2 * cp * tp, "2 * cp * tp"),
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
