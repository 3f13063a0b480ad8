import torch

LOSS = {"moe_router_load_balancing_type": "seq_aux_loss", "moe_aux_loss_coeff": 1.0}


def test_a_sequence_gets_the_same_gradient_alone_and_beside_others(router_gradient):
    logits = torch.randn(7, 3, 4, generator=torch.Generator().manual_seed(0))

    together = router_gradient(logits, **LOSS)
    alone = [router_gradient(sequence, **LOSS) for sequence in logits.split(1, dim=1)]

    torch.testing.assert_close(together, torch.cat(alone, dim=1))
    assert together.any()
