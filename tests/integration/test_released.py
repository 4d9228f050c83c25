"""What was written against a release, and what that release stored, still works."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from harness import BUILD, ROOT, assert_agrees, assert_same_weights, load, stage, tensor_input
from onnx_harness import assert_serves, serve
from torch import nn

RELEASES = sorted(path.parent.name for path in ROOT.glob("tests/released/*/pipeline.toml"))


@pytest.fixture(params=RELEASES)
def rerun(request, kiln):
    shutil.copytree(ROOT / "tests/released" / request.param, ".", dirs_exist_ok=True)
    Path("report.json").rename("old.json")
    plugins = BUILD / "tests/released" / request.param
    return lambda: kiln.call("run", "pipeline.toml", "-v", "--plugin-path", plugins, "--report", "report.json")


@pytest.fixture
def halved(rerun):
    model = nn.Linear(4, 2)
    model.load_state_dict(safetensors.torch.load_file("best.safetensors"))
    model.weight.data /= 2
    return model


def fields(value, path=""):
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return {path}.union(*(fields(member, f"{path}.{key}") for key, member in members))
    return {f"{path}: {type(value).__name__}"}


def test_its_pipeline_and_plugin_give_the_same_model_and_report_fields(rerun, halved):
    shutil.rmtree("out")
    result = rerun()
    assert result.status == 0, result.stderr
    assert_agrees(torch.jit.load("out/model.pt"), halved, torch.randn(5, 4))
    assert_serves(serve("out/model.onnx"), halved, torch.randn(5, 4))
    assert not fields(json.loads(Path("old.json").read_text())) - fields(result.report)


def test_its_state_is_read(rerun):
    rerun()
    [state] = Path(".kiln").glob("*.json")
    shutil.copy("state.json", state)
    assert rerun().stderr.partition("running, since ")[2].startswith(("kiln or a plugin has changed", "the source"))


def test_its_report_merges(kiln, rerun):
    merged = json.loads(kiln.call("report", "merge", "old.json").stdout)
    assert merged["artifacts"] == json.loads(Path("old.json").read_text())["artifacts"]


def test_its_artifacts_open(kiln, halved):
    for artifact in Path("out").iterdir():
        assert kiln.call("inspect", artifact).status == 0
    for model, checkpoint in [("out/model.pt", "out/model.ckpt"), ("out/model.pt2", "out/model.safetensors")]:
        again = kiln.export(load(model, checkpoint), stage("trace"), input=[tensor_input("input", "batch", 4)])
        assert_same_weights(again.state_dict(), halved.state_dict())
    again = kiln.export(load("out/int8.pt"), stage("trace"), input=[tensor_input("input", "batch", 4)])
    assert_agrees(again, halved, torch.randn(5, 4), tolerance=0.1)
