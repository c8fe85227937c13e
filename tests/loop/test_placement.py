"""Models and batches on their way to a device. The meta device stands in for one."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import samescore as ss
from samescore._loop.collation import moved, pinned


@pytest.mark.parametrize("held", [list, tuple, lambda chunks: dict(enumerate(chunks))])
def test_the_chunks_of_a_model_are_in_evaluation_mode_and_get_their_modes_back(held):
    chunks = [torch.nn.Dropout(1.0), torch.nn.Dropout(1.0).eval()]

    def step(model, batch):
        return model[1](model[0](batch)), None

    assert ss.evaluate(held(chunks), torch.ones(4), "mean", step=step, progress=False)["mean"] == 1
    assert [chunk.training for chunk in chunks] == [True, False]


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host():
    packed = moved({"x": pack_sequence([torch.ones(3), torch.ones(2)])}, "meta")["x"]
    assert (packed.data.device.type, packed.batch_sizes.tolist()) == ("meta", [2, 2, 1])


@pytest.mark.parametrize(("device", "is_asynchronous"), [("cuda:0", True), ("mps", False)])
def test_only_cuda_gets_asynchronous_copies(device, is_asynchronous, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, non_blocking: non_blocking)
    assert moved([torch.ones(1)], device) == [is_asynchronous]


def test_an_expanded_tensor_can_be_pinned(monkeypatch):
    def pin_memory(tensor):  # As torch does it, but for the kind of memory.
        return torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    assert pinned([torch.arange(2.0).expand(2, 2)])[0].tolist() == [[0, 1], [0, 1]]
