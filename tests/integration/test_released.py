"""What was written against a release, and what that release stored, still works."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from harness import BUILD, ROOT, assert_agrees, assert_same_weights, load, stage, tensor_input
from onnx_harness import Served, assert_serves, error_of, serve
from torch import nn


def releases_with(name):
    return sorted(path.parent.name for path in ROOT.glob(f"tests/released/*/{name}"))


@pytest.fixture(params=releases_with("pipeline.toml"))
def rerun(request, kiln):
    shutil.copytree(ROOT / "tests/released" / request.param, ".", dirs_exist_ok=True)
    Path("report.json").rename("old.json")
    plugins = BUILD / "tests/released" / request.param
    command = "run", "pipeline.toml", "-v", "--plugin-path", plugins, "--report", "report.json"
    return lambda *flags: kiln.call(*command, *flags)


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
    assert rerun().stderr.partition("running, since ")[2].startswith(("kiln or a plugin has changed", "the artifact"))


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


@pytest.mark.parametrize("rerun", releases_with("repository"), indirect=True)
def test_its_ledger_tells_which_versions_and_settings_are_kilns(rerun):
    safetensors.torch.save_file(nn.Linear(4, 2).state_dict(), "best.safetensors")
    Path("pipeline.toml").write_text(Path("pipeline.toml").read_text().replace('["no", "yes"]', '["yes", "no"]'))
    result = rerun("--set", "kept=1")
    assert result.status == 0, result.stderr
    assert sorted(path.name for path in Path("repository/halved").iterdir()) == ["2", "config.pbtxt", "labels.txt"]
    assert Path("repository/halved/labels.txt").read_text() == "yes\nno\n"


@pytest.mark.parametrize("rerun", releases_with("exported.kiln"), indirect=True)
def test_the_pipeline_of_its_export_takes_the_next_checkpoint(kiln, rerun):
    trained = transformers.BertForSequenceClassification.from_pretrained("classifier")
    trained.classifier.weight.data *= 2
    trained.save_pretrained("trained")
    result = kiln.call("run", "exported.kiln", "--set", "checkpoint=trained")
    assert (result.status, "on the 2 rows" in result.stderr) == (0, True), result.stderr
    ids = torch.randint(8, (3, 9))
    batch = {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": torch.ones_like(ids)}
    served = Served("exported/model.onnx")
    assert error_of(served(*(batch[port.name] for port in served.session.get_inputs())), trained(**batch).logits) < 1e-5
