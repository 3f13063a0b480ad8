import torch
import torch.distributed as dist


def step(rank):
    if 8 % rank.tp or 8 % rank.dp:
        rank.skip("8 units and 8 samples do not divide")
    torch.manual_seed(0)
    weight, inputs = torch.randn(8, 16), torch.randn(8, 16)

    tp_rank, dp_rank = rank.index % rank.tp, rank.index // rank.tp
    shard = weight.chunk(rank.tp)[tp_rank].to(rank.device).requires_grad_()
    loss = (inputs.chunk(rank.dp)[dp_rank].to(rank.device) @ shard.T).tanh().square().sum()
    loss.backward()

    replicas, _ = dist.new_subgroups_by_enumeration([range(t, rank.ranks, rank.tp) for t in range(rank.tp)])
    dist.all_reduce(shard.grad, group=replicas)
    dist.all_reduce(loss := loss.detach())
    rank.scalar("loss", loss)
    rank.gradient("weight", shard.grad, shape=weight.shape, offset=[tp_rank * len(shard), 0])
