import torch
from megatron.core.transformer.moe import moe_utils

OWN, OTHER = torch.randn(2, 6, 1, 4, generator=torch.Generator().manual_seed(0))


def test_the_log_has_the_mean_over_the_tokens_of_every_rank(router_gradient, monkeypatch):
    group = torch.distributed.new_group([0])

    def z_loss(logits):
        return logits.logsumexp(-1).square().mean()

    def with_a_second_rank(values, group, op=None, shared=group):
        if group is shared and op == torch.distributed.ReduceOp.AVG:
            values.add_(z_loss(OTHER)).div_(2)

    monkeypatch.setattr(torch.distributed, "all_reduce", with_a_second_rank)
    monkeypatch.setattr(moe_utils, "_MOE_LAYER_WISE_LOGGING_TRACKER", {})
    router_gradient(OWN, None, group, moe_z_loss_coeff=1.0)
    moe_utils.track_moe_metrics(1.0, 1, total_loss_dict=(logged := {}), num_layers=1)

    torch.testing.assert_close(logged["z_loss"], z_loss(torch.cat([OWN, OTHER])))
