"""Plugins that add a lowering, get one wrong, or read the ONNX model."""

import pytest
import torch
from harness import BUILD, IMAGE, TEST_PLUGINS, Function, capture, load, save, stage, tensor_input
from onnx_harness import assert_serves, export, serve
from torch import nn

LOWERINGS = [TEST_PLUGINS / "lowerings.so"]
SOFT_CLIP, KERNEL = (BUILD / "tests" / "examples" / f"{name}.so" for name in ("soft_clip", "soft_clip_kernel"))
ROWS = [tensor_input("x", "batch", 4)]


@torch.library.custom_op("example::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float, fused: bool) -> torch.Tensor:
    return (x / limit).tanh() * limit


soft_clip.register_fake(lambda x, limit, fused: torch.empty_like(x))


def clipping(kind, fused):
    model = Function(lambda net, x: soft_clip(net.layer(x), 0.5, fused), layer=nn.Linear(4, 3))
    capture(model, torch.randn(2, 4), kind)
    return model


@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_a_lowering_to_standard_operators(kiln, kind):
    model = clipping(kind, fused=False)
    assert_serves(
        export(kiln, load(), input=ROWS, plugins=[SOFT_CLIP], op_libraries=[SOFT_CLIP]), model, torch.randn(5, 4)
    )


def test_a_lowering_to_another_domain(kiln):
    model = clipping("traced", fused=True)
    top = {"input": ROWS, "plugins": [SOFT_CLIP], "op_libraries": [SOFT_CLIP]}
    kiln.refuse(load(), stage("onnx"), save("out.onnx"), status=3, saying=["SoftClip", "`runtime_libraries`"], **top)

    translation = stage("onnx", custom_opsets={"com.example": 1}, runtime_libraries=[KERNEL])
    kiln.run(load(), translation, save("out.onnx"), **top)
    served = serve("out.onnx", libraries=[KERNEL])
    assert "SoftClip" in served.operators
    assert_serves(served, model, torch.randn(5, 4))


def test_a_wrong_lowering_is_located_and_not_published(kiln, kind):
    capture(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3), nn.Tanh()).eval(), torch.randn(2, 4), kind)
    result = kiln.refuse(load(), stage("onnx"), save("out.onnx"), input=ROWS, plugins=LOWERINGS, status=3)
    place = result.stderr.partition("the first value that differs is that of")[2].splitlines()[0]
    assert "`aten::tanh` in layer `1`" in place and "error" in place
    assert not (kiln.folder / "out.onnx").exists()


NOISY = {
    "in the output": lambda x: x.tanh() + 0.01 * torch.randn_like(x),
    "beside it": lambda x: (x.tanh(), torch.rand_like(x)),
}


@pytest.mark.parametrize("place", NOISY)
def test_noise_hides_no_wrong_lowering(kiln, place):
    capture(Function(lambda _, x: NOISY[place](x)), torch.randn(2, 4), "traced")
    stages = load(), stage("onnx"), save("out.onnx")
    kiln.refuse(*stages, input=ROWS, plugins=LOWERINGS, status=3, saying="its draws of output")
    x = torch.randn(500, 4)
    assert (export(kiln, load(), input=ROWS)(x)[0] - x.tanh()).abs().max() < 0.1


def test_a_later_stage_reads_the_model_and_checks_the_file(kiln, net):
    result = kiln.run(load(), stage("onnx"), stage("read-onnx"), save("out.onnx"), input=IMAGE, plugins=LOWERINGS)
    assert result.metrics("read-onnx") == {"convolutions": 1, "input": "x"}
