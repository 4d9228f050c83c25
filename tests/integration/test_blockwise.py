"""Weights in blocks of 4 and 8 bits, against the eager float model and the layout that ONNX Runtime documents."""

import os
from pathlib import Path

import numpy
import onnx
import pytest
import torch
from decoders import saved_decoder
from harness import Function, capture, distance, load, save, stage, target, tensor_input
from onnx_harness import error_of, serve
from saved_models import kiln_capture
from torch import nn


def blocks(dtype="int4", **options):
    return stage("quantize", dtype=dtype, **options)


def in_both(name, *stages):
    saving = save(f"{name}.pt", max_error=9), stage("onnx"), save(f"{name}.onnx", max_error=9)
    return target(name, *stages, *saving)


def stored(path):
    return {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


class Tied(nn.Module):
    def __init__(self, width, words=301):
        super().__init__()
        self.table, self.inner = nn.Embedding(words, width), nn.Linear(width, width)
        self.turned = nn.Parameter(torch.randn(width, width) / width**0.5)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.table.weight
        self.eval()

    def forward(self, ids):
        return self.head(self.inner(self.table(ids)) @ self.turned)


# An odd number of blocks leaves half a byte of zero points, and the last block of 70 is padded.
@pytest.mark.parametrize("width", [128, pytest.param(96, marks=pytest.mark.slow), 70])
@torch.no_grad()
def test_both_formats_hold_a_tied_table_once(kiln, kind, width):
    model, ids = Tied(width), torch.randint(301, (3, 9))
    capture(model, ids, kind, dynamic=(0, 1))
    targets = [in_both(dtype, blocks(dtype)) for dtype in ("int4", "int8")] + [
        in_both("exact", blocks(accuracy_level=1))
    ]
    result = kiln.run(load(), target=targets, input=[tensor_input("ids", "batch", "n", dtype="int64", range=[0, 301])])
    assert max(each["error"] for each in result.report["artifacts"]) < 1e-5
    padded = (301 + 2 * width) * -(-width // 32) * 32
    for name, bits, bound in ("int4", 4, 0.17), ("int8", 8, 0.02):
        served = serve(f"{name}.onnx")
        assert 1e-3 < distance(torch.jit.load(f"{name}.pt")(ids), model(ids)) < bound
        assert error_of(served(ids), model(ids)) < bound
        assert [served.operators.count(each) for each in ("MatMulNBits", "GatherBlockQuantized", "MatMul")] == [3, 1, 0]
        assert os.stat(f"{name}.onnx").st_size < padded * (bits + 1.3) / 8 + 6000
        assert os.stat(f"{name}.pt").st_size < padded * (bits + 1.3) / 8 + 14000
    assert error_of(serve("exact.onnx")(ids), torch.jit.load("exact.pt")(ids)) < 1e-5


def correlated(rows, width=64):
    mixing = torch.randn(8, width, generator=torch.Generator().manual_seed(1))
    return torch.randn(rows, 8) @ mixing + 0.1 * torch.randn(rows, width)


@torch.no_grad()
def test_calibration_makes_up_for_rounding_and_keeps_zeros(kiln):
    model, unseen = nn.Sequential(nn.Linear(64, 48)).eval(), correlated(100)
    capture(model, unseen, "scripted")
    numpy.savez("data.npz", x=correlated(600))
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.25)
    targets = [
        in_both("plain", blocks()),
        in_both("fitted", blocks(calibration="data.npz")),
        in_both("before", pruning, blocks(calibration="data.npz")),
        in_both("after", blocks(calibration="data.npz"), pruning),
    ]
    kiln.run(load(), target=targets, input=[tensor_input("x", "batch", 64)])
    plain, fitted = (error_of(serve(f"{name}.onnx")(unseen), model(unseen)) for name in ("plain", "fitted"))
    assert fitted < plain / 3
    for name in ("before", "after"):
        weight = torch.jit.load(f"{name}.pt")(torch.eye(64)) - model[0].bias
        assert (weight == 0).float().mean() >= 0.25


@torch.no_grad()
def test_drift_is_measured_on_rows_that_were_held_out(kiln):
    model, unseen = nn.Linear(256, 64), torch.randn(200, 256)
    capture(model, unseen, "pt2")
    numpy.savez("few.npz", x=torch.randn(60, 256))
    numpy.savez("nan.npz", x=torch.full((8, 256), torch.nan))
    result = kiln.run(load(), target=[in_both("plain", blocks()), in_both("few", blocks(calibration="few.npz"))])
    plain, few = (error_of(serve(f"{name}.onnx")(unseen), model(unseen)) for name in ("plain", "few"))
    assert few < 1.05 * plain and result.report["artifacts"][-1]["drift"] == pytest.approx(few, rel=0.1)
    kiln.refuse(load(), blocks(calibration="nan.npz"), save(), saying="gives NaN on the first rows of nan.npz")


@torch.no_grad()
def test_a_budget_gives_8_bits_to_the_layer_that_matters(kiln):
    layers = {name: nn.Linear(64, 64) for name in "abcd"}
    model, x = Function(lambda m, x: m.a(x) + m.b(x) + 30 * m.c(x) + m.d(x), **layers), torch.randn(50, 64)
    capture(model, x, "traced")
    targets = [in_both("size", blocks(max_bits=6.2)), in_both("error", blocks(max_error=0.02))]
    targets.append(in_both("floor", blocks(min_bits=6.2, max_error=0.5)))
    top = {"input": [tensor_input("x", "batch", 64)]}
    result = kiln.run(load(), target=targets, **top, flags=["--report", "page.html"])
    for entry in (each["metrics"] for each in result.report["stages"] if each["use"] == "quantize"):
        assert [name for name, bits in entry["layer_bits"].items() if bits > 8] == ["c.weight"]
        assert entry["layer_error"]["c.weight"] < 0.01 < entry["layer_error"]["a.weight"]
    assert error_of(serve("error.onnx")(x), model(x)) < 0.02
    assert "Bits for each weight" in Path("page.html").read_text()
    kiln.refuse(load(), blocks(max_bits=4.5), save(), **top, saying="come to 5.12")
    kiln.refuse(load(), blocks(max_error=1e-4), save(), **top, status=3, saying="even with 9.25 bits")


@torch.no_grad()
def test_convolutions_are_stored_small_where_they_are_named(kiln):
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ConvTranspose2d(32, 16, 3), nn.Conv2d(16, 16, 1, groups=16)).eval()
    capture(model, x := torch.randn(2, 16, 6, 6), "pt2")
    targets = [in_both(dtype, blocks(dtype, qconfig_spec=["Conv2d"])) for dtype in ("int4", "int8")]
    result = kiln.run(load(), target=targets)
    assert result.metrics("quantize")["left_in_float"] == {"2": "one block is larger than their rows"}
    for name, bound in ("int4", 0.12), ("int8", 0.01):
        assert error_of(serve(f"{name}.onnx")(x), model(x)) < bound and stored(f"{name}.onnx")["0.weight"].dtype == "u1"
        assert distance(torch.jit.load(f"{name}.pt")(x), model(x)) < bound


