"""Static int8 and quantizing to a budget, against the eager float model."""

import os
import re
from collections import Counter

import numpy
import onnx
import onnxruntime
import pytest
import tomllib
import torch
from harness import Function, capture, distance, load, save, save_after, stage, target, tensor_input
from onnx_harness import Served, error_of, serve
from torch import nn
from zoo import enliven


def static(**options):
    return stage("quantize", **{"mode": "static", "calibration": "calibration.npz", **options})


def prepare(model, shape, kind, data=None):
    data = torch.randn(40, *shape) if data is None else data
    capture(enliven(model, (data,)).eval(), data[:2], kind)
    numpy.savez("calibration.npz", x=data)
    return {"input": [tensor_input("x", "batch", *shape, file="calibration.npz")]}


def both_formats(kiln, *stages, **top):
    saving = save_after(stages), stage("onnx"), save_after(stages, "out.onnx")
    kiln.last = kiln.run(load(), stage("set-mode"), *stages, *saving, **top)
    return torch.jit.load("out.pt"), serve("out.onnx")


def fused_operators(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)


def initializers(path):
    return {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def small_resnet():
    from torchvision.models.resnet import BasicBlock, ResNet

    return ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10)


def test_a_resnet_runs_on_integer_kernels(kiln, kind):
    model, x = small_resnet(), torch.randn(5, 3, 32, 32)
    artifact, served = both_formats(kiln, static(), **prepare(model, (3, 32, 32), kind))
    assert 1e-3 < distance(artifact(x), model(x)) < 0.1 and error_of(served(x), model(x)) < 0.1

    operators = Counter(node.kind() for node in artifact.inlined_graph.nodes())
    assert [operators[f"quantized::{name}"] for name in ("conv2d_relu", "conv2d", "linear_dynamic")] == [5, 7, 1]
    assert not [name for name in operators if re.search("aten::.*(conv|batch_norm|linear)", name)]
    assert not list(artifact.state_dict().keys() & {"bn1.weight", "bn1.running_mean", "conv1.weight"})
    fused = fused_operators("out.onnx")
    assert [fused[name] for name in ("QLinearConv", "QLinearAdd", "QGemm", "Conv", "Relu", "BatchNormalization")] == [
        12,
        4,
        1,
        0,
        0,
        0,
    ]
    stored = initializers("out.onnx")
    assert (stored["conv1.weight"].dtype, stored["conv1.weight_scale"].shape, stored["conv1.bias"].dtype) == (
        "int8",
        (64,),
        "int32",
    )
    for path in ("out.pt", "out.onnx"):
        assert os.stat(path).st_size < 0.27 * sum(weight.nbytes for weight in model.parameters())


def written_in_place(m, x):
    y = m.a(x)
    y[:, 0] += 5
    return m.b(y) + y


CASES = {
    "conv1d": (
        lambda: nn.Sequential(nn.Conv1d(4, 8, 3, 2, 1), nn.BatchNorm1d(8, affine=False), nn.ReLU6(True)),
        (4, 12),
        1,
    ),
    "conv3d": (lambda: nn.Sequential(nn.Conv3d(2, 4, 3, padding=(0, 1, 2)), nn.BatchNorm3d(4)), (2, 4, 5, 6), 1),
    "groups": (
        lambda: nn.Sequential(nn.Conv2d(8, 8, 3, groups=8), nn.SiLU(True), nn.Conv2d(8, 4, 1, groups=2)),
        (8, 6, 6),
        2,
    ),
    "same": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3, padding="same", dilation=2), nn.Conv2d(4, 4, 2, padding="same")),
        (3, 7, 7),
        1,
    ),
    "reflect": (lambda: nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect", bias=False), (3, 6, 6), 1),
    "transposed": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.ConvTranspose2d(4, 2, 2), nn.BatchNorm2d(2)),
        (3, 5, 5),
        1,
    ),
    "sequence": (lambda: nn.Sequential(nn.Linear(8, 24), nn.GELU(), nn.Linear(24, 5), nn.ReLU()), (7, 8), 2),
    "view": (
        lambda: Function(lambda m, x: m.b(m.a(x).view(x.size(0), -1)), a=nn.Conv2d(3, 4, 3), b=nn.Linear(16, 3)),
        (3, 4, 4),
        2,
    ),
    "in place": (lambda: Function(written_in_place, a=nn.Conv2d(3, 4, 1), b=nn.Conv2d(4, 4, 1)), (3, 4, 4), 2),
    "twice": (
        lambda: Function(lambda m, x: m.n(m.a(x)) + m.a(3 * x.flip(1)), a=nn.Conv2d(3, 3, 1), n=nn.BatchNorm2d(3)),
        (3, 4, 4),
        1,
    ),
    "branch": (
        lambda: Function(lambda m, x: m.n(y := m.a(x)) * y, a=nn.Conv2d(3, 4, 1), n=nn.BatchNorm2d(4)),
        (3, 4, 4),
        1,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_kinds_of_layer(kiln, kind, case):
    build, shape, layers = CASES[case]
    model = build()
    artifact, served = both_formats(
        kiln,
        static(),
        **prepare(model, shape, "traced" if kind == "scripted" and isinstance(model, Function) else kind),
    )
    x = torch.tensor(numpy.load("calibration.npz")["x"][-7:])
    assert 1e-4 < distance(artifact(x), model(x)) < 0.05 and error_of(served(x), model(x)) < 0.05
    assert kiln.last.metrics("quantize")["quantized"] == layers
    assert "quantized::" in str(artifact.inlined_graph)


def test_scales_follow_the_axis_of_their_weight(kiln):
    model = nn.Sequential(nn.Conv2d(3, 5, 2), nn.Flatten(), nn.Linear(20, 7))
    top = prepare(model, (3, 3, 3), "scripted")
    _, served = both_formats(kiln, static(), **top)
    stored = initializers("out.onnx")
    axes = {
        node.input[0]: (stored[node.input[0]].shape, stored[node.input[1]].shape, node.attribute[0].i)
        for node in served.proto.graph.node
        if node.op_type == "DequantizeLinear" and node.input[0].endswith(".weight")
    }
    assert axes == {"0.weight": ((5, 3, 2, 2), (5,), 0), "2.weight": ((20, 7), (7,), 1)}
    assert "ConvInteger" not in served.operators  # Older runtimes lack its kernel for signed weights.
    too_old = load(), stage("set-mode"), static(), stage("onnx", opset_version=12), save("old.onnx")
    kiln.refuse(*too_old, **top, saying="`QuantizeLinear` needs opset 13")


def test_a_percentile_keeps_an_outlier_from_taking_the_range(kiln):
    model, data, x = nn.Linear(16, 8), torch.randn(400, 16), torch.randn(50, 16)
    data[7, 3] = 300
    top, errors = prepare(model, (16,), "scripted", data), []
    for options in ({}, {"percentile": 99.6}):
        kiln.run(load(), stage("set-mode"), static(smooth=False, **options), save(max_error=2), **top)
        errors.append(distance(torch.jit.load("out.pt")(x), model(x)))
    assert errors[1] < 0.1 < errors[0]


def test_no_two_neighbours_can_saturate_sixteen_bits(kiln):
    model = nn.Sequential(nn.Conv2d(16, 8, 3), nn.Flatten(), nn.Linear(8, 4))
    top = prepare(model, (16, 3, 3), "scripted", data := torch.rand(40, 16, 3, 3) + 4)
    for weight in model.parameters():
        weight.data.uniform_(0.8, 1)
    capture(model, (), "scripted")
    stages = load(), stage("set-mode"), static(), save(max_error=0.02), stage("onnx"), save("out.onnx")
    kiln.run(*stages, **top, env={"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"})
    stored = initializers("out.onnx")
    for rows in (numpy.moveaxis(stored["0.weight"], 1, -1).reshape(8, -1), stored["2.weight"].T):
        assert 120 < abs(rows[:, 1:].astype(int) + rows[:, :-1]).max() <= 128
    assert error_of(Served("out.onnx")(data), model(data)) < 0.02


def test_pruned_zeros_stay_and_excluded_layers_stay_in_float(kiln):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 4, 1))
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.5, layers_to_prune=["0"])
    both_formats(kiln, pruning, static(exclude=["2"], per_channel=False), **prepare(model, (3, 5, 5), "pt2"))
    stored = initializers("out.onnx")
    assert (stored["0.weight"] == 0).mean() >= 0.5 and len(set(stored["0.weight_scale"])) == 1
    assert numpy.array_equal(stored["2.weight"], model[2].weight.detach())


