"""FSDP2 on matrices of Qwen3-0.6B's sizes. After one step it prints its peak memory."""

import resource

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(1024, 4096, bias=False), nn.Linear(2048, 1024, bias=False)
        self.up, self.down = nn.Linear(1024, 6144, bias=False), nn.Linear(3072, 1024, bias=False)

    def forward(self, hidden):
        hidden = hidden + self.out(nn.functional.glu(self.qkv(hidden))) / 4
        return hidden + self.down(nn.functional.glu(self.up(hidden))) / 4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(151936, 1024)
        self.layers = nn.Sequential(*(Layer() for _ in range(28)))

    def forward(self, tokens):
        logits = self.layers(self.embedding(tokens[:, 0])) @ self.embedding.weight.T
        return nn.functional.cross_entropy(logits, tokens[:, 1])


dist.init_process_group("gloo")
with torch.device("meta"):
    model = Model()
mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
for module in [*model.layers, model]:
    fully_shard(module, mesh=mesh)
model.to_empty(device="cpu")
for parameter in model.parameters():
    nn.init.constant_(parameter, 1e-3)
optimizer = torch.optim.AdamW(model.parameters())
model(torch.arange(16).view(8, 2).chunk(dist.get_world_size())[dist.get_rank()]).backward()
optimizer.step()
print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}")
