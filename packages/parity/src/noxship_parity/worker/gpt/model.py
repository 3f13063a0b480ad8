"""Megatron's GPTModel for one rank's place in the layout."""

import torch
from megatron.core import parallel_state
from megatron.core.distributed import finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.transformer_block import (
    TransformerBlockSubmodules,
    get_num_layers_to_build,
)

from ..rank import Rank
from .cpu import stand_in_for_cuda
from .groups import arrange
from .layers import Attention, Norm, SequenceNorm
from .shape import Shape
from .weights import Placed, fill, place


def build_model(rank: Rank, shape: Shape, per_token: bool) -> tuple[GPTModel, list[Placed]]:
    _initialize(rank, shape)
    config = _config(rank, shape, per_token)
    model = GPTModel(
        config,
        _layers(config),
        vocab_size=shape.vocab,
        max_sequence_length=shape.length,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=shape.tied,
        position_embedding_type="rope",
        rotary_base=shape.rope_theta,
        rope_scaling=shape.rope_factor is not None,
        rope_scaling_factor=shape.rope_factor,
    ).to(rank.device)
    parameters = list(place(model, shape, rank.tp, parallel_state.get_tensor_model_parallel_rank()))
    for placed in parameters:
        fill(placed, shape)
    return model, parameters


def _initialize(rank: Rank, shape: Shape) -> None:
    if rank.device.type == "cpu":
        stand_in_for_cuda()
    arrange(rank.tp, rank.pp, rank.cp)
    if rank.device.type == "cuda":
        model_parallel_cuda_manual_seed(shape.seed)


def _config(rank: Rank, shape: Shape, per_token: bool) -> TransformerConfig:
    return TransformerConfig(
        num_layers=shape.layers,
        hidden_size=shape.hidden,
        ffn_hidden_size=shape.ffn,
        num_attention_heads=shape.heads,
        num_query_groups=shape.kv_heads,
        kv_channels=shape.head_dim,
        normalization="RMSNorm",
        layernorm_epsilon=shape.norm_eps,
        qk_layernorm=shape.qk_norm,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        tensor_model_parallel_size=rank.tp,
        pipeline_model_parallel_size=rank.pp,
        context_parallel_size=rank.cp,
        sequence_parallel=rank.tp > 1,
        bf16=rank.dtype == torch.bfloat16,
        params_dtype=rank.dtype,
        pipeline_dtype=rank.dtype,
        use_cpu_initialization=rank.device.type == "cpu",
        perform_initialization=False,
        calculate_per_token_loss=per_token,
        finalize_model_grads_func=finalize_model_grads,
    )


def _layers(config: TransformerConfig) -> TransformerBlockSubmodules:
    layer = get_gpt_layer_local_spec(normalization="RMSNorm", qk_layernorm=config.qk_layernorm)
    layer.submodules.input_layernorm = layer.submodules.pre_mlp_layernorm = SequenceNorm
    attention = layer.submodules.self_attention.submodules
    attention.core_attention = Attention
    if config.qk_layernorm:
        attention.q_layernorm = attention.k_layernorm = Norm
    return TransformerBlockSubmodules([layer] * get_num_layers_to_build(config), SequenceNorm)
