"""The newest checkpoint in, a new version out."""

import os
import shutil
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchkiln
from harness import ROOT, Function, Net, assert_same_weights, capture, images, load, save, stage, tensor_input
from onnx_harness import Served, error_of
from torch import nn


@pytest.mark.parametrize(("pick", "step"), [("last", 1000), ("newest", 90)])
def test_pick(kiln, net, pick, step):
    weights = {number: Net().state_dict() for number in (900, 1000, 90)}
    Path("run [1]").mkdir()
    for order, number in enumerate(weights):
        torch.save(weights[number], f"run [1]/checkpoint-{number}")
        os.utime(f"run [1]/checkpoint-{number}", (0, time.time() - 100 + order))
    stages = load(checkpoint="${newest}"), save("out.safetensors")
    variables = {"run": "run [1]", "newest": {"glob": "${run}/checkpoint-*", "pick": pick}}
    kiln.run(*stages, vars=variables)
    assert_same_weights(safetensors.torch.load_file("out.safetensors"), weights[step])
    assert kiln.run(*stages, vars=variables, flags=["--set=newest=best.pth"]).report["sources"][1]["path"] == "best.pth"


@pytest.mark.parametrize(
    ("variable", "saying"),
    [
        ({"glob": "none-*", "pick": "last"}, 'no file matches "none-*"'),
        ({"glob": "*", "pick": "best"}, "takes a `pick`"),
    ],
)
def test_a_pick_that_cannot_be_made(kiln, net, variable, saying):
    kiln.refuse(load(checkpoint="${newest}"), vars={"newest": variable}, status=2, saying=[saying, "pipeline.toml:1:"])


def test_the_nightly_example(kiln):
    def nightly(*flags):
        pipeline = ROOT / "examples/scheduling/nightly.toml"
        result = kiln.call("run", pipeline, "--set=root=.", "--state-dir=state", "--report=report.json", *flags)
        assert result.status == 0, result.stderr
        return result.report["status"], result.report["artifacts"][0]["path"]

    torchkiln.capture(Net(), images(2), "model.pt2")
    Path("run").mkdir()
    Path("repository/classifier/9").mkdir(parents=True)
    Path("repository/classifier/config.pbtxt").touch()
    for version, step in ((10, 900), (11, 1000)):
        trained, path = Net(), f"repository/classifier/{version}/model.onnx"
        torch.save(trained.state_dict(), f"run/checkpoint-{step}.pth")
        assert [nightly(), nightly(), nightly("--force")] == [("ok", path), ("up-to-date", path), ("ok", path)]
        assert error_of(Served(path)(x := images(3)), trained(x)) < 1e-5
    shutil.rmtree("state")
    assert nightly() == ("ok", path)
    assert sorted(os.listdir("repository/classifier")) == ["10", "11", "9", "config.pbtxt"]
    assert os.stat("repository/classifier/11").st_mode == os.stat("repository/classifier/9").st_mode


def test_going_back_to_earlier_options_makes_a_new_version(kiln, net):
    torch.save(Net().state_dict(), "other.pth")
    stages = load(checkpoint="${from}"), save("repo/m.ckpt", versioned=True)
    for version, source in enumerate(["best.pth", "other.pth", "best.pth"], 1):
        result = kiln.run(*stages, vars={"from": ""}, flags=[f"--set=from={source}"])
        assert result.report["artifacts"][0]["path"] == f"repo/{version}/m.ckpt"


def publish(kiln, path, width=4, classes=2, name="x", rows="batch", after=lambda y: y, **options):
    model = Function(lambda m, x: after(m.layer(x)), layer=nn.Linear(width, classes))
    dynamic = {"inputs_0": {0: rows}} if rows else {}
    torchkiln.capture(model, torch.ones(2, width), "model.pt2", dynamic=dynamic)
    translation = [stage("onnx", input_names=[name])] if path.endswith("onnx") else []
    return kiln.attempt(load("model.pt2"), stage("trace"), *translation, save(path, compatible=True, **options))


@pytest.mark.parametrize("path", ["m.onnx", "m.pt", "m.pt2"])
def test_compatible(kiln, path):
    assert publish(kiln, path, versioned=True).status == 0
    for change, saying in [
        ({"width": 5}, "was float32[batch, 4], and would be float32[batch, 5]"),
        ({"rows": None}, "would be float32[2, 4]"),
        ({"classes": 3}, "was float32[batch, 2], and would be float32[batch, 3]"),
        ({"after": lambda y: y.double()}, "would be float64[batch, 2]"),
        ({"after": lambda y: {"scores": y}}, "the outputs were"),
        *([({"name": "pixels"}, "the inputs were `x`, and would be `pixels`")] if path == "m.onnx" else []),
    ]:
        result = publish(kiln, path, versioned=True, **change)
        assert (result.status, saying in result.stderr, Path("2").exists()) == (3, True, False), result.stderr
    assert publish(kiln, path, versioned=True, rows="n").report["artifacts"][0]["path"] == f"2/{path}"


def test_compatible_weights(kiln):
    assert [publish(kiln, "m.safetensors", classes=classes).status for classes in (2, 2, 3)] == [0, 0, 3]


@pytest.mark.parametrize(("shape", "saying"), [((4, 2), ""), ((4, 3), "would be float32[2, 2]"), ((5, 2), "it fails")])
def test_a_predecessor_that_does_not_record_its_ports_is_run(kiln, shape, saying):
    capture(nn.Linear(*shape).eval(), (), "scripted", "out.pt")
    capture(nn.Linear(4, 2).eval(), (), "scripted")
    result = kiln.attempt(load(), save(compatible=True), input=[tensor_input("input", "batch", 4)])
    assert (result.status, saying in result.stderr) == (3 if saying else 0, True), result.stderr


def test_a_damaged_predecessor_is_replaced(kiln):
    Path("m.onnx").write_text("damaged")
    assert "no caller can be using" in publish(kiln, "m.onnx").report["warnings"][0]
