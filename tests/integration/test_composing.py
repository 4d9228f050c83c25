"""Two models put together by a stranger's stage, and data from a stranger's source."""

from pathlib import Path

import pytest
import torch
import torchkiln
from harness import IMAGE, TEST_PLUGINS, Net, assert_agrees, capture, images, load, save, stage, target, tensor_input
from onnx_harness import error_of, serve
from torch import nn

TOP = {"plugins": [TEST_PLUGINS / "extensions.so"]}
AVERAGE = "def forward(self, x):\n  return (self.first(x) + self.second(x)) / 2\n"


def test_an_ensemble_of_two_kinds_of_capture(kiln, kind):
    first, second, x = Net(), Net(), images(3)
    capture(first, images(2), kind)
    capture(second, images(2), "traced", "second")
    targets = [target("a", save()), target("b", stage("onnx"), save("out.onnx"))]
    kiln.run(load(), stage("combine", second="second", source=AVERAGE), target=targets, input=IMAGE, **TOP)
    module = torch.jit.load("out.pt")
    assert_agrees(module, lambda x: (first(x) + second(x)) / 2, x)
    assert torch.equal(module.state_dict()["second.conv.weight"], second.conv.weight)
    assert error_of(serve("out.onnx")(x), (first(x) + second(x)) / 2) < 1e-5


def test_a_chain_keeps_the_recorded_inputs_and_the_earlier_quantization(kiln):
    body, head, x = Net(), nn.Linear(5, 2).eval(), images(3)
    torchkiln.capture(body, (images(2),), "model")
    capture(head, torch.ones(2, 5), "scripted", "second")
    chain = stage("combine", second="second", source="def forward(self, x):\n  return self.second(self.first(x))\n")
    module = kiln.export(load(), stage("quantize"), chain, **TOP)
    rounded = torch.ao.quantization.quantize_dynamic(body, {nn.Linear})
    assert_agrees(module, lambda x: head(rounded(x)), x)
    assert kiln.last.report["artifacts"][0]["drift"] > 0


@pytest.mark.parametrize("way", ["trace", "export"])
def test_each_method_of_a_composed_model_gets_inputs(kiln, way):
    first, second, x = Net(), Net(), images(3)
    torchkiln.capture(first, (images(2),), "model", kind=way)
    capture(second, images(2), "scripted", "second")
    source = AVERAGE + "def other(self, x):\n  return self.first(x) - self.second(x)"
    for inputs in ([], IMAGE):
        kiln.run(load(), stage("combine", second="second", source=source), save(methods=["other"]), input=inputs, **TOP)
        assert_agrees(torch.jit.load("out.pt").other, lambda x: first(x) - second(x), x)


def test_what_cannot_be_composed(kiln, net):
    capture(Net(), images(2), "scripted", "second")
    capture(Net().train(), images(2), "scripted", "training")
    for options, saying in [
        ({"second": "second", "source": AVERAGE.replace("second", "third")}, ["does not compile", "third"]),
        ({"second": "training", "source": AVERAGE}, "differ in their mode"),
    ]:
        kiln.refuse(load(), stage("combine", **options), save(), input=IMAGE, **TOP, saying=saying)


@pytest.fixture
def rows():
    """A model, and 40 rows for it in `data.csv`, of which it gets the last 30 right."""
    model, x = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).eval(), torch.randn(40, 4)
    capture(model, x, "scripted")
    labels = (model(x).argmax(1) + (torch.arange(40) < 10)) % 3
    lines = [";".join(map(str, [*row, label])) for row, label in zip(x.tolist(), labels.tolist(), strict=True)]
    Path("data.csv").write_text("\n".join(lines))
    return {"input": [tensor_input("input", "batch", 4)], **TOP}


def test_a_data_source_serves_a_gate_and_calibration(kiln, rows):
    stages = load(), stage("evaluate", data="data.csv", separator=";", min=0.5, batch_size=16), save()
    assert kiln.run(*stages, **rows).report["artifacts"][0]["accuracy"] == 0.75
    Path("data.csv").write_text("\n".join(Path("data.csv").read_text().splitlines()[10:]))
    assert kiln.run(*stages, **rows).report["artifacts"][0]["accuracy"] == 1

    Path("data.csv").rename("data.txt")
    static = stage("quantize", mode="static", calibration="data.txt", data_source="number lines", separator=";")
    assert "calibrated on 30 rows of data.txt" in kiln.run(load(), static, save(), **rows).stderr


@pytest.mark.parametrize(
    ("options", "status", "saying"),
    [
        ({"separator": ";", "lost_rows": 1}, 1, "was asked for 1 row of `labels`"),
        ({"separator": ";", "data_source": "tensors"}, 2, "the data source `tensors` does not take `separator`"),
        ({"data_source": "numbers"}, 2, "the choices are `number lines`, `tensors`"),
    ],
)
def test_mistakes_with_a_data_source(kiln, rows, options, status, saying):
    kiln.refuse(load(), stage("evaluate", data="data.csv", **options), save(), **rows, status=status, saying=saying)
