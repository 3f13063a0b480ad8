import pytest
import torch

HALF = torch.randn(6, 1, 4, generator=torch.Generator().manual_seed(0))
PADDING = (torch.arange(6) >= 4)[:, None]


class Twins:
    """Stands for a TP group whose other rank holds the same tokens, so that every sum over it doubles."""

    def size(self):
        return 2


@pytest.mark.parametrize("loss", ["aux_loss", "seq_aux_loss", "global_aux_loss", "z_loss"])
def test_half_a_sequence_gets_its_part_of_the_whole_gradient(router_gradient, monkeypatch, loss):
    balancing = {"moe_router_load_balancing_type": loss, "moe_aux_loss_coeff": 1.0}
    losses = {"moe_z_loss_coeff": 1.0} if loss == "z_loss" else balancing
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor, group: tensor.mul_(group.size()))

    for padding, twice in [(None, None), (PADDING, torch.cat([PADDING, PADDING]))]:
        part = router_gradient(HALF, padding, Twins(), **losses)

        torch.testing.assert_close(part, router_gradient(torch.cat([HALF, HALF]), twice, **losses)[:6])
        assert part.any()
