"""Pruned, half-precision and int8 models in ONNX."""

import copy
import subprocess
from pathlib import Path

import onnx
import pytest
import torch
from harness import IMAGE, KILN, ROOT, capture, images, load, save, stage, target, tensor_input
from onnx_harness import assert_serves, error_of, export, serve
from torch import nn
from torch.ao import quantization
from torch.nn.utils import prune
from zoo import ZOO

ROWS = [tensor_input("x", "batch", 96)]


def mlp():
    return nn.Sequential(nn.Linear(96, 200), nn.ReLU(), nn.Linear(200, 24)).eval()


def stored(served):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in served.proto.graph.initializer}


@pytest.mark.parametrize("is_permanent", [False, True])
def test_pruned(kiln, net, is_permanent):
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.5, layers_to_prune=["head.0"])
    served = export(
        kiln, load(checkpoint="best.pth"), pruning, stage("remove-reparam", enabled=is_permanent), input=IMAGE
    )
    prune.l1_unstructured(net.head[0], "weight", 0.5)
    assert_serves(served, net, images(5))
    if is_permanent:
        assert (stored(served)["head.0.weight"] == 0).mean() == 0.5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("level", ["O1", "O2", "O3"])
@torch.no_grad()
def test_half(kiln, kind, level, dtype):
    model, x = mlp(), torch.randn(5, 96)
    capture(model, x, kind)
    served = export(kiln, load(), stage("amp-init", opt_level=level, dtype=dtype), input=ROWS)
    half = getattr(torch, dtype)
    rounding = error_of(copy.deepcopy(model).to(half)(x.to(half)).float(), model(x))
    assert rounding / 10 < error_of(served(x), model(x)) < 2 * rounding
    assert {array.itemsize for array in stored(served).values()} == {4 if level == "O1" else 2}


@pytest.mark.parametrize("per_channel", [False, True])
@torch.no_grad()
def test_int8_runs_on_integer_kernels(kiln, kind, per_channel):
    model, x = mlp(), torch.randn(5, 96)
    model[0].weight.mul_(torch.logspace(-1, 1, 200)[:, None])
    capture(model, x, kind)
    served = export(kiln, load(), stage("quantize", per_channel=per_channel), input=ROWS)
    config = quantization.per_channel_dynamic_qconfig if per_channel else quantization.default_dynamic_qconfig
    theirs = quantization.quantize_dynamic(model, {nn.Linear: config})
    assert error_of(served(x), theirs(x)) < error_of(theirs(x), model(x)) / 4
    assert served.operators.count("MatMulInteger") == 2 and not {"MatMul", "Gemm"} & set(served.operators)
    assert (stored(served)["2.weight"] == theirs[2].weight().int_repr().t().numpy()).all()
    assert Path("out.onnx").stat().st_size < 0.35 * 4 * sum(weight.numel() for weight in model.parameters())


@torch.no_grad()
def test_the_largest_integers_do_not_saturate(kiln):
    model, x = nn.Sequential(nn.Linear(96, 8, bias=False)).eval(), torch.ones(3, 96)
    model[0].weight.fill_(1)
    capture(model, x, "traced")
    assert_serves(export(kiln, load(), stage("quantize"), input=ROWS), model, x, tolerance=0.01)


@pytest.mark.parametrize("name", ["bert", "gpt2", "lstm_tagger", "embedding_bag"])
@torch.no_grad()
def test_real_architectures(kiln, name):
    entry = ZOO[name]
    entry.capture("traced")
    model, batch = entry.model(), entry.batch(2)
    torch.save(model.state_dict(), "best.pth")
    ways = {
        "int8": [stage("quantize"), stage("quantize", dtype="quint8")],
        "half": [stage("amp-init", opt_level="O2")],
    }
    targets = [target(how, *ways[how], save(f"{how}.pt"), stage("onnx"), save(f"{how}.onnx")) for how in ways]
    kiln.run(load(checkpoint="best.pth"), stage("set-mode"), target=targets, **entry.pipeline())
    for how in ways:
        served = serve(f"{how}.onnx")
        assert 0 < error_of(served(*batch), model(*batch)) < {"int8": 0.1, "half": 0.01}[how]
        assert max(stored(served).values(), key=lambda array: array.size).itemsize == {"int8": 1, "half": 2}[how]


def test_max_error_gates_the_file_as_its_runtime_computes_it(kiln):
    capture(mlp(), torch.randn(5, 96), "traced")
    stages = load(), stage("quantize"), stage("onnx"), save("out.onnx", max_error=1e-3)
    kiln.refuse(*stages, input=ROWS, status=3, saying="`max_error` is 0.001")


def test_the_pipeline_of_all_nine_stages_classifies_real_digits():
    from sklearn.datasets import load_digits

    subprocess.run([KILN, "run", ROOT / "pipelines/all-stages.toml", "--set", "out=here"], env={}, check=True)
    digits, served = load_digits(), serve("here/digits.onnx")
    (scores,) = served(torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16)
    assert (scores.argmax(1).numpy() == digits.target).mean() > 0.97
    assert "MatMulInteger" in served.operators


def test_a_model_captured_in_half_precision_needs_a_tolerance(kiln):
    model, x = mlp().half(), torch.randn(5, 96).half()
    capture(model, x, "traced")
    kiln.refuse(load(), stage("onnx"), save("out.onnx"), status=3, saying="or set `tolerance`")
    kiln.run(load(), stage("onnx"), save("out.onnx", tolerance=2e-3))
    assert_serves(serve("out.onnx"), model, x, tolerance=2e-3)
