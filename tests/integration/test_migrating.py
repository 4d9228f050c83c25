"""Each row of docs/migrating.md, against Catalyst's own functions."""

import copy
import inspect
import re
from pathlib import Path

import onnx
import pytest
import torch
import torchkiln
from catalyst import dl, utils
from harness import ROOT, assert_agrees, assert_same_weights, capture, distance, load, save, stage, target
from onnx_harness import Served, error_of
from test_wrap import QUERIES, TOKENS, around, encoder, wrap
from torch import nn
from torchkiln.catalyst import TracingCallback
from training_runs import fit_with_catalyst, mlp

COVERED = set()
X = torch.linspace(-2, 2, 20).view(5, 4)


def covers(function, arguments):
    COVERED.update((function, argument) for argument in arguments.split())
    return lambda test: test


def documented():
    rows = set()
    for section in (ROOT / "docs/migrating.md").read_text().split("\n## ")[2:]:
        function = re.search(r"`(\w+)`", section)[1]
        rows |= {
            (function, name) for cell in re.findall(r"(?m)^\| (`.*?) \|", section) for name in cell.split("`")[1::2]
        }
    return rows


def test_every_argument_has_a_row_and_every_row_a_test():
    assert documented() == COVERED
    functions = "trace_model pack_checkpoint unpack_checkpoint quantize_model prune_model remove_reparametrization"
    for function in [dl.TracingCallback, utils.onnx_export, *(getattr(utils, name) for name in functions.split())]:
        assert {(function.__name__, name) for name in inspect.signature(function).parameters} <= COVERED


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Linear(32, 6)
        self.eval()

    def forward(self, x, scale: float = 1.0):
        return self.head(self.embed(x)) * scale

    def embed(self, x):
        return self.norm(self.body(x)).relu() + torch.arange(32)


def exported(model, *stages, batch=X[:2], **options):
    return torchkiln.export(model, batch, stages=stages, load=True, **options)


@covers("trace_model", "model batch method_name")
@covers("trace_model_from_runner", "method_name")
@pytest.mark.parametrize("method", ["forward", "embed"])
def test_tracing(method):
    model = Model()
    theirs, ours = utils.trace_model(model, X[:2], method), exported(model.train(), method_name=method)
    assert_agrees(ours, theirs, X)
    assert [f"model.{name}" for name in ours.state_dict()] == list(theirs.state_dict())


@covers("trace_model", "predict_fn predict_params")
@pytest.mark.parametrize(
    ("stages", "options"),
    [
        ([], {"batch": {"a": X}, "predict_fn": lambda model, batch: model(batch["a"], scale=3.0)}),
        ([], {"batch": {"x": X, "scale": 3.0}}),
        ([stage("trace", predict_params={"scale": 3.0})], {}),
    ],
)
def test_ways_of_calling(stages, options):
    model = Model()
    assert_agrees(exported(model, *stages, **options), lambda x: model(x, 3.0), X)


@covers("trace_model", "mode requires_grad device")
@covers("trace_model_from_runner", "mode requires_grad device")
def test_mode():
    model = Model()
    ours = exported(model, stage("set-mode", requires_grad=True, device="cpu"), mode="train")
    assert all(weight.requires_grad for weight in ours.parameters())
    assert not any(weight.requires_grad for weight in exported(model).parameters())
    assert_agrees(ours, model.train(), X)


@covers("trace_model", "opt_level")
@covers("trace_model_from_runner", "opt_level")
def test_mixed_precision():
    model = Model()
    ours = exported(model, stage("amp-init", opt_level="O2"))
    assert (ours.body.weight.dtype, ours.norm.weight.dtype) == (torch.float16, torch.float32)
    assert 0 < distance(ours(X), model(X)) < 1e-2


@covers("trace_model_from_runner", "runner checkpoint_name")
@covers("TracingCallback", "input_key logdir filename method_name")
def test_runner_and_callback():
    model, options = Model(), {"input_key": ["features"], "logdir": "logs", "method_name": "embed"}
    callbacks = [dl.TracingCallback(filename="theirs.pt", **options), TracingCallback(filename="ours.pt", **options)]
    Path("logs").mkdir()
    Path("logs/kiln.toml").write_text("# The user's own.")
    runner = fit_with_catalyst(callbacks, model=model)
    assert Path("logs/kiln.toml").read_text() == "# The user's own."
    assert_agrees(torch.jit.load("logs/ours.pt"), torch.jit.load("logs/theirs.pt"), X)

    options = {"batch": runner.batch, "input_key": "features"}
    assert_agrees(exported(model, **options), model.eval(), X)
    earlier = Model()
    torch.save(utils.pack_checkpoint(model=earlier), "logs/checkpoints/earlier.pth")
    loading = stage("load-checkpoint", logdir="logs", checkpoint_name="earlier")
    assert_agrees(exported(model, loading, **options), earlier, X)


