import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    param_and_grad_buffer,
)
from megatron.core.transformer import TransformerConfig


def wrap(**options):
    config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
    ddp_config = DistributedDataParallelConfig(use_distributed_optimizer=True, **options)
    return DistributedDataParallel(config, ddp_config, torch.nn.Linear(4, 4))


@pytest.mark.parametrize("overlap", [False, True])
def test_disable_param_sync_stops_every_all_gather(monkeypatch, overlap):
    gather = MagicMock()
    monkeypatch.setattr(param_and_grad_buffer, "dist_all_gather_func", gather)
    monkeypatch.setattr(param_and_grad_buffer, "_coalescing_manager", MagicMock())

    def gathers(**options):
        gather.reset_mock()
        model = wrap(overlap_param_gather=overlap, **options)
        model(torch.ones(4))
        model.start_param_sync(force_sync=True)
        return gather.call_count

    assert gathers(disable_param_sync=True) == 0
    assert gathers() > 0


def test_only_gradients_are_allocated_without_a_backup(monkeypatch):
    regions, zeros = [], torch.zeros

    @contextmanager
    def region(tag, enable_cpu_backup):
        allocated = []

        def record(*args, **kwargs):
            allocated.append(zeros(*args, **kwargs))
            return allocated[-1]

        with monkeypatch.context() as inside:
            inside.setattr(torch, "zeros", record)
            yield
        regions.append((tag, enable_cpu_backup, [tensor.data_ptr() for tensor in allocated]))

    package = SimpleNamespace(torch_memory_saver=SimpleNamespace(region=region))
    monkeypatch.setitem(sys.modules, "torch_memory_saver", package)

    [buffer] = wrap(disable_grad_buffers_cpu_backup=True).buffers

    assert regions == [("grad_buffer", False, [buffer.grad_data.data_ptr()])]


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_memory_saver", None)

    with pytest.raises(ImportError, match="needs the torch_memory_saver package"):
        wrap(disable_grad_buffers_cpu_backup=True)


def test_nccl_user_buffers_are_refused():
    with pytest.raises(ValueError, match="cannot be combined"):
        DistributedDataParallelConfig(disable_grad_buffers_cpu_backup=True, nccl_ub=True)