@pytest.mark.parametrize("name", ["gpt2", pytest.param("llama", marks=pytest.mark.slow)])
@torch.no_grad()
def test_a_decoder_calibrates_on_its_own_text(kiln, name):
    model = saved_decoder(name, max_position_embeddings=32)
    kiln_capture("hf:saved", "--task", "text-generation")
    saving = {name: (stage("onnx"), save(f"{name}.onnx", max_error=9)) for name in ("plain", "own")}
    targets = [
        target(name, blocks(generated_tokens=count), *saving[name]) for name, count in (("plain", 0), ("own", 2048))
    ]
    assert kiln.run(load("model.pt"), target=targets).stderr.count("text that the model has generated") == 1

    ids = model.generate(torch.randint(64, (40, 1)), do_sample=True, top_k=0, min_length=24, max_length=24)
    wanted = model(ids).logits.log_softmax(-1)

    def divergence(served):
        pasts = [torch.zeros(40, port.shape[1], 0, port.shape[3]) for port in served.session.get_inputs()[3:]]
        got = served(ids, torch.ones_like(ids), torch.arange(24).expand(40, 24), *pasts)[0].log_softmax(-1)
        return (wanted.exp() * (wanted - got)).sum(-1).mean()

    assert divergence(serve("own.onnx")) < 0.95 * divergence(serve("plain.onnx"))


def test_mistakes_are_all_named_before_anything_runs(kiln, net):
    mistakes = {
        "power of 2": blocks(block_size=48),
        "qint8 has no blocks": stage("quantize", block_size=32),
        "only for int4": blocks("int8", max_bits=6),
        "static mode has only qint8": blocks(mode="static", calibration="best.pth"),
        "LSTM cannot be quantized to int4": blocks(qconfig_spec=["LSTM"]),
        "`smooth` is only for qint8": blocks(smooth=True),
    }
    targets = [target(f"t{n}", each, save(f"{n}.pt")) for n, each in enumerate(mistakes.values())]
    kiln.refuse(load(), target=targets, status=2, saying=mistakes)
