import pytest
import torch
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing import ShardedTensor
from megatron.core.dist_checkpointing.core import CheckpointingException
from megatron.core.dist_checkpointing.strategies.torch import TorchDistLoadShardedStrategy
from torch.distributed.checkpoint import CheckpointException


def filled(key, shape, value, **options):
    return ShardedTensor.from_rank_offsets(key, torch.full(shape, value), **options)


def critic():
    return {
        "body": filled("body", (2, 2), 7.0),
        "head": filled("head", (1, 2), 7.0),
        "bias": filled("bias", (1,), 7.0),
        "padded": filled("padded", (3,), 7.0, allow_shape_mismatch=True),
    }


def test_missing_and_reshaped_tensors_keep_their_values_and_are_reported(save, caplog):
    folder = save({"body": filled("body", (2, 2), 1.0), "head": filled("head", (5, 2), 1.0)})
    lenient = TorchDistLoadShardedStrategy(skip_mismatched=True)

    loaded = dist_checkpointing.load(critic(), folder, sharded_strategy=lenient)

    values = {key: loaded[key].unique().item() for key in critic()}
    assert values == {"body": 1.0, "head": 7.0, "bias": 7.0, "padded": 7.0}
    assert set(lenient.skipped) == {"head", "bias", "padded"}
    assert "head keeps its initial value: its shape is (5, 2) in the checkpoint" in caplog.text
    with pytest.raises(CheckpointException, match="shape mismatch"):
        dist_checkpointing.load(critic(), folder)


def test_a_tensor_with_no_value_to_keep_is_an_error(save):
    folder = save({"body": filled("body", (2, 2), 1.0)})
    lenient = TorchDistLoadShardedStrategy(skip_mismatched=True)
    wanted = {"bias": filled("bias", (1,), 7.0).without_data()}

    with pytest.raises(CheckpointingException, match="bias has no value to keep"):
        dist_checkpointing.load(wanted, folder, sharded_strategy=lenient)
