import pytest
import torch
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig, attention
from megatron.core.transformer.spec_utils import build_module

HEAD_DIM = 4
X = torch.ones(1, 1, 1, HEAD_DIM)
LENGTHS = torch.tensor([1])
PATHS = {
    "prefill": lambda layer: layer.flash_decode_and_prefill(
        X, X, X, 1, 1, LENGTHS, LENGTHS, LENGTHS, LENGTHS, is_decode_only=False
    ),
    "paged-decode": lambda layer: layer.flash_decode_and_prefill(
        X, X, X, 1, 1, LENGTHS, LENGTHS, LENGTHS, LENGTHS, is_decode_only=True
    ),
    "flash-decode": lambda layer: layer.flash_decode(LENGTHS, X, X, X, X, X, None, None),
}


def self_attention(softmax_scale):
    config = TransformerConfig(
        num_layers=1,
        hidden_size=HEAD_DIM,
        num_attention_heads=1,
        softmax_scale=softmax_scale,
        use_cpu_initialization=True,
    )
    spec = get_gpt_layer_local_spec().submodules.self_attention
    return build_module(spec, config=config, layer_number=1).eval()


@pytest.mark.parametrize("path", PATHS)
def test_the_kernel_gets_the_configured_scale(monkeypatch, path):
    scales = []

    def kernel(*_, softmax_scale=None, **__):
        scales.append(HEAD_DIM**-0.5 if softmax_scale is None else softmax_scale)
        return X

    monkeypatch.setattr(attention, "HAVE_FA3", False)
    monkeypatch.setattr(attention, "flash_attn_varlen_func", kernel)
    monkeypatch.setattr(attention, "flash_attn_with_kvcache", kernel)

    PATHS[path](self_attention(softmax_scale=0.125))
    PATHS[path](self_attention(softmax_scale=None))

    assert scales == [0.125, HEAD_DIM**-0.5]
