"""torchkiln.run and torchkiln.export."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import (
    IMAGE,
    KILN,
    ROOT,
    Function,
    Net,
    assert_agrees,
    assert_same_weights,
    images,
    load,
    save,
    save_pruned,
    stage,
)
from torch import nn


def test_run_returns_the_report_and_keeps_text_as_text(kiln, net):
    variables = {"name": "", "amount": 0.1, "layers": ["conv"], "prunes": False}
    pruning = stage(
        "prune", pruning_fn="l1_unstructured", amount="${amount}", layers_to_prune="${layers}", enabled="${prunes}"
    )
    pipeline = kiln.write(load(), pruning, stage("remove-reparam"), save_pruned("${name}"), vars=variables, input=IMAGE)
    name = Path('-a "b" ${c}; $(d) \u00e9.pt')
    report = torchkiln.run(pipeline, name=name, amount=0.5, layers=["head.0"], prunes=True)
    assert (report["status"], report["artifacts"][0]["path"]) == ("ok", str(name))
    assert (torch.jit.load(name).state_dict()["head.0.weight"] == 0).float().mean() == 0.5


def test_run_raises_with_the_status_and_the_report(kiln, net):
    with pytest.raises(torchkiln.KilnError, match="does not declare") as raised:
        torchkiln.run(kiln.write(load()), absent=1)
    assert (raised.value.status, raised.value.report["status"]) == (2, "failed")


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setenv("KILN_PROGRAM", "absent")
    with pytest.raises(torchkiln.KilnError, match="KILN_PROGRAM is absent"):
        torchkiln.export(Net(), images(2), "out.pt")


def test_the_package_installs_and_runs_without_pytorch():
    shutil.copytree(ROOT / "python", "source")
    install = "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", "site", "./source"
    subprocess.run([sys.executable, *install], check=True)
    assert Path("site/torchkiln/py.typed").exists()
    code = "import sys, torchkiln; torchkiln.run(sys.argv[1], out='here')"
    environment = {"PYTHONPATH": "site", "PATH": str(KILN.parent)}
    subprocess.run([sys.executable, "-S", "-c", code, ROOT / "pipelines/quickstart.toml"], check=True, env=environment)
    assert Path("here/digits.pt").exists()


def test_export_publishes_live_weights_and_nothing_else():
    model = Net().train()
    report = torchkiln.export(model, images(2), "out/$model.pt")
    assert model.training
    assert report["artifacts"][0]["verified"] == "outputs"
    assert (os.listdir(), os.listdir("out")) == (["out"], ["$model.pt"])
    assert_agrees(torch.jit.load("out/$model.pt"), model.eval(), images(5))


def test_export_runs_stages_and_loads_the_result():
    model = Net()
    artifact = torchkiln.export(model, images(2), "out.pt", stages=["quantize"], load=True)
    assert_agrees(artifact, torch.ao.quantization.quantize_dynamic(model), images(5))
    with pytest.raises(torchkiln.KilnError, match="max_error") as raised:
        torchkiln.export(model, images(2), "out.pt", stages=["quantize", {"use": "save", "max_error": 1e-9}])
    assert raised.value.status == 3


def test_export_loads_each_format():
    model, x = Net(), images(5)
    opened = {
        suffix: torchkiln.export(model, images(2), f"out{suffix}", load=True)
        for suffix in (".onnx", ".pt2", ".safetensors", ".ckpt")
    }
    assert torch.allclose(torch.from_numpy(opened[".onnx"].run(None, {"x": x.numpy()})[0]), model(x), atol=1e-6)
    assert_agrees(opened[".pt2"], model, x)
    assert_same_weights(opened[".safetensors"], model.state_dict())
    assert_same_weights(opened[".ckpt"]["model_state_dict"], model.state_dict())


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


@pytest.mark.parametrize(
    "model", [Branching(), Function(lambda _, x: x.roll(x.size(0) - 1, 1))], ids=["script", "export"]
)
def test_export_goes_on_to_a_kind_that_is_right(model):
    artifact = torchkiln.export(model, torch.rand(2, 9), "out.pt", load=True)
    for x in (torch.rand(5, 9), -torch.rand(4, 9)):
        assert_agrees(artifact, model, x)


def test_export_with_a_pipeline_file(kiln):
    model = Net()
    pipeline = kiln.write(load("${model}"), save("${folder}/a.pt"), vars={"model": "", "folder": ""})
    torchkiln.export(model, images(2), pipeline=pipeline, variables={"folder": "there"})
    assert_agrees(torch.jit.load("there/a.pt"), model, images(3))
    with pytest.raises(torchkiln.KilnError, match="no variable `model`"):
        torchkiln.export(model, images(2), pipeline=kiln.write(load("there/a.pt")))