@covers("pack_checkpoint", "model criterion optimizer scheduler kwargs")
@covers("unpack_checkpoint", "checkpoint model criterion optimizer scheduler")
def test_checkpoints(kiln):
    def training_state(rate):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters(), rate)
        return {
            "model": model,
            "criterion": nn.CrossEntropyLoss(torch.rand(2)),
            "optimizer": optimizer,
            "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, int(1 / rate)),
        }

    trained, resumed, key = training_state(0.25), training_state(0.5), "model_student_state_dict"
    both = {"model": {"student": trained["model"], "teacher": mlp()}}
    torch.save(utils.pack_checkpoint(**trained | both), "theirs.pth")
    capture(mlp(), X, "scripted")
    keep = ["criterion_*", "optimizer_*", "scheduler_*"]
    saves = save("ours.ckpt", keep=keep, extra={"epoch": 3}), save("named.ckpt", key=key)
    kiln.run(load(checkpoint="theirs.pth", key=key), *saves)
    assert list(torch.load("named.ckpt")) == [key]
    ours = torch.load("ours.ckpt")
    assert (set(ours), ours["epoch"]) == (set(utils.pack_checkpoint(**trained, epoch=3)), 3)
    utils.unpack_checkpoint(ours, **resumed)
    assert_same_weights(resumed["model"].state_dict(), trained["model"].state_dict())
    assert torch.equal(resumed["criterion"].weight, trained["criterion"].weight)
    assert (resumed["optimizer"].param_groups[0]["lr"], resumed["scheduler"].step_size) == (0.25, 4)


@covers("quantize_model", "model qconfig_spec dtype")
@pytest.mark.parametrize(("theirs", "ours"), [(None, None), ({nn.Linear}, ["Linear"]), ({"head"}, ["head"])])
def test_quantizing(theirs, ours):
    model = Model()
    artifact = exported(model, stage("quantize", qconfig_spec=ours, dtype="qint8"))
    assert_agrees(artifact, utils.quantize_model(model, theirs, "qint8"), X, tolerance=1e-6)
    assert distance(artifact(X), model(X)) > 1e-4


@covers("prune_model", "model pruning_fn amount keys_to_prune layers_to_prune dim l_norm")
@covers("remove_reparametrization", "model keys_to_prune layers_to_prune")
@pytest.mark.parametrize(
    "options",
    [
        {"pruning_fn": "l1_unstructured", "amount": 3, "keys_to_prune": ["weight", "bias"]},
        {"pruning_fn": "ln_structured", "amount": 0.5, "dim": 1, "l_norm": 1},
    ],
)
def test_pruning(options):
    ours, options = Model(), {"layers_to_prune": ["body", "head"], **options}
    theirs, removal = copy.deepcopy(ours), {"keys_to_prune": ["weight"], "layers_to_prune": ["head"]}
    utils.prune_model(theirs, **options)
    utils.remove_reparametrization(theirs, **removal)
    artifact = exported(
        ours, stage("prune", **options), stage("remove-reparam", **removal), stage("save", max_error=100)
    )
    assert_same_weights(artifact.state_dict(), theirs.state_dict())


@covers("onnx_export", "model batch file method_name input_names output_names dynamic_axes opset_version")
@covers("onnx_export", "do_constant_folding return_model verbose")
def test_onnx(capfd):
    model = Model()
    session = torchkiln.export(model, X[:2], "default.onnx", method_name="embed", load=True)
    assert error_of(session.run(None, {"x": X.numpy()}), model.embed(X)) < 1e-5
    assert onnx.load("default.onnx").opset_import[0].version == 18
    assert "Range" not in Served("default.onnx").operators + capfd.readouterr().err.split()

    names = {"input_names": ["point"], "output_names": ["scores"], "dynamic_axes": {"point": {0: "n"}}}
    translation = stage("onnx", **names, opset_version=13, do_constant_folding=False, verbose=True)
    torchkiln.export(model, X[:2], "chosen.onnx", stages=[translation])
    served = Served("chosen.onnx")
    assert (served.session.get_inputs()[0].shape, served.inputs, served.outputs) == (["n", 4], ["point"], ["scores"])
    assert (served.proto.opset_import[0].version, "Range" in served.operators) == (13, True)
    assert "Range" in capfd.readouterr().err
    assert error_of(served(X), model(X)) < 1e-5


@covers("ExportConfig", "export_torchscript_path export_onnx_path torchscript_quantize target")
@covers("ExportConfig", "seq_padding_control batch_padding_control")
def test_pytext_exports(kiln):
    trained, padding = encoder(), {"sequence_length": [0, 16], "batch_length": [0, 8]}
    wrapping = wrap(seq_padding_control=padding["sequence_length"], batch_padding_control=padding["batch_length"])
    targets = [
        target("cpu", stage("quantize", enabled="${quantize}"), wrapping, save("text.pt")),
        target("onnx", stage("onnx"), save("ids.onnx")),
    ]
    kiln.run(load(checkpoint="best.pth"), stage("set-mode"), target=targets, vars={"quantize": True}, input=TOKENS)
    eager, ids = around(torch.ao.quantization.quantize_dynamic(trained)), torch.randint(14, (3, 4))
    eager.tensorizer.padding = padding
    assert_agrees(torch.jit.load("text.pt"), eager, QUERIES)
    assert error_of(Served("ids.onnx")(ids), trained(ids)) < 1e-5


@covers("ExportConfig", "accelerate export_caffe2_path export_lite_path inference_interface")
def test_what_pytext_has_and_kiln_refuses(kiln):
    encoder()
    stages = wrap(accelerate=["half"]), wrap(inference_interface="texts"), save("a.caffe2"), save("a.ptl")
    saying = ["`amp-init` gives half", "no option `inference_interface`", "extension `.caffe2`", "extension `.ptl`"]
    kiln.refuse(load(), *stages, status=2, saying=saying)
    assert not list(Path().glob("a.*"))
