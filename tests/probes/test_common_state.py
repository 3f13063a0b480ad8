import pickle
from fractions import Fraction

import pytest
import torch
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing import ShardedTensor
from megatron.core.dist_checkpointing.strategies.common import TorchCommonLoadStrategy


def weight(value):
    return ShardedTensor.from_rank_offsets("weight", torch.full((2,), value))


def test_objects_load_only_when_the_caller_opts_in(save):
    folder = save({"weight": weight(1.0), "mix": Fraction(1, 3)})
    trusting = TorchCommonLoadStrategy(weights_only=False)

    loaded = dist_checkpointing.load({"weight": weight(0.0)}, folder, common_strategy=trusting)

    assert loaded["mix"] == Fraction(1, 3)
    assert loaded["weight"].tolist() == [1.0, 1.0]
    assert dist_checkpointing.load_common_state_dict(folder, trusting)["mix"] == Fraction(1, 3)
    with pytest.raises(pickle.UnpicklingError):
        dist_checkpointing.load({"weight": weight(0.0)}, folder)
