"""A better model is not replaced, and old ones do not pile up: on a disk and in a bucket alike."""

import re
import shutil
from pathlib import Path

import numpy
import pytest
import torch
from harness import capture, load, save, stage, tensor_input
from torch import nn

ROWS = [tensor_input("input", "batch", 300)]


class Disk:
    """What a test needs of a bucket."""

    def __truediv__(self, key):
        return key

    def put(self, key, file):
        Path(key).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, key)

    def read(self, key):
        return Path(key).read_bytes()

    def keys(self, prefix):
        return sorted(str(file.relative_to(prefix)) for file in Path(prefix).rglob("*") if file.is_file())


@pytest.fixture(params=["disk", "bucket"])
def place(request):
    capture(nn.Linear(300, 4).eval(), (), "scripted")
    Path("note").write_text("mine")
    return Disk() if request.param == "disk" else request.getfixturevalue("bucket")


def publish(kiln, path, model=None, gates=(), **options):
    torch.save((model or nn.Linear(300, 4)).state_dict(), "next.pth")
    translation = [stage("onnx", external_data=True)] if path.endswith("onnx") else []
    return kiln.attempt(load(checkpoint="next.pth"), *gates, *translation, save(path, **options), input=ROWS)


@pytest.fixture
def rivals():
    """Three models, from the best to the worst, each with its accuracy."""
    teacher, inputs = nn.Linear(300, 4), torch.randn(200, 300)
    labels = teacher(inputs).argmax(1)
    numpy.savez("data.npz", input=inputs, labels=labels)
    models = [nn.Linear(300, 4) for _ in range(3)]
    for model, noise in zip(models, (0.02, 0.1, 1.0), strict=True):
        model.load_state_dict({k: v + noise * model.state_dict()[k] for k, v in teacher.state_dict().items()})
    return [(model, (model(inputs).argmax(1) == labels).double().mean().item()) for model in models]


def champion(limit, **options):
    return [stage("evaluate", data="data.npz", max_regression=limit, **options)]


@pytest.mark.parametrize(("name", "versioned"), [("m.onnx", False), ("m.pt", True), ("m.safetensors", True)])
def test_a_worse_model_does_not_replace_a_better_one(kiln, place, rivals, name, versioned):
    (best, best_score), (good, good_score), (bad, bad_score) = rivals
    assert best_score > good_score > bad_score + 0.1

    def attempt(model, limit):
        return publish(kiln, place / f"repo/{name}", model, champion(limit), versioned=versioned)

    assert "predecessor_accuracy" not in attempt(best, 0).report["artifacts"][0]
    before = {key: place.read(f"repo/{key}") for key in place.keys("repo/")}
    refused = attempt(bad, 0.1)
    assert (refused.status, "`max_regression`" in refused.stderr) == (3, True), refused.stderr
    scores = refused.metrics("save")
    assert (scores["accuracy"], scores["predecessor_accuracy"]) == pytest.approx((bad_score, best_score))
    assert {key: place.read(f"repo/{key}") for key in place.keys("repo/")} == before

    scores = attempt(good, best_score - good_score).report["artifacts"][0]
    assert (scores["accuracy"], scores["predecessor_accuracy"]) == pytest.approx((good_score, best_score))


def test_a_predecessor_that_cannot_be_read_does_not_pass(kiln, place, rivals):
    for key, path, versioned in [("a/m.onnx", "a/m.onnx", False), ("b/3/m.pt", "b/m.onnx", True)]:
        place.put(key, "note")
        result = publish(kiln, place / path, gates=champion(0.5), versioned=versioned)
        assert (result.status, "cannot be compared with" in result.stderr) == (3, True), result.stderr
        assert (len(place.keys(key[:2])), place.read(key)) == (1, b"mine")


@pytest.mark.parametrize("versioned", [False, True])
def test_turning_versions_on_or_off_is_no_way_round(kiln, rivals, versioned):
    capture(nn.Linear(300, 4).eval(), (), "scripted")
    assert publish(kiln, "repo/m.pt", rivals[0][0], versioned=versioned).status == 0
    assert publish(kiln, "repo/m.pt", rivals[2][0], champion(0.1), versioned=not versioned).status == 3


def test_a_version_that_a_link_leads_to_stays(kiln):
    capture(nn.Linear(300, 4).eval(), (), "scripted")
    publish(kiln, "repo/m.pt", versioned=True)
    Path("repo/live").symlink_to("1")
    assert [publish(kiln, "repo/m.pt", versioned=True, keep_versions=1).status for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in Path("repo").iterdir()) == ["1", "3", "live"]


def test_a_lower_score_may_be_the_better(kiln, rivals):
    (best, _), _, (bad, _) = rivals
    capture(nn.Linear(300, 4).eval(), (), "scripted")
    numpy.savez("data.npz", input=(x := torch.randn(20, 300)), labels=best(x).detach())
    assert [publish(kiln, "m.pt", each, champion(0.01, metric="mse")).status for each in (bad, best, bad)] == [0, 0, 3]


def test_limits_that_could_stop_nothing(kiln, rivals):
    capture(nn.Linear(300, 4).eval(), (), "scripted")
    kiln.refuse(load(), *champion(1), save(), input=ROWS, status=2, saying="can stop no model")
    kiln.refuse(load(), *champion(0.1, metric="cosine"), save(), input=ROWS, status=2, saying="which is better")
    kiln.refuse(load(), *champion(0.1), input=ROWS, saying="no later stage publishes")
    ruin = stage("prune", pruning_fn="random_unstructured", amount=0.9)
    kiln.refuse(load(), ruin, *champion(0.1), save(), input=ROWS, status=3, saying="with no gate stated")


def test_only_kilns_own_versions_are_removed(kiln, place):
    def versions_after(**options):
        shutil.rmtree(".kiln", ignore_errors=True)
        result = publish(kiln, place / "repo/m/m.onnx", versioned=True, **options)
        assert result.status == 0, result.stderr
        return sorted({key.split("/")[0] for key in place.keys("repo/m/")})

    place.put("repo/m/1/m.onnx", "note")
    assert [versions_after() for _ in range(4)][-1] == ["1", "2", "3", "4", "5"]
    place.put("repo/m/2/notes.txt", "note")
    place.put("repo/m/3/m.onnx", "note")
    assert versions_after(keep_versions=2) == ["1", "2", "3", "5", "6"]
    Path("config").write_text("version_policy { specific { versions: [5] } }")
    place.put("repo/m/config.pbtxt", "config")
    assert versions_after(keep_versions=1) == ["1", "2", "3", "5", "7", "config.pbtxt"]


def test_old_data_files_are_bounded(kiln, place):
    place.put("out/m.onnx.0123456789abcdef.data", "note")
    named = []
    for options in ({}, {}, {}, {"keep_versions": 2}, {"keep_versions": 1}):
        assert publish(kiln, place / "out/m.onnx", **options).status == 0
        named.append(re.search(rb"m\.onnx\.\w{16}\.data", place.read("out/m.onnx"))[0].decode())
        kept = named[-options.get("keep_versions", 9) :]
        assert place.keys("out/") == sorted(["m.onnx", "m.onnx.0123456789abcdef.data", *kept])


def test_a_refused_export_removes_nothing(kiln, rivals):
    capture(nn.Linear(300, 4).eval(), (), "scripted")
    for model, _ in reversed(rivals):
        publish(kiln, "repo/m.pt", model, versioned=True)
    assert publish(kiln, "repo/m.pt", rivals[2][0], champion(0), versioned=True, keep_versions=1).status == 3
    assert sorted(path.name for path in Path("repo").iterdir()) == ["1", "2", "3"]
