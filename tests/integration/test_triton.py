"""A model's folder for Triton. Its config is read with the schema of `tritonclient`."""

import importlib.util
import runpy
from functools import cache
from pathlib import Path

import pytest
import torch
import torchkiln
from google.protobuf import text_format
from harness import load, save, stage
from torch import nn


@cache
def schema():
    """By its file, since the package around it needs gRPC."""
    folder = Path(importlib.util.find_spec("tritonclient").submodule_search_locations[0])
    return runpy.run_path(str(folder / "grpc/model_config_pb2.py"))


def parsed(text):
    return text_format.Parse(text, schema()["ModelConfig"]())


def ports(entries):
    return [(each.name, schema()["DataType"].Name(each.data_type), list(each.dims)) for each in entries]


CONFIG, LABELS = Path("repo/m/config.pbtxt"), Path("repo/m/labels.txt")


class Classifier(nn.Module):
    def __init__(self, classes=3, after=lambda scores: scores):
        super().__init__()
        self.layer, self.after = nn.Linear(4, classes), after

    def forward(self, tokens, mask):
        return self.after((self.layer(tokens) * mask.unsqueeze(2)).sum(1))


def publish(kiln, model=None, name="model.onnx", axes=("batch", "length"), folder="repo/m", **loading):
    batch = {"tokens": torch.randn(2, 5, 4), "mask": torch.ones(2, 5, dtype=torch.int64)}
    dynamic = {key: {axis: label for axis, label in enumerate(axes) if label} for key in batch}
    torchkiln.capture((model or Classifier()).eval(), batch, "model.pt2", dynamic=dynamic)
    translation = stage("onnx") if name.endswith("onnx") else stage("trace")
    return kiln.attempt(
        load("model.pt2", **loading), translation, save(f"{folder}/{name}", versioned=True, triton=True)
    )


@pytest.mark.parametrize(
    ("name", "platform", "output"),
    [("model.onnx", "onnxruntime_onnx", "output"), ('a "b".pt', "pytorch_libtorch", "output__0")],
)
def test_the_config_follows_the_file(kiln, name, platform, output):
    result = publish(kiln, name=name, labels=["cat", 'dog"\n}', "émeu"])
    assert result.status == 0, result.stderr
    config = parsed(CONFIG.read_text())
    assert (config.name, config.platform, config.default_model_filename or "model.onnx") == ("m", platform, name)
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (8, True)
    assert ports(config.input) == [("tokens", "TYPE_FP32", [-1, 4]), ("mask", "TYPE_INT64", [-1])]
    assert (ports(config.output), config.output[0].label_filename) == ([(output, "TYPE_FP32", [3])], "labels.txt")
    assert LABELS.read_text() == 'cat\ndog" }\némeu\n'
    assert sorted(path.name for path in CONFIG.parent.iterdir()) == ["1", "config.pbtxt", "labels.txt"]

    assert publish(kiln, Classifier(2), name, labels=["no", "yes"]).status == 0
    assert (list(parsed(CONFIG.read_text()).output[0].dims), LABELS.read_text()) == ([2], "no\nyes\n")
    CONFIG.unlink()
    assert (kiln.call("run", "pipeline.toml").status, CONFIG.exists(), Path("repo/m/3").exists()) == (0, True, False)


@pytest.mark.parametrize(
    ("after", "axes", "dims"),
    [
        (lambda y: y, (None, "length"), [2, 3]),
        (lambda y: y - y.mean(0), ("batch", "length"), [-1, 3]),
        (lambda y: y.cumsum(0), ("batch", "length"), [-1, 3]),
        (lambda y: y.sum(0), ("batch", "length"), [3]),
        (lambda y: y.sum(), ("batch", "length"), [1]),
    ],
)
def test_requests_are_not_joined_unless_each_row_is_its_own(kiln, after, axes, dims):
    assert publish(kiln, Classifier(after=after), axes=axes).status == 0
    config = parsed(CONFIG.read_text())
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    assert (len(config.input[0].dims), list(config.output[0].dims), config.output[0].HasField("reshape")) == (
        3,
        dims,
        False,
    )


def test_one_value_for_each_row_is_reshaped(kiln):
    assert publish(kiln, Classifier(after=lambda y: (y, y.argmax(1))), "model.pt").status == 0
    second = parsed(CONFIG.read_text()).output[1]
    assert ports([second]) == [("output__1", "TYPE_INT64", [1])]
    assert (second.HasField("reshape"), list(second.reshape.shape)) == (True, [])


