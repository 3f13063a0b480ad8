from types import SimpleNamespace

import torch
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.multi_token_prediction import MultiTokenPredictionLayer


def forward(hidden, power, mask, packed_seq_params, embedded):
    assert mask is None
    return (hidden * embedded) ** power * packed_seq_params.max_seqlen_q


def gradients(call):
    hidden = torch.tensor([1.0, 2.0], requires_grad=True)
    embedded = torch.tensor([3.0, 4.0], requires_grad=True)
    packed = PackedSeqParams(max_seqlen_q=5)
    call(hidden, 2, mask=None, packed_seq_params=packed, embedded=embedded).sum().backward()
    return hidden.grad.tolist(), embedded.grad.tolist()


def test_packed_sequences_recompute_to_the_same_gradients():
    config = TransformerConfig(
        num_layers=1,
        hidden_size=4,
        num_attention_heads=1,
        recompute_granularity="full",
        recompute_method="uniform",
        recompute_num_layers=1,
    )
    layer = SimpleNamespace(config=config)

    def recomputed(*args, **kwargs):
        return MultiTokenPredictionLayer._checkpointed_forward(layer, forward, *args, **kwargs)

    assert gradients(recomputed) == gradients(forward)
