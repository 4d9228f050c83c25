"""A size may be the sum of two axes, and an axis may be 0."""

import pytest
import torch
import torchkiln
from harness import assert_agrees, capture, load, save, stage, tensor_input
from onnx_harness import Served, assert_serves
from torch import nn


class Stream(nn.Module):
    """Goes on with a signal. It has a case of its own for the start."""

    def __init__(self, has_start=True):
        super().__init__()
        self.layer, self.has_start = nn.Linear(3, 3), has_start

    def forward(self, heard, chunk, weights):
        if self.has_start and heard.size(1) == 0:
            chunk = chunk * 2
        return (self.layer(torch.cat([heard, chunk], 1)) * weights.unsqueeze(2)).cumsum(1)[:, heard.size(1) :]


def inputs(before, now):
    return torch.randn(2, before, 3), torch.randn(2, now, 3), torch.randn(2, before + now)


DYNAMIC = {"heard": {1: "before"}, "chunk": {1: "now"}, "weights": {1: "before+now"}}
SIZES = (0, 1), (0, 6), (1, 1), (9, 2)


@pytest.mark.parametrize(("kind", "before"), [("trace", 4), ("trace", 0), ("export", 4), ("script", 0)])
def test_a_capture_records_both(kiln, kind, before):
    model = Stream(has_start=kind != "export").eval()
    torchkiln.capture(model, inputs(before, 3), "model", kind=kind, dynamic=DYNAMIC)
    result = kiln.run(load(), stage("onnx"), save("out.onnx"), save(), flags=["-v"])
    assert "weights: [2, before + now]" in result.report["artifacts"][0]["accepts"]
    for sizes in SIZES:
        assert_serves(Served("out.onnx"), model, *inputs(*sizes))
        assert_agrees(torch.jit.load("out.pt"), model, *inputs(*sizes))


def test_an_export_that_lacks_the_empty_case_is_refused():
    with pytest.raises(torchkiln.CaptureError, match="before = 0"):
        torchkiln.capture(Stream().eval(), inputs(4, 3), "model.pt2", dynamic=DYNAMIC)


SHAPES = [
    tensor_input("heard", 2, "before", 3),
    tensor_input("chunk", 2, "now", 3),
    tensor_input("weights", 2, "before + now"),
]


@pytest.mark.parametrize("before", [0, [5, 0]])
def test_a_pipeline_states_both(kiln, before):
    model = Stream().eval()
    capture(model, inputs(4, 3), "scripted")
    kiln.run(load(), stage("onnx"), save("out.onnx"), input=SHAPES, axes={"before": before})
    for sizes in SIZES:
        assert_serves(Served("out.onnx"), model, *inputs(*sizes))


@pytest.mark.parametrize("size", ["before +", "before + 1"])
def test_only_names_can_be_summed(kiln, size):
    capture(Stream().eval(), inputs(4, 3), "scripted")
    kiln.refuse(load(), save(), input=[*SHAPES[:2], tensor_input("weights", 2, size)], status=2, saying="is no size")
    with pytest.raises(torchkiln.KilnError, match="is no axis"):
        torchkiln.capture(Stream(), inputs(4, 3), "other", dynamic={"weights": {1: size}})


def test_a_batch_that_does_not_add_up():
    heard, chunk, weights = inputs(4, 3)
    with pytest.raises(torchkiln.KilnError, match="is 6 in `weights`, and 7 elsewhere"):
        torchkiln.capture(Stream(), (heard, chunk, weights[:, 1:]), "model", dynamic=DYNAMIC)