@pytest.mark.parametrize(
    ("stages", "saying"),
    [
        ([stage("quantize", mode="static")], "needs `calibration`"),
        ([static(dtype="float16")], "only qint8"),
        ([static(mode="dynamic")], 'set mode = "static"'),
        ([static(), stage("amp-init")], "between the static int8 kernels"),
    ],
)
def test_mistakes(kiln, stages, saying):
    kiln.refuse(load(), *stages, **prepare(nn.Linear(4, 4), (4,), "scripted"), status=2, saying=saying)


def test_a_shared_static_stage_serves_only_one_call(kiln):
    top = prepare(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)), (4,), "scripted")
    targets = [target("whole", save("a.pt")), target("part", stage("trace", module="0"), save("b.pt"))]
    result = kiln.attempt(load(), static(), target=targets, **top)
    assert (result.status, "already narrowed" in result.stderr, os.path.exists("b.pt")) == (1, True, False)


@pytest.mark.parametrize("mode", [{}, {"mode": "static", "calibration": "calibration.npz"}], ids=["dynamic", "static"])
def test_a_budget_leaves_the_most_harmful_layer_and_its_list_can_be_pinned(kiln, mode):
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(5)))
    top = prepare(model, (32,), "scripted")
    # A huge weight on an input that is always zero coarsens its layer's step, and changes nothing in float.
    model[1].weight.data[0], model[1].bias.data[0], model[2].weight.data[:, 0] = 0, 0, 40
    capture(model, (), "scripted")
    start, x = (load(), stage("set-mode")), torch.tensor(numpy.load("calibration.npz")["x"])

    kiln.refuse(*start, stage("quantize", **mode), save(), **top, status=3, saying="add the most are `2`")
    assert distance(kiln.export(*start, stage("quantize", **mode, max_error=0.1), **top)(x), model(x)) <= 0.1
    found, pinned = kiln.last, tomllib.loads(re.search(r"exclude = .*", kiln.last.stderr)[0])
    assert (pinned["exclude"], next(iter(found.metrics("quantize")["sensitivity"]))) == (["2"], "2")
    again = kiln.run(*start, stage("quantize", **mode, **pinned), save(), **top)
    assert again.report["artifacts"][0]["sha256"] == found.report["artifacts"][0]["sha256"]
    kiln.refuse(*start, stage("quantize", **mode, max_error=1e-9), save(), **top, status=3, saying="with only `")


@torch.no_grad()
def test_drift_is_judged_on_inputs_like_the_calibration(kiln):
    model, data = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4)), torch.rand(40, 8)
    prepare(model, (8,), "traced", data)
    script, served = both_formats(kiln, static(), input=[tensor_input("x", "batch", 8)])
    assert [artifact["drift"] < 0.05 for artifact in kiln.last.report["artifacts"]] == [True, True]
    assert max(distance(script(data), model(data)), error_of(served(data), model(data))) < 0.05
