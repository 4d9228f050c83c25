"""Models that `torch.ao` has prepared or converted, against what its `convert` gives."""

import copy
import os

import pytest
import torch
import torchkiln
from harness import capture, load, save, stage, tensor_input
from onnx_harness import error_of, serve
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization import quantize_fx
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore")


class Trainable(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv, self.norm, self.relu = nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU()
        self.branch, self.swish, self.gate = nn.Conv2d(16, 16, 3, padding=1, groups=2), nn.Hardswish(), nn.Sigmoid()
        self.sum, self.product, self.joined = FloatFunctional(), FloatFunctional(), FloatFunctional()
        self.lone_norm, self.along = nn.BatchNorm2d(32), nn.Conv1d(32, 64, 3)
        self.hidden, self.head = nn.Linear(64, 64), nn.Linear(64, 5)

    def forward(self, x):
        x = self.relu(self.norm(self.conv(self.quant(x))))
        y = self.swish(self.sum.add_relu(x, self.branch(x)))
        y = self.lone_norm(self.joined.cat([self.product.mul(y, self.gate(x)), x], 1))
        y = self.along(functional.adaptive_avg_pool2d(functional.max_pool2d(y, 3, 2), (3, 1)).flatten(2))
        return self.head(self.dequant(self.hidden(y.flatten(1))))


def prepared(way, backend="x86"):
    model = Trainable().train()
    if way == "fx":
        mapping = quantization.get_default_qat_qconfig_mapping(backend).set_module_name("head", None)
        return quantize_fx.prepare_qat_fx(model, mapping, (images(),))
    model.qconfig, model.head.qconfig = quantization.get_default_qat_qconfig(backend), None
    return quantization.prepare_qat(quantization.fuse_modules_qat(model, [["conv", "norm", "relu"]]))


def images(count=8):
    return torch.randn(count, 3, 10, 10) * torch.rand(count, 1, 1, 1) * 2


def trained(model):
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(6):
        optimiser.zero_grad()
        functional.cross_entropy(model(images(32)), torch.randint(5, (32,))).backward()
        optimiser.step()
    return model


def converted(model):
    frozen = copy.deepcopy(model).eval().apply(quantization.disable_observer)
    return quantize_fx.convert_fx(frozen) if isinstance(model, torch.fx.GraphModule) else quantization.convert(frozen)


@torch.no_grad()
def own_rounding(model, x):
    return error_of(converted(model)(x), copy.deepcopy(model).eval().apply(quantization.disable_fake_quant)(x))


def assert_int8(path, model, layers):
    """ONNX has each bias in whole steps, so a few values tip to the next level."""
    served, x = serve(path), images(20)
    assert error_of(served(x), converted(model)(x)) < own_rounding(model, x) / 2
    weights = [each for each in served.proto.graph.initializer if len(each.dims) > 1 and each.data_type == 3]
    assert len(weights) == layers and "QuantizeLinear" in served.operators


@pytest.mark.parametrize(
    ("way", "backend"),
    [
        ("eager", "x86"),
        pytest.param("fx", "x86", marks=pytest.mark.slow),
        pytest.param("eager", "qnnpack", marks=pytest.mark.slow),
    ],
)
def test_one_capture_serves_each_checkpoint(kiln, way, backend):
    fresh = prepared(way, backend)
    before = copy.deepcopy(fresh.state_dict())
    torchkiln.capture(fresh, images(), "model.pt")
    assert fresh.training and all(value.equal(before[name]) for name, value in fresh.state_dict().items())
    kiln.refuse(load("model.pt"), save(), saying="give a `checkpoint`")

    model, x = trained(prepared(way, backend)), images(20)
    torch.save(model.state_dict(), "qat.pth")
    kiln.run(load("model.pt", "qat.pth"), save(), stage("onnx"), save("out.onnx"))
    assert torch.jit.load("out.pt")(x).equal(converted(model)(x))
    assert_int8("out.onnx", model, 4)
    assert not [name for name in torch.jit.load("out.pt").state_dict() if "head" not in name and "norm" not in name]
    kiln.refuse(load("model.pt", "qat.pth"), save("out.safetensors"), saying="cannot hold that")
    assert "int8 already" in kiln.call("init", "model.pt", "--int8").stderr


def test_a_checkpoint_with_other_levels_is_refused(kiln):
    torchkiln.capture(prepared("eager"), images(), "model.pt")
    model = Trainable().train()
    weights = quantization.get_default_qat_qconfig("x86").weight
    model.qconfig = quantization.get_default_qat_qconfig("qnnpack")._replace(weight=weights)
    model.head.qconfig = None
    model = quantization.prepare_qat(quantization.fuse_modules_qat(model, [["conv", "norm", "relu"]]))
    torch.save(trained(model).state_dict(), "qat.pth")
    kiln.refuse(load("model.pt", "qat.pth"), save(), saying="the `qconfig` of that training")


@pytest.mark.slow
def test_live_weights_and_their_own_capture(kiln):
    model = trained(prepared("eager"))
    torchkiln.export(model, images(), "live.onnx")
    torchkiln.export(model, images(), "kept.onnx", architecture="model.pt")
    for path in ("live.onnx", "kept.onnx"):
        assert_int8(path, model, 4)


@pytest.mark.parametrize("way", [pytest.param("eager", marks=pytest.mark.slow), "fx"])
def test_a_converted_model_exports_to_onnx(kiln, way):
    source = trained(prepared(way))
    model = converted(source)
    torchkiln.export(model, images(), "direct.onnx")
    assert_int8("direct.onnx", source, 4)
    if way == "eager":
        torch.jit.freeze(torch.jit.trace(model, images())).save("model")
    else:
        capture(model, images(), "scripted")
    kiln.run(load(), stage("onnx"), save("out.onnx"), input=[tensor_input("x", "batch", 3, 10, 10)])
    assert_int8("out.onnx", source, 4)


def test_expect_allows_for_ties_and_no_more(kiln):
    layers = torch.ao.nn.quantized
    model = nn.Sequential(layers.Quantize(0.1, 63, torch.quint8), nn.AdaptiveAvgPool2d((5, 10)), layers.DeQuantize())
    captured = torchkiln.capture(model, images().contiguous(memory_format=torch.channels_last), "model.pt")
    kiln.run(load("model.pt", expect=captured.expect), save())
    recorded = torch.load(captured.expect)
    torch.save({**recorded, "outputs": recorded["outputs"] + 0.2}, "other.pt")
    kiln.refuse(load("model.pt", expect="other.pt"), save(), status=3, saying="does not compute")


def test_a_checkpoint_of_such_training_does_not_pass_for_a_float_one(kiln):
    capture(Trainable().eval(), images(), "traced")
    torch.save(trained(prepared("eager")).state_dict(), "qat.pth")
    for options in ({}, {"strict": False}):
        kiln.refuse(load("model", "qat.pth", **options), save(), saying=["quantization-aware", "`prepare_qat`"])


def test_what_only_python_can_convert_is_refused_with_a_way_that_works():
    model = quantization.QuantWrapper(nn.Linear(4, 4)).train()
    histogram = quantization.FakeQuantize.with_args(observer=quantization.HistogramObserver)
    model.qconfig = quantization.QConfig(histogram, quantization.default_weight_fake_quant)
    quantization.prepare_qat(model, inplace=True)(x := torch.randn(30, 4))
    with pytest.raises(torchkiln.KilnError, match=r"(?s)HistogramObserver.*torchkiln\.export"):
        torchkiln.capture(model, x, "model.pt")
    torchkiln.export(model, x, "out.pt")
    assert torch.jit.load("out.pt")(x).equal(converted(model)(x))


@torch.no_grad()
def settle(model, x):
    """Gives a deep random network norms and scales that fit. Without a bias, it would amplify each rounding."""
    for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.momentum = 1.0
        norm.bias.fill_(2)
    model.apply(quantization.disable_observer).apply(quantization.disable_fake_quant)(x)
    model.apply(quantization.enable_observer).apply(quantization.enable_fake_quant)(x)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "mobilenet_v3_large", "shufflenet_v2_x0_5"])
def test_the_quantizable_networks_of_torchvision(kiln, name):
    from torchvision.models import quantization as models

    def built():
        model = getattr(models, name)(num_classes=10).train()
        model.fuse_model(is_qat=True)
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        return quantization.prepare_qat(model)

    x, model = torch.randn(8, 3, 64, 64) + torch.randn(8, 3, 1, 1), built()
    torchkiln.capture(built(), x, "model.pt")
    settle(model, x)
    torch.save(model.state_dict(), "qat.pth")
    kiln.run(load("model.pt", "qat.pth"), save(), stage("onnx"), save("out.onnx"))
    wanted = converted(model)(x)
    assert torch.jit.load("out.pt")(x).equal(wanted)
    # So many layers round independently in each runtime, which puts the two further apart than either is from float.
    assert error_of(serve("out.onnx")(x), wanted) <= 2 * own_rounding(model, x) < 0.25
    for path in ("out.pt", "out.onnx"):
        assert os.stat(path).st_size < 0.3 * sum(weight.nbytes for weight in model.parameters()) + 500_000
