"""`--print-after` for the stages that work on the model, and what a change makes stale."""

import re

import pytest
from harness import IMAGE, capture, images, load, save, stage
from onnx_harness import error_of, serve
from torch import nn


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        if x.sum() > 0:
            x = x.relu()
        return self.head(x)


def test_a_listing_has_layers_source_lines_and_records(kiln):
    capture(Branching().eval(), images(2), "scripted")
    stages = load(), stage("quantize"), save()
    assert kiln.run(*stages, input=IMAGE).report["status"] == "ok"
    # Printing is asked for, so it happens though the job is up to date, and though the run is quiet.
    flags = ["--print-after", "load-checkpoint", "--print-after", "quantize", "-q"]
    loaded, quantized = kiln.run(*stages, input=IMAGE, flags=flags).stdout.split("# after quantize\n")
    assert loaded.startswith("# after load-checkpoint\nforward(x):\n")
    assert "self.head.weight: float32[2, 6], int8\nforward(x):\n" in quantized
    assert re.search(r"prim::If\(%\d+\).*\n +then:\n +%\d+ = aten::relu\(x\)  # .*test_print_after.py:\d+", quantized)
    assert re.search(r"= aten::linear\(%\d+, self.head.weight, self.head.bias\)  # head, .*linear.py:\d+", quantized)


def test_a_name_that_the_run_does_not_have(kiln, net):
    flags = ["--print-after", "quantise"]
    kiln.refuse(load(), stage("quantize"), save(), input=IMAGE, flags=flags, status=2, saying="did you mean `quantize`")


@pytest.mark.parametrize("between", ["remove-reparam", "trace", "set-mode", "quantize"])
def test_checking_and_running_agree_on_what_outdates_an_onnx_model(kiln, net, between):
    stages = load(checkpoint="best.pth"), stage("onnx"), stage(between), save("out.onnx")
    checked = kiln.call("check", kiln.write(*stages, input=IMAGE)).status
    assert checked == kiln.attempt(*stages, input=IMAGE).status == (2 if between in ("set-mode", "quantize") else 0)
    if checked == 0:
        x = images(3)
        assert error_of(serve("out.onnx")(x), net(x)) < 1e-5
