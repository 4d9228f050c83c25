"""What save writes, and what its verification catches."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import (
    IMAGE,
    TEST_PLUGINS,
    Function,
    Net,
    assert_agrees,
    assert_same_weights,
    capture,
    images,
    load,
    save,
    stage,
    tensor_input,
)
from safetensors import safe_open
from safetensors.torch import load_model
from torch import nn

MISCHIEF = {"plugins": [TEST_PLUGINS / "mischief.so"], "input": IMAGE}
TRAINED = load(checkpoint="best.pth"), stage("set-mode")


def test_without_trace_the_model_is_saved_as_it_stands(kiln, net):
    artifact = kiln.export(*TRAINED, input=IMAGE)
    assert_agrees(artifact, net, images(3))
    assert_agrees(artifact.head, net.head, torch.randn(3, 4))


def test_a_checkpoint_resumes_training(kiln, net):
    def trainer(model):
        optimizer = torch.optim.AdamW(model.parameters())
        return optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 5])

    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    optimizer, scheduler = trainer(net)
    step(net, optimizer, images(2))
    scheduler.step()
    source = {
        "net": net.state_dict(),
        "optimizer_state_dict": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "epoch": 3,
        "loss": np.float32(0.5),
        "misc": [b"\xff\x80a", {1}, torch.float16, torch.Size([2]), -(2**40), None],
        "args": argparse.Namespace(model=nn.ReLU),
    }
    torch.save(source, "full.pth")
    keep = ["optimizer_*", "scheduler", "epoch", "loss", "misc"]
    result = kiln.run(load(checkpoint="full.pth"), save("out.ckpt", keep=keep, extra={"tags": {"by": ["kiln", 1.5]}}))
    assert result.report["artifacts"][0]["verified"] == "weights"

    saved = torch.load("out.ckpt", weights_only=True)
    assert (saved["epoch"], saved["loss"], saved["misc"], saved["tags"]) == (
        3,
        0.5,
        source["misc"],
        {"by": ["kiln", 1.5]},
    )
    assert "net" not in saved
    resumed = Net()
    resumed.load_state_dict(saved["model_state_dict"])
    new_optimizer, new_scheduler = trainer(resumed)
    new_optimizer.load_state_dict(saved["optimizer_state_dict"])
    new_scheduler.load_state_dict(saved["scheduler"])
    assert list(new_scheduler.milestones.elements()) == [1, 5]
    x = images(2)
    step(net, optimizer, x)
    step(resumed, new_optimizer, x)
    assert_same_weights(resumed.state_dict(), net.state_dict())

    kiln.refuse(load(checkpoint="full.pth"), save("out.ckpt", keep="args"), saying=["`args.model`", "weights_only"])
    kiln.refuse(load(checkpoint="full.pth"), save("out.ckpt", keep="epochs"), saying="did you mean `epoch`")


def test_weight_formats_keep_ties_and_metadata(kiln):
    def make():
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        model[1].weight = model[0].weight
        return model.eval()

    source, other = make(), make()
    capture(source, torch.randn(2, 3), "traced")
    kiln.run(
        load(), save("out.safetensors", metadata={"run": "é", "step": 7}), save("bare", format="checkpoint", key="")
    )
    load_model(other, "out.safetensors")
    assert_same_weights(other.state_dict(), source.state_dict())
    assert safe_open("out.safetensors", "pt").metadata().items() >= {"run": "é", "step": "7"}.items()
    bare = torch.load("bare", weights_only=True)
    assert_same_weights(bare, source.state_dict())
    assert bare["0.weight"].data_ptr() == bare["1.weight"].data_ptr()


@pytest.mark.parametrize("traces", [True, False])
def test_freeze_and_metadata(kiln, net, kind, traces):
    capture(Net(), images(2), kind)
    kiln.run(*TRAINED, stage("trace", enabled=traces), save(freeze=True, metadata={"labels.txt": "a\nb"}), input=IMAGE)
    files = {"labels.txt": ""}
    artifact = torch.jit.load("out.pt", _extra_files=files)
    assert files == {"labels.txt": b"a\nb"}
    assert artifact.state_dict() == {}
    assert_agrees(artifact, net, images(5))


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))
        self.register_buffer("derived", self.weight.detach().t().clone())

    @torch.jit.export
    def _pack(self):
        self.derived.set_(torch.zeros(1))

    @torch.jit.export
    def _unpack(self):
        self.derived.set_(self.weight.detach().t().clone())

    def forward(self, x):
        return x @ self.derived


@pytest.mark.parametrize("traces", [True, False])
def test_pack(kiln, traces):
    model = nn.Sequential(Packing()).eval()
    capture(model, (), "scripted")
    kiln.run(
        load(), stage("trace", enabled=traces), save(pack=True), save("whole.pt"), input=[tensor_input("x", "batch", 4)]
    )
    artifact = torch.jit.load("out.pt")
    assert artifact.state_dict()["0.derived"].shape == (1,)
    artifact.apply(lambda layer: layer._unpack() if layer._c._has_method("_unpack") else None)
    assert_agrees(artifact, model, torch.randn(3, 4))
    assert_agrees(torch.jit.load("whole.pt"), model, torch.randn(3, 4))


@pytest.mark.parametrize("path", ["out.pt", "out.safetensors"])
@pytest.mark.parametrize(
    "after", [[], [stage("trace")], [stage("scale-roughly", weight="conv.bias")], [stage("set-mode")]]
)
def test_a_stage_that_breaks_its_word_is_named(kiln, net, after, path):
    stages = *TRAINED, stage("scale-secretly", weight="head.2.weight", by=1.01), *after, save(path)
    kiln.refuse(*stages, status=3, saying="stage `scale-secretly` declares that it preserves", **MISCHIEF)


def test_wrong_bytes_are_not_published(kiln, net):
    stages = *TRAINED, stage("scale-roughly", weight="head.2.weight", by=1.01)
    Path("out.stale").write_text("old")
    kiln.refuse(*stages, save("out.stale"), status=3, saying="the written file differs", **MISCHIEF)
    assert Path("out.stale").read_text() == "old"
    [tolerated] = kiln.run(*stages, save("out.stale", tolerance=0.1), **MISCHIEF).report["artifacts"]
    assert 1e-4 < tolerated["error"] < 0.1
    assert kiln.run(*stages, save("out.stale", verify=False), **MISCHIEF).report["artifacts"][0]["verified"] == "no"


def test_drift_is_measured_across_a_later_redefinition(kiln):
    capture(nn.Sequential(nn.Linear(4, 4, bias=False)).eval(), torch.randn(2, 4), "traced")
    stages = (
        load(),
        stage("scale-roughly", weight="0.weight", by=1.25),
        stage("scale-on-purpose", weight="0.weight", by=3),
    )
    result = kiln.run(*stages, save(max_error=0.3), plugins=MISCHIEF["plugins"])
    assert result.report["artifacts"][0]["drift"] == pytest.approx(0.25, abs=1e-6)
    kiln.refuse(*stages, save(max_error=0.2), plugins=MISCHIEF["plugins"], status=3, saying="max_error")


def test_constant_outputs_get_a_warning(kiln):
    capture(Function(lambda m, x: m.fc(x * 0), fc=nn.Linear(3, 3)), torch.randn(2, 3), "traced")
    assert "do not depend on the inputs" in kiln.run(load(), save(), input=[tensor_input("x", "batch", 3)]).stderr


def test_a_model_with_no_inputs_to_run_on(kiln, net):
    kiln.refuse(load(), save(), saying=["[[input]]", "`x`"])


@pytest.mark.parametrize("name", ["out.pt", "out.pt2", "out.ckpt", "out.safetensors"])
def test_same_sources_same_bytes(kiln, net, name):
    capture(Net(), images(2), "pt2")
    for folder in ("one", "two"):
        kiln.run(*TRAINED, stage("trace"), save(f"{folder}/{name}"))
    assert Path("one", name).read_bytes() == Path("two", name).read_bytes()
