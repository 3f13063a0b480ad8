"""Megatron's GPTModel for one rank's place in the layout."""

import dataclasses
import difflib
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.distributed import finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec, get_gpt_mtp_block_spec
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import MLATransformerConfig, TransformerConfig
from megatron.core.transformer.identity_op import IdentityOp

from ..adapters.megatron.cpu import complete_gloo
from ..adapters.megatron.fallbacks import complete_fallbacks
from .groups import arrange
from .layers import Attention, Norm, SequenceNorm
from .setup import Setup
from .shape import UNEVEN_STAGES

RECOMPUTE = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}


def build_chunks(setup: Setup) -> list[GPTModel]:
    """One for each virtual pipeline stage. Their weights are not yet filled."""
    complete_fallbacks()
    if setup.on_nccl:
        complete_gloo()
    arrange(setup.split, setup.on_nccl)
    model_parallel_cuda_manual_seed(setup.shape.seed)
    config = _config(setup)
    return [
        _chunk(setup, config, stage) for stage in (range(setup.split.vpp) if setup.split.vpp > 1 else [None])
    ]


def _chunk(setup: Setup, config: TransformerConfig, stage: int | None) -> GPTModel:
    shape = setup.shape
    block = get_gpt_decoder_block_spec(config, False, normalization="RMSNorm", vp_stage=stage)
    block.layer_norm = SequenceNorm
    for layer in block.layer_specs:
        _replace_modules(layer.submodules)
    mtp = get_gpt_mtp_block_spec(config, block, False, vp_stage=stage) if config.mtp_num_layers else None
    for layer in mtp.layer_specs if mtp else []:
        layer.submodules.enorm = layer.submodules.hnorm = layer.submodules.layer_norm = SequenceNorm
    return GPTModel(
        config,
        block,
        vocab_size=shape.vocab,
        max_sequence_length=shape.length,
        pre_process=parallel_state.is_pipeline_first_stage(ignore_virtual=False, vp_stage=stage),
        post_process=parallel_state.is_pipeline_last_stage(ignore_virtual=False, vp_stage=stage),
        share_embeddings_and_output_weights=shape.tied,
        position_embedding_type="rope",
        rotary_base=shape.rope_theta,
        rope_scaling=shape.rope_factor is not None,
        rope_scaling_factor=shape.rope_factor,
        mtp_block_spec=mtp,
        vp_stage=stage,
    ).to(setup.device)


def _replace_modules(layer: Any) -> None:
    layer.input_layernorm = layer.pre_mlp_layernorm = SequenceNorm
    layer.sharded_state_dict_keys_map = {}  # It would name the norms as Transformer Engine does.
    attention = layer.self_attention.submodules
    attention.core_attention = Attention
    for name, norm in vars(attention).items():
        if name.endswith("layernorm") and norm is not IdentityOp:
            setattr(attention, name, Norm if name in ("q_layernorm", "k_layernorm") else SequenceNorm)


def unknown_field(setup: Setup) -> str | None:
    """Only the environment's Megatron can tell."""
    kind = _kind(setup)
    known = [field.name for field in dataclasses.fields(kind)]
    for name in sorted(setup.shape.fields.keys() - set(known)):
        guess = "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(name, known, 1))
        return f"`options.megatron` sets {name}, which this Megatron's {kind.__name__} lacks{guess}"
    return None


def _kind(setup: Setup) -> Any:
    return MLATransformerConfig if setup.shape.fields.get("multi_latent_attention") else TransformerConfig


def _config(setup: Setup) -> TransformerConfig:
    split = setup.split
    fields = {
        "normalization": "RMSNorm",
        "gated_linear_unit": True,
        "activation_func": torch.nn.functional.silu,
        "add_bias_linear": False,
        "hidden_dropout": 0.0,
        "attention_dropout": 0.0,
        "sequence_parallel": split.tp > 1,
        # With two stages, a rank's neighbours are the same rank, and a batch would confuse their messages.
        "overlap_p2p_comm": split.vpp > 1,
        "batch_p2p_comm": split.vpp == 1,
        "variable_seq_lengths": "packing" in setup.switches and not setup.shape.experts,
        "moe_token_dispatcher_type": "alltoall",
        "bf16": setup.dtype == torch.bfloat16,
        "params_dtype": setup.dtype,
        "pipeline_dtype": setup.dtype,
        "calculate_per_token_loss": setup.per_token,
        "finalize_model_grads_func": finalize_model_grads,
        # Not `perform_initialization = False`, which would also leave out the marks of split weights.
        **dict.fromkeys(["init_method", "output_layer_init_method", "embedding_init_method"], _as_it_is),
        **setup.shape.fields,
        **split.groups,
        **(RECOMPUTE if "recompute" in setup.switches else {}),
    }
    fields["sequence_parallel"] &= split.tp > 1
    if split.pp == 1:
        fields = {name: value for name, value in fields.items() if name not in UNEVEN_STAGES}
    if isinstance(activation := fields["activation_func"], str):
        fields["activation_func"] = getattr(torch.nn.functional, activation)
    return _kind(setup)(**fields)


def _as_it_is(weight: torch.Tensor) -> torch.Tensor:
    return weight
