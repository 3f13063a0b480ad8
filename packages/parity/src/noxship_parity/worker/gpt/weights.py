"""The same weights in every layout: seeded, or a Hugging Face checkpoint's."""

import re
from dataclasses import replace
from pathlib import Path

import torch

from ..adapters.protocol import Model
from ..seeding import seed
from .shape import Shape

# A Megatron module, and the Hugging Face modules whose weights it joins.
CHECKPOINT_NAMES = {
    "word_embeddings": ["model.embed_tokens"],
    "output_layer": ["lm_head"],
    "final_layernorm": ["model.norm"],
    "input_layernorm": ["input_layernorm"],
    "linear_qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "q_layernorm": ["self_attn.q_norm"],
    "k_layernorm": ["self_attn.k_norm"],
    "linear_proj": ["self_attn.o_proj"],
    "pre_mlp_layernorm": ["post_attention_layernorm"],
    "linear_fc1": ["mlp.gate_proj", "mlp.up_proj"],
    "linear_fc2": ["mlp.down_proj"],
}
LAYER = re.compile(r"(?<=layers\.)\d+")


@torch.no_grad()
def fill(model: Model, shape: Shape) -> None:
    for block in model.weights():
        if not shape.checkpoint:
            seed(replace(block, name=f"{shape.seed} {block.name}"))
            continue
        full = _pretrained(block.name, shape)
        if full.shape != block.shape:
            raise ValueError(f"{block.name} is {list(full.shape)} in the checkpoint, not {list(block.shape)}")
        box = (slice(at, at + n) for at, n in zip(block.offset, block.values.shape, strict=True))
        block.values.copy_(full[tuple(box)])


def _module(name: str) -> str:
    return name.split(".")[-2]


def _pretrained(name: str, shape: Shape) -> torch.Tensor:
    prefix = f"model.layers.{layer[0]}." if (layer := LAYER.search(name)) else ""
    folder = Path(str(shape.checkpoint))
    parts = [_read(folder, f"{prefix}{part}.weight") for part in CHECKPOINT_NAMES[_module(name)]]
    if _module(name) == "linear_qkv":  # Megatron keeps each group's queries, key and value together.
        groups = [part.view(shape.kv_heads, -1, shape.hidden) for part in parts]
        return torch.cat(groups, dim=1).flatten(0, 1)
    return torch.cat(parts)


def _read(folder: Path, key: str) -> torch.Tensor:
    from safetensors import safe_open  # Only a checkpoint needs it.

    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, framework="pt") as file:
            if key in file.keys():  # noqa: SIM118 (it is no mapping)
                return file.get_tensor(key)
    raise ValueError(f"no .safetensors file in {folder} holds {key}")
