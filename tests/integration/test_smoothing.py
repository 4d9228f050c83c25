"""Activations with outliers, the form for TensorRT, and the recipes of `--int8` and `--int4`."""

from pathlib import Path

import numpy
import onnx
import pytest
import tomllib
import torch
from harness import Function, Net, capture, distance, load, save, stage, target, tensor_input
from onnx_harness import error_of, serve
from saved_models import WORDS, bert, encoded, kiln_capture, served
from test_static_int8 import fused_operators, initializers
from torch import nn


def with_outliers(rows):
    x = torch.randn(rows, 6, 64)
    x[..., [3, 40]] *= 200
    return x


@torch.no_grad()
def test_outliers_move_into_the_weights(kiln, kind):
    layers = {name: nn.Linear(64, 32) for name in "qkv"}
    for layer in layers.values():
        layer.weight[:, [3, 40]] /= 200
    model = Function(lambda m, x: m.q(x) + m.k(x) - m.v(x), **layers)
    capture(model, with_outliers(2), "traced" if kind == "scripted" else kind)
    numpy.savez("data.npz", x=with_outliers(64))
    static = {"mode": "static", "calibration": "data.npz"}
    ways = {"dynamic": {"smooth": True}, "static": static, "plain": {**static, "smooth": False}}
    saving = {
        name: (save(f"{name}.pt", max_error=9), stage("onnx"), save(f"{name}.onnx", max_error=9)) for name in ways
    }
    targets = [target(name, stage("quantize", **options), *saving[name]) for name, options in ways.items()]
    avx2 = {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    kiln.run(load(), target=targets, input=[tensor_input("x", "batch", 6, 64, file="data.npz")], env=avx2)

    x = with_outliers(20)
    assert error_of(serve("plain.onnx")(x), model(x)) > 0.5
    for name, rounding in ("dynamic", "DynamicQuantizeLinear"), ("static", "QuantizeLinear"):
        script, file = torch.jit.load(f"{name}.pt"), serve(f"{name}.onnx")
        assert distance(script(x), model(x)) < 0.04 and error_of(file(x), model(x)) < 0.04
        assert file.operators.count(rounding) == 1 and fused_operators(f"{name}.onnx")["MatMulIntegerToFloat"] == 3
        rows = initializers(f"{name}.onnx")["q.weight"].T.astype(int)
        assert abs(rows[:, 1:] + rows[:, :-1]).max() <= 128
    # Fixed levels do not depend on the other rows of the batch, in either format.
    assert (
        distance(script(x[:1]), script(3 * x.flip(0).roll(1, 0).index_copy(0, torch.tensor([0]), x[:1] / 3))[:1]) < 1e-3
    )
    assert error_of(file(x), script(x)) < 1e-3


@torch.no_grad()
def test_the_symmetric_form_follows_the_rules_of_tensorrt(kiln):
    model, x = Net(), torch.randn(40, 3, 6, 6)
    capture(model, x, "pt2")
    numpy.savez("data.npz", x=x)
    quantizing = stage("quantize", mode="static", calibration="data.npz", symmetric=True)
    kiln.run(load(), quantizing, save(), stage("onnx"), save("out.onnx"))
    file = serve("out.onnx")
    assert error_of(file(x), model(x)) < 0.03 and distance(torch.jit.load("out.pt")(x), model(x)) < 0.03
    constants = initializers("out.onnx") | {
        node.output[0]: onnx.numpy_helper.to_array(node.attribute[0].t)
        for node in file.proto.graph.node
        if node.op_type == "Constant"
    }
    rounding = [node for node in file.proto.graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(rounding) == 11 and not {node.domain for node in file.proto.graph.node} - {""}
    for node in rounding:
        scale, zero = constants[node.input[1]], constants[node.input[2]]
        assert (scale > 0).all() and zero.dtype == "int8" and not zero.any()
    assert constants["conv.bias"].dtype == "float32"


def recipe(kiln, *flags):
    text = kiln.call("init", *flags).stdout
    Path("kiln.toml").write_text(text)
    return [{**each, "use": None} for each in tomllib.loads(text)["stage"] if each["use"] == "quantize"], text


def test_the_recipe_of_a_convolutional_network_depends_on_data(kiln):
    capture(nn.Sequential(nn.Conv2d(8, 16, 3), nn.Flatten(), nn.Linear(16, 3)).eval(), torch.randn(2, 8, 3, 3), "pt2")
    numpy.savez("data.npz", input=torch.randn(16, 8, 3, 3))
    (plain,), text = recipe(kiln, "model", "--int8")
    assert (plain["dtype"], "mode" in plain, "a quarter of the" in text) == ("qint8", False, True)
    for flags, wanted in (["--data", "data.npz"], ("qint8", "static")), (["--no-data"], ("int8", None)):
        (options,), _ = recipe(kiln, "model", "--int8", *flags)
        assert (options["dtype"], options.get("mode")) == wanted
        assert kiln.call("run", ".", "--report", "report.json").metrics("quantize")["quantized"] == 2


@pytest.mark.parametrize("head", ["ForMaskedLM", pytest.param("ForSequenceClassification", marks=pytest.mark.slow)])
@torch.no_grad()
def test_the_recipes_of_an_encoder_take_its_embeddings(kiln, head):
    model = bert("saved", head, hidden_size=64, intermediate_size=64)
    kiln_capture("hf:saved")
    for flag, dtypes, bound in ("--int8", ["quint8", "qint8"], 0.1), ("--int4", ["int4"], 0.3):
        stages, text = recipe(kiln, "model.pt", flag, "--format", "onnx")
        Path("kiln.toml").write_text(text + '[[stage]]\nuse = "save"\npath = "out.pt"\n')
        assert [each["dtype"] for each in stages] == dtypes
        assert (result := kiln.call("run", ".")).status == 0, result.stderr
        assert distance(served("out/model.onnx", encoded())["logits"], model(**encoded()).logits) < bound
        matrices = [each for each in initializers("out/model.onnx").values() if each.size > 1000]
        assert {each.itemsize for each in matrices} == {1}
        assert len([each for each in matrices if len(WORDS) in each.shape]) == 1
