"""Files that older releases of PyTorch really wrote. Each release gets an environment of its own."""

import subprocess
from pathlib import Path

import pytest
import torch
from harness import ROOT, distance, load, save, stage

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("release", ["2.6", "2.8"])
def test_pt2(kiln, release):
    prefix = subprocess.run(
        [ROOT / "dev", "env", f"torch-{release}"], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()
    subprocess.run([f"{prefix}/bin/python", Path(__file__).with_name("export_with_older_release.py")], check=True)
    cases = torch.load("cases.pt")
    assert cases["version"].startswith(release)

    artifact = kiln.export(load("model.pt2", "best.pth"), stage("set-mode"), stage("trace"), save("new.pt2"))
    for model in (artifact, torch.export.load("new.pt2").module()):
        for x, expected in cases["calls"]:
            assert distance(model(x), expected) < 1e-5
    assert artifact.conv.original_name == "Conv1d"