EDITED = """# Tuned by hand.
backend: "onnxruntime"
max_batch_size: 64
input [ { name: "tokens", data_type: TYPE_FP32, dims: [ 16, 4 ] }, { name: 'mask' data_type: TYPE_INT64 dims: 16 } ]
output [ { name: "output" data_type: TYPE_FP32 dims: [ 3 ] label_filename: "names.txt" } ]
instance_group [ { count: 2 kind: KIND_CPU } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
optimization { execution_accelerators { cpu_execution_accelerator [ { name: "openvino" } ] } }
parameters { key: "a" value: { string_value: "} [ #" } }
""".replace("\n", "\r\n")


def test_an_edited_config_is_checked_and_never_overwritten(kiln):
    assert parsed(EDITED).max_batch_size == 64
    assert publish(kiln, labels=["a", "b", "c"]).status == 0
    Path("repo/m/names.txt").write_text("a\r\nb\r\nc\r\n  \r\n")
    CONFIG.write_bytes(EDITED.encode())
    assert publish(kiln).status == 0
    assert (CONFIG.read_bytes(), Path("repo/m/2").exists()) == (EDITED.encode(), True)

    for old, new, saying in [
        ("TYPE_INT64", "TYPE_INT32", "the input `mask` is TYPE_INT32"),
        ("[ 16, 4 ]", "[ 16, -1 ]", "the input `tokens` has the shape [16, -1], and the model needs `dims: [-1, 4]`"),
        ("[ 4, 8 ]", "[ 128 ]", "`preferred_batch_size`"),
        ("dims: [ 3 ]", "dims: [ 4 ] reshape { shape: 3 }", "another number of elements"),
        ("'mask'", "'other'", "it lacks the input `mask`"),
        ('"output"', '"logits"', "the output `logits` is none of the model's"),
        ('"onnxruntime"', '"pytorch"', "`backend` is `pytorch`"),
        ("names.txt", "gone.txt", "`gone.txt`, which is not there"),
    ]:
        CONFIG.write_text(EDITED.replace(old, new))
        result = kiln.call("run", "pipeline.toml")
        assert (result.status, saying in result.stderr) == (3, True), result.stderr
    CONFIG.write_text(EDITED.replace("dims: 16 }", "dims: 16"))
    assert "config.pbtxt: line 4" in kiln.call("run", "pipeline.toml").stderr

    CONFIG.write_text(EDITED)
    for model, labels, saying in [
        (Classifier(4), list("abcd"), "has the shape [3]"),
        (Classifier(after=lambda y: y.cumsum(0)), list("abc"), "cannot be joined"),
        (Classifier(), list("cab"), "in another order"),
    ]:
        result = publish(kiln, model, labels=labels)
        assert (result.status, saying in result.stderr, Path("repo/m/3").exists()) == (3, True, False), result.stderr


def test_an_older_version_that_is_served_keeps_its_labels(kiln):
    assert publish(kiln, labels=list("abc")).status == 0
    CONFIG.write_text(CONFIG.read_text() + "version_policy { specific { versions: [1] } }")
    assert [publish(kiln, labels=list(order)).status for order in ("abc", "cba")] == [0, 3]
    assert LABELS.read_text().split() == list("abc")


def test_torchscript_goes_by_positions(kiln):
    CONFIG.parent.mkdir(parents=True)
    config = """platform: "pytorch_libtorch" max_batch_size: 4
    input [ { name: "B__1" data_type: TYPE_INT64 dims: -1 }, { name: "A__0" data_type: TYPE_FP32 dims: [ -1, 4 ] } ]
    output [ { name: "anything" data_type: TYPE_FP32 dims: 3 } ]"""
    for text, status in ((config, 0), (config.replace("__", ""), 3)):
        CONFIG.write_text(text)
        assert publish(kiln, name="model.pt").status == status


def test_in_a_bucket(kiln, bucket):
    assert publish(kiln, folder=bucket / "repo/m", labels=["a", "b", "c"]).status == 0
    assert bucket.keys("repo/m/") == ["1/model.onnx", "config.pbtxt", "labels.txt"]
    Path("edited").write_bytes(bucket.read("repo/m/config.pbtxt") + b"# mine\n")
    bucket.put("repo/m/config.pbtxt", "edited")
    statuses = [publish(kiln, Classifier(classes), folder=bucket / "repo/m").status for classes in (3, 4)]
    assert (statuses, bucket.read("repo/m/config.pbtxt")) == ([0, 3], Path("edited").read_bytes())


def test_what_triton_cannot_serve(kiln):
    result = publish(kiln, Classifier(after=lambda y: {"scores": y}), "model.pt")
    assert (result.status, "a tensor or a flat tuple" in result.stderr, Path("repo/m").exists()) == (1, True, False)
    kiln.refuse(load("model.pt2"), save("m.pt", triton=True), status=2, saying="add `versioned = true`")
    kiln.refuse(load("model.pt2"), save("r/m.pt2", triton=True, versioned=True), status=2, saying="the format `pt2`")
