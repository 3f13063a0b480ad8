import torch
from megatron.core.pipeline_parallel.p2p_communication import _p2p_ops
from megatron.core.pipeline_parallel.schedules import deallocate_output_tensor


def test_an_output_that_is_given_up_still_reaches_the_next_stage(monkeypatch):
    pending = []  # As a backend does, it keeps the tensor and reads it later.
    monkeypatch.setattr(torch.distributed, "isend", lambda tensor, **_: pending.append(tensor))
    output = torch.tensor([1.0, 2.0, 3.0], requires_grad=True) * 2
    nothing = dict.fromkeys(["tensor_send_prev", "tensor_recv_prev", "tensor_recv_next"])
    group = torch.distributed.group.WORLD

    _p2p_ops(tensor_send_next=output, **nothing, group=group, prev_pipeline_rank=0, next_pipeline_rank=0)
    deallocate_output_tensor(output, deallocate_pipeline_outputs=True)

    assert [tensor.tolist() for tensor in pending] == [[2.0, 4.0, 6.0]]
    assert output.numel() == 1
