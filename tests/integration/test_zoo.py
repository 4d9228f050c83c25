"""Each architecture is captured with one set of weights, exported with another, and compared at unseen sizes."""

import onnx_harness
import pytest
import torch
from harness import assert_agrees, distance, load, save, save_after, stage, target
from torch.nn.utils import prune
from zoo import QUICK, ZOO

NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ZOO]


def capture_and_train(entry, kind):
    """Writes `model`, and returns an instance with other weights, which are in `best.pth`."""
    entry.capture(kind)
    trained = entry.model()
    torch.save(trained.state_dict(), "best.pth")
    return trained


def export(kiln, entry, kind):
    trained = capture_and_train(entry, kind)
    return kiln.export(load(checkpoint="best.pth"), stage("set-mode"), stage("trace"), **entry.pipeline()), trained


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("name", NAMES)
def test_export(kiln, name, kind, record_property):
    artifact, trained = export(kiln, ZOO[name], kind)
    assert kiln.last.report["warnings"] == []
    with torch.no_grad():
        error = max(
            distance(artifact(*batch), trained(*batch)) for batch in (ZOO[name].batch(2), ZOO[name].batch(2, batch=1))
        )
    record_property("error", error)
    assert error <= 1e-4


def export_onnx(kiln, entry, kind):
    trained = capture_and_train(entry, kind)
    return onnx_harness.export(kiln, load(checkpoint="best.pth"), stage("set-mode"), **entry.pipeline()), trained


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("name", NAMES)
def test_export_onnx(kiln, name, kind, record_property):
    served, trained = export_onnx(kiln, ZOO[name], kind)
    assert kiln.last.report["warnings"] == []
    with torch.no_grad():
        batches = ZOO[name].batch(2), ZOO[name].batch(2, batch=1)
        error, in_openvino = (
            max(onnx_harness.error_of(runtime(*batch), trained(*batch)) for batch in batches)
            for runtime in (served, onnx_harness.InOpenVino(served.path))
        )
    record_property("error", error)
    record_property("openvino", in_openvino)
    record_property("axes", [port.shape for port in served.session.get_outputs()])
    assert max(error, in_openvino) <= 1e-4
    axes = [dim.dim_param for port in served.proto.graph.output for dim in port.type.tensor_type.shape.dim]
    assert axes[0] == "batch" and "#" not in "".join(axes)


SCRIPTABLE = ["resnet18", "swin_t", "lstm_tagger", "transformer_encoder", "embedding_bag"]


@pytest.mark.parametrize("name", SCRIPTABLE)
@pytest.mark.slow
def test_export_scripted_onnx(kiln, name):
    served, trained = export_onnx(kiln, ZOO[name], "scripted")
    onnx_harness.assert_serves(served, trained, *ZOO[name].batch(2))


@pytest.mark.parametrize("name", SCRIPTABLE)
@pytest.mark.slow
def test_export_scripted(kiln, name):
    artifact, trained = export(kiln, ZOO[name], "scripted")
    assert_agrees(artifact, trained, *ZOO[name].batch(2))


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_a_broken_layer_would_show(name):
    """Flipping any one of several weights, from first to last, moves the outputs far past the tolerance."""
    model, batch = ZOO[name].model(), ZOO[name].batch(2)
    expected = model(*batch)
    matrices = [parameter for parameter in model.parameters() if parameter.squeeze().dim() > 1]
    for matrix in matrices[:: max(1, len(matrices) // 6)]:
        matrix.copy_(matrix.flip(-1, 0))
        assert distance(model(*batch), expected) > 1e-3
        matrix.copy_(matrix.flip(-1, 0))


COMPRESSIONS = {
    "pruned": [stage("prune", pruning_fn="l1_unstructured", amount=0.3), stage("remove-reparam")],
    "int8": [stage("quantize")],
    "bfloat16": [stage("amp-init", opt_level="O2", dtype="bfloat16")],
}
# Calibrated on five rows, these drift past the default bound on the rows that the pipeline gives.
NEED_MORE_CALIBRATION = {"shufflenet_v2_x0_5", "embedding_bag"}
WITHOUT_LINEAR_LAYERS = ["deeplabv3_mobilenet_v3_large", "unet"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("name", ZOO)
def test_compress(kiln, name, kind, record_property):
    entry = ZOO[name]
    trained, batch = capture_and_train(entry, kind), entry.batch(2)
    targets = [
        target(how, *stages, stage("trace"), save_after(stages, f"{how}.pt")) for how, stages in COMPRESSIONS.items()
    ]
    result = kiln.attempt(load(checkpoint="best.pth"), stage("set-mode"), target=targets, **entry.pipeline())
    published = [artifact["target"] for artifact in result.report["artifacts"]]
    assert published == [how for how in COMPRESSIONS if how != "int8" or name not in WITHOUT_LINEAR_LAYERS], (
        result.stderr
    )

    with torch.no_grad():
        expected = trained(*batch)
        for how in published[1:]:
            drift = distance(torch.jit.load(f"{how}.pt")(*batch), expected)
            record_property(how, drift)
            assert 0 < drift < 0.25
        for weight in (weight for key, weight in trained.named_parameters() if key.rpartition(".")[2] == "weight"):
            weight.mul_(prune.L1Unstructured(0.3).compute_mask(weight, torch.ones_like(weight)))
    assert_agrees(torch.jit.load("pruned.pt"), trained, *batch)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_static_int8(kiln, name, kind, record_property):
    entry = ZOO[name]
    trained, batch = capture_and_train(entry, kind), entry.batch(2)
    torch.save(dict(zip(entry.inputs, batch, strict=True)), "calibration.pt")
    stages = (
        load(checkpoint="best.pth"),
        stage("set-mode"),
        stage("quantize", mode="static", calibration="calibration.pt"),
    )
    gate = {}
    if name in NEED_MORE_CALIBRATION:
        kiln.refuse(*stages, save(), status=3, saying="the drift from the reference is", **entry.pipeline())
        gate = {"max_error": 0.5}
    kiln.run(*stages, save(**gate), stage("onnx"), save("out.onnx", **gate), **entry.pipeline())
    served, expected = onnx_harness.serve("out.onnx"), trained(*batch)
    drifts = distance(torch.jit.load("out.pt")(*batch), expected), onnx_harness.error_of(served(*batch), expected)
    record_property("drifts", (name, kind, *(round(drift, 3) for drift in drifts)))
    assert 0 < min(drifts) <= max(drifts) < 0.25
