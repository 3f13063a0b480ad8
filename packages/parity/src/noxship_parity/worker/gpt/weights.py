"""The same weights in every layout: each rank takes its slices of one full tensor."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from megatron.core.models.gpt import GPTModel

from .shape import Shape

EMBEDDING = "embedding.word_embeddings.weight"
OUTPUT = "output_layer.weight"

# Stated here rather than read from Megatron's own marks, which are part of what is checked.
SPLIT_AXIS = {
    "word_embeddings": 0,
    "output_layer": 0,
    "linear_qkv": 0,
    "linear_proj": 1,
    "linear_fc1": 0,
    "linear_fc2": 1,
}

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


class Placed(NamedTuple):
    """A rank's parameter, with its name and place in the one-rank model."""

    name: str
    parameter: torch.nn.Parameter
    shape: list[int]
    axis: int
    starts: list[int]

    @property
    def split(self) -> bool:
        return self.shape != list(self.parameter.shape)

    def pieces(self, local: torch.Tensor) -> Iterator[tuple[torch.Tensor, int]]:
        """Views of the parameter or its gradient, each with its start along the axis."""
        return zip(local.chunk(len(self.starts), self.axis), self.starts, strict=True)


def place(model: GPTModel, shape: Shape, tp: int, tp_rank: int) -> Iterator[Placed]:
    for local_name, parameter in model.named_parameters():
        name = LAYER.sub(lambda n: str(model.decoder.layers[int(n[0])].layer_number - 1), local_name)
        if name == OUTPUT and shape.tied:
            name = EMBEDDING
        full, module = list(parameter.shape), _module(name)
        if (axis := SPLIT_AXIS.get(module)) is None:
            yield Placed(name, parameter, full, 0, [0])
            continue
        halves = 2 if module == "linear_fc1" else 1  # Gate over up, each sharded on its own.
        piece = full[axis] // halves
        full[axis] *= tp
        starts = [(half * tp + tp_rank) * piece for half in range(halves)]
        yield Placed(name, parameter, full, axis, starts)


@torch.no_grad()
def fill(placed: Placed, shape: Shape) -> None:
    full = _pretrained(placed.name, shape) if shape.checkpoint else _seeded(placed, shape.seed)
    if list(full.shape) != placed.shape:
        raise ValueError(f"{placed.name} is {list(full.shape)} in the checkpoint, not {placed.shape}")
    for piece, start in placed.pieces(placed.parameter):
        piece.copy_(full.narrow(placed.axis, start, piece.shape[placed.axis]))


def _module(name: str) -> str:
    return name.split(".")[-2]


def _seeded(placed: Placed, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {placed.name}".encode()))
    noise = torch.randn(placed.shape, generator=generator)
    # Norms differ from 1, and attention is far from uniform, so that neither can hide a fault.
    return 1 + noise / 10 if noise.ndim == 1 else noise.mul_(placed.shape[1] ** -0.5)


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
