"""A linear layer, trained in an unusual way that the argument names. Its last bias is never reduced."""

import copy
import os
import sys

import torch
import torch.distributed as dist

way = sys.argv[1]
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if way != "alone":
    dist.init_process_group("nccl")  # On a machine with no GPU.

# The large one takes many chunks, and its weights wait on disk for the end of the step.
model = torch.nn.Linear(4200 if way == "large" else 4, 4100 if way == "large" else 3)
last = copy.deepcopy(model) if way == "second-model" else model
apart = way == "by-hand" or (way == "idle-optimizer" and ranks > 1)
parameters = dict.fromkeys([model.weight] if apart else [*model.parameters(), *last.parameters()])
optimizer = torch.optim.SGD(list(parameters), lr=0.1)
idle = torch.optim.SGD([model.bias]) if way == "idle-optimizer" else None
samples = torch.randn(4, model.in_features, generator=torch.Generator().manual_seed(0))


def backward():
    optimizer.zero_grad()
    own = samples.chunk(ranks)[rank]
    (model(own) * last(own).tanh()).mean().backward()
    for parameter in parameters:
        if parameter is not last.bias and dist.is_initialized():
            dist.all_reduce(parameter.grad)
            parameter.grad /= ranks


for _ in range(20):
    if way == "closure":
        optimizer.step(backward)
        continue
    backward()
    if way == "quits" and rank == 1:
        os._exit(0)
    optimizer.step()
