"""Files that older releases of PyTorch really wrote. Each release gets an environment of its own."""

import os
import subprocess
from pathlib import Path

import onnx_harness
import pytest
import torch
from harness import ROOT, distance, load, save, stage

pytestmark = pytest.mark.slow


every_release = pytest.mark.parametrize("release", ["2.6", "2.8"])


def run_with(release, script):
    prefix = subprocess.run(
        [ROOT / "dev", "env", f"torch-{release}"], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    subprocess.run([f"{prefix}/bin/python", Path(__file__).with_name(script)], check=True, env=environment)


@every_release
def test_capture(kiln, release):
    run_with(release, "capture_with_older_release.py")
    cases = torch.load("cases.pt")
    traced, exported = (onnx_harness.export(kiln, load(path)) for path in ("model.pt", "model.pt2"))
    for x, expected in cases["trace"]:
        assert onnx_harness.error_of(traced(x), expected) < 1e-5
    *short, (long, _) = cases["export"]
    for x, expected in short:
        assert onnx_harness.error_of(exported(x), expected) < 1e-5
    with pytest.raises(Exception, match="length <= 50, because of `return states if"):
        exported(long)


@every_release
def test_pt2(kiln, release):
    run_with(release, "export_with_older_release.py")
    cases = torch.load("cases.pt")
    assert cases["version"].startswith(release)

    artifact = kiln.export(load("model.pt2", "best.pth"), stage("set-mode"), stage("trace"), save("new.pt2"))
    for model in (artifact, torch.export.load("new.pt2").module()):
        for x, expected in cases["calls"]:
            assert distance(model(x), expected) < 1e-5
    assert artifact.conv.original_name == "Conv1d"
