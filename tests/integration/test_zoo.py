"""Each architecture is captured with one set of weights, exported with another, and compared at unseen sizes."""

import pytest
import torch
from harness import assert_agrees, distance, load, stage
from zoo import QUICK, ZOO

NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ZOO]


def export(kiln, entry, kind, *stages):
    entry.capture(kind)
    trained = entry.model()
    torch.save(trained.state_dict(), "best.pth")
    return kiln.export(
        load(checkpoint="best.pth"), stage("set-mode"), stage("trace"), *stages, **entry.pipeline()
    ), trained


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


@pytest.mark.parametrize("name", ["resnet18", "swin_t", "lstm_tagger", "transformer_encoder", "embedding_bag"])
def test_export_scripted(kiln, name):
    artifact, trained = export(kiln, ZOO[name], "scripted")
    assert_agrees(artifact, trained, *ZOO[name].batch(2))


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_a_broken_layer_would_show(name):
    """Transposing the order of any one of several weights, from first to last, moves the outputs far past the tolerance."""
    model, batch = ZOO[name].model(), ZOO[name].batch(2)
    expected = model(*batch)
    matrices = [parameter for parameter in model.parameters() if parameter.squeeze().dim() > 1]
    for matrix in matrices[:: max(1, len(matrices) // 6)]:
        matrix.copy_(matrix.flip(-1, 0))
        assert distance(model(*batch), expected) > 1e-3
        matrix.copy_(matrix.flip(-1, 0))
