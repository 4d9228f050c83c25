"""amp-init, against torch.autocast and `Module.half`."""

import itertools
from pathlib import Path

import pytest
import torch
from harness import (
    IMAGE,
    Function,
    Net,
    assert_agrees,
    capture,
    distance,
    images,
    load,
    save,
    stage,
    target,
    tensor_input,
)
from torch import nn

DTYPES = ["float16", "bfloat16"]
ROUNDING = {"float16": 3e-3, "bfloat16": 3e-2}


def amp(level, dtype="float16", **options):
    return stage("amp-init", opt_level=level, dtype=dtype, **options)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()
        self.up = nn.Linear(5, 512)
        self.norm = nn.LayerNorm(512)
        self.down = nn.Linear(512, 512)
        self.register_buffer("order", torch.randperm(512) + 70000)
        self.eval()

    def forward(self, x):
        y = self.down(self.norm(self.up(self.net(x))))[:, self.order - 70000]
        return {
            "softmax": (y @ y.t() / 512).softmax(1) + y[:, :5].sum() / 99,
            "product": (y[:, :3] + 3).prod(1),
            "joined": torch.cat([y, x.flatten(1)], 1),
        }


@pytest.mark.parametrize("dtype", DTYPES)
def test_o1_is_autocast(kiln, kind, dtype):
    model, x = Mixed(), images(5)
    capture(model, images(2), kind)
    with torch.autocast("cpu", getattr(torch, dtype)), torch.no_grad():
        expected = {name: output.float() for name, output in model(x).items()}
    for artifact in kiln.export_each(load(), itertools.permutations([amp("O1", dtype), stage("trace")]), input=IMAGE):
        assert distance(artifact(x), expected) < ROUNDING[dtype] / 30 < distance(model(x), expected)
        assert {name: weight.dtype for name, weight in artifact.state_dict().items()} == {
            name: weight.dtype for name, weight in model.state_dict().items()
        }
        assert "CONSTANTS" not in artifact.code or all(
            c.dim() == 0 for c in artifact.code_with_constants[1].const_mapping.values()
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("level", ["O2", "O3"])
def test_half_weights(kiln, kind, level, dtype):
    model = Mixed()
    capture(model, images(2), kind)
    targets = [
        target("half", amp(level, dtype), stage("trace"), save()),
        target("full", amp("O0"), stage("trace"), save("full.pt")),
    ]
    kiln.run(load(), target=targets, input=IMAGE)
    artifact = torch.jit.load("out.pt")
    assert_agrees(artifact, model, images(5), tolerance=ROUNDING[dtype])
    assert_agrees(torch.jit.load("full.pt"), model, images(5), tolerance=1e-6)
    for name, weight in model.state_dict().items():
        stays = not weight.is_floating_point() or (level == "O2" and name.startswith("net.norm"))
        assert torch.equal(artifact.state_dict()[name], weight if stays else weight.to(getattr(torch, dtype))), name
        assert artifact.state_dict()[name].dtype == (weight.dtype if stays else getattr(torch, dtype))
    assert Path("out.pt").stat().st_size < 0.52 * Path("full.pt").stat().st_size


def test_keep_fp32(kiln, kind):
    model = Mixed()
    capture(model, images(2), kind)
    weights = kiln.export(load(), amp("O3", keep_fp32=["LayerNorm", "net.h*"]), input=IMAGE).state_dict()
    assert {name.rpartition(".")[0] for name, weight in weights.items() if weight.dtype == torch.float32} == {
        "norm",
        "net.head.0",
        "net.head.2",
    }
    assert_agrees(kiln.export(load(), amp("O3", keep_fp32="*"), input=IMAGE), model, images(3), tolerance=1e-6)


def test_a_cpu_without_half_arithmetic(kiln):
    model = Function(lambda m, x: m.lstm(m.conv(x).flatten(2))[0], conv=nn.Conv2d(3, 4, 3), lstm=nn.LSTM(16, 4))
    capture(model, images(2), "traced")
    old_cpu = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    result = kiln.run(
        load(), target=[target(dtype, amp("O2", dtype), save(f"{dtype}.pt")) for dtype in DTYPES], env=old_cpu
    )
    assert [(entry["verified"], entry["drift"] < 0.03) for entry in result.report["artifacts"]] == [
        ("outputs", True)
    ] * 2


def attention(fill):
    return lambda m, x: fill(m.fc(x), torch.arange(4) >= 2, -1e9).softmax(1)


def rms_norm(square):
    def forward(m, x):
        y = m.fc(x)
        return y * torch.rsqrt(square(y).mean(-1, keepdim=True) + 1e-6)

    return forward


def identity():
    layer = nn.Linear(4, 4, bias=False)
    nn.init.eye_(layer.weight)
    return layer


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("level", ["O1", "O3"])
class TestOverflow:
    @pytest.mark.parametrize("fill", [torch.Tensor.masked_fill, torch.Tensor.masked_fill_], ids=["copy", "in place"])
    def test_a_large_mask_value(self, kiln, kind, level, fill):
        model, x = Function(attention(fill), fc=nn.Linear(4, 4)), torch.randn(3, 4)
        capture(model, x, kind)
        artifact = kiln.export(load(), amp(level))
        assert_agrees(artifact, model, x, tolerance=3e-3)
        assert (artifact(x)[:, 2:] == 0).all()

    @pytest.mark.parametrize("square", [lambda y: y.pow(2), lambda y: y * y], ids=["pow", "mul"])
    def test_a_square_that_the_examples_do_not_show(self, kiln, kind, level, square):
        capture(Function(rms_norm(square), fc=identity()), torch.randn(3, 4), kind)
        assert torch.allclose(kiln.export(load(), amp(level))(torch.full((3, 4), 300.0)), torch.ones(3, 4), atol=1e-3)

    @pytest.mark.parametrize("scale", [1e5, 200], ids=["weight", "activation"])
    def test_large_values_stay_in_float32(self, kiln, kind, level, scale):
        model, x = (
            nn.Sequential(identity(), identity(), identity(), nn.Softsign(), nn.Linear(4, 4)).eval(),
            torch.randn(3, 4),
        )
        for layer in model[: 1 if scale > 65504 else 3]:
            layer.weight.data *= scale
        capture(model, x, kind)
        assert_agrees(kiln.export(load(), amp(level)), model, x, tolerance=3e-3)
        assert "kept in float32" in kiln.last.stderr

    def test_an_overflow_in_place_is_refused(self, kiln, kind, level):
        capture(
            Function(lambda m, x: m.fc(x).mul_(1000).mul_(1000).tanh(), fc=nn.Linear(4, 4)), torch.randn(3, 4), kind
        )
        kiln.refuse(load(), amp(level), save(), status=3, saying=["overflows", "keep_fp32"])
        kiln.run(load(), amp(level, keep_fp32="fc"), save())


def test_a_scalar_parameter_does_not_widen_its_product(kiln):
    model, x = (
        Function(lambda m, x: m.fc(x) * m.gain, fc=nn.Linear(4, 4), gain=nn.Parameter(torch.tensor(1.2345))),
        torch.randn(3, 4),
    )
    capture(model, x, "pt2")
    output = kiln.export(load(), amp("O1", "bfloat16"))(x)
    assert torch.equal(output, output.bfloat16().float())


@pytest.mark.parametrize(("place", "kind"), enumerate(["scripted", "traced", "pt2", "scripted"]))
@pytest.mark.slow
def test_any_order(kiln, place, kind):
    model = Mixed()
    capture(model, images(2), kind)
    changes = [
        amp("O2"),
        stage("quantize", per_channel=True),
        stage("prune", pruning_fn="l1_unstructured", amount=0.05, layers_to_prune=["down", "net.conv"]),
    ]
    branches = [
        [stage("set-mode"), *order[:place], stage("trace"), *order[place:], stage("remove-reparam")]
        for order in itertools.permutations(changes)
    ]
    for artifact in kiln.export_each(load(), branches, input=IMAGE):
        assert_agrees(artifact, model, images(5), tolerance=0.1)
        assert str(artifact.inlined_graph).count("quantized::linear_dynamic") == 4
        assert artifact.net.conv.weight.dtype == torch.float16 and (artifact.net.conv.weight == 0).sum() == 5


@pytest.mark.parametrize("stages", [[amp("O1"), amp("O2")], [amp("O1"), save("out.pt2")]])
def test_an_order_with_no_meaning(kiln, net, stages):
    assert kiln.call("check", kiln.write(load(), *stages)).status == 2


@pytest.mark.parametrize("caches_casts", [False, True])
def test_a_model_traced_under_autocast_takes_new_weights(kiln, net, caches_casts):
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=caches_casts), torch.no_grad():
        capture(Net(), images(2), "traced")
    artifact = kiln.export(load(checkpoint="best.pth"), input=[tensor_input("x", "batch", 3, 6, 6)])
    x = images(4)
    assert distance(artifact(x).float(), net(x)) < 3e-2


def test_float16_needs_inputs_to_look_for_overflows(kiln, net):
    kiln.refuse(load(), amp("O2"), save("out.safetensors"), saying="add an [[input]]")
    assert kiln.run(load(), amp("O2", "bfloat16"), save("out.safetensors")).report["warnings"] == []
