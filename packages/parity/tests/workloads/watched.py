"""The built-in workload, which logs what its process has kept from earlier layouts."""

import gc
import itertools
import json

import torch.distributed as dist
from megatron.core.models.gpt import GPTModel
from noxship_worker.gpt import training

LAYOUTS = itertools.count(1)


def step(rank):
    models = sum(type(thing) is GPTModel for thing in gc.get_objects())
    training.step(rank)
    facts = {"layouts so far": next(LAYOUTS), "groups": dist.get_pg_count(), "earlier models": models}
    print(json.dumps(facts))
