"""`kiln inspect`, against what PyTorch, NumPy and ONNX say of the same files."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy
import onnx
import pytest
import safetensors.torch
import torch
import torchkiln
from harness import IMAGE, Net, capture, images, load, save, stage
from torch import nn
from torch.nn.utils import prune


def inspect(kiln, *files):
    text, result = kiln.call("inspect", *files), kiln.call("inspect", *files, "--json")
    assert (text.status, result.status) == (0, 0), result.stderr
    return json.loads(result.stdout) | {"text": text.stdout}


def listed(found):
    return {each["name"]: (each["dtype"], each["shape"], each["bytes"], each["sparsity"]) for each in found["weights"]}


def described(tensors, prefix=""):
    return {
        prefix + name: (str(t.dtype)[6:], list(t.shape), t.nbytes, (t == 0).double().mean().item())
        for name, t in tensors.items()
    }


def test_models(kiln, kind):
    model = Net()
    model.conv.weight.data[0] = 0
    found = inspect(kiln, capture(model, images(2), kind))
    assert found["format"] == ("pt2" if kind == "pt2" else "torchscript")
    assert listed(found) == described(model.state_dict())
    assert {"name": "head.0", "type": "Linear"} in found["layers"]
    [method] = found["methods"]
    assert (method["name"], method["inputs"][0]["name"]) == ("forward", "x")
    assert kind == "scripted" or method["inputs"][0]["shape"][1:] == [3, 6, 6]
    assert "conv.weight" in found["text"] and "25.0% zeros" in found["text"]


@pytest.mark.parametrize("path", ["out.pt", "out.pt2", "out.onnx"])
def test_artifacts_say_what_they_take_and_give(kiln, path):
    torchkiln.export(Net(), images(2), path, stages=[stage("save", metadata={"team": "vision"})])
    found = inspect(kiln, path)
    ports = [[(port["type"], port["shape"]) for port in found["methods"][0][side]] for side in ("inputs", "outputs")]
    assert ports == [[("float32", ["batch", 3, 6, 6])], [("float32", ["batch", 5])]]
    assert found["entries"]["team"] == "vision"


def test_quantized_weights_are_listed(kiln, net):
    kiln.run(load(), stage("set-mode"), stage("quantize"), save(), input=IMAGE)
    assert [shape for dtype, shape, *_ in listed(inspect(kiln, "out.pt")).values() if dtype == "int8"] == [
        [16, 4],
        [5, 16],
    ]


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoints_other_entries(kiln, is_zip):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    model(images(2)).sum().backward()
    optimizer.step()
    rest = {
        "epoch": 7,
        "metrics": {"loss": torch.tensor(0.25), "top": [1, 2]},
        "args": argparse.Namespace(note="a\x1b[2J"),
    }
    stored = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), **rest}
    torch.save(stored, "best.pth", _use_new_zipfile_serialization=is_zip)
    found = inspect(kiln, "best.pth")
    assert listed(found) == described(model.state_dict(), "model.")
    assert "optimizer" in found["entries"].pop("optimizer")
    assert found["entries"] == {"epoch": 7, "metrics.loss": 0.25, "metrics.top": [1, 2], "args.note": "a\x1b[2J"}
    assert "\x1b" not in found["text"]


def test_data_files(kiln):
    tensors = {"a": torch.tensor([[0.0, 1.0]]).bfloat16(), "b": torch.arange(4)}
    Path("folder").mkdir()
    safetensors.torch.save_file(tensors, "folder/model.safetensors", {"format": "pt"})
    numpy.savez("batch.npz", b=tensors["b"].numpy())
    numpy.save("batch.npy", tensors["b"].numpy())
    assert listed(inspect(kiln, "folder")) == described(tensors)
    assert inspect(kiln, "folder/model.safetensors")["entries"] == {"format": "pt"}
    assert listed(inspect(kiln, "batch.npz")) == described({"b": tensors["b"]})
    assert listed(inspect(kiln, "batch.npy")) == described({"tensor": tensors["b"]})


def test_tied_weights_count_once(kiln):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    found = inspect(kiln, capture(model, (), "scripted"))
    assert (found["elements"], found["weights"][1]["tied_to"]) == (9, "0.weight")


@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
def test_an_onnx_file_of_another_exporter(kiln, storage):
    torch.onnx.export(Net(), (images(2),), "theirs.bin", dynamo=False, opset_version=17)
    model = onnx.load("theirs.bin")
    arrays = {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in model.graph.initializer}
    for each in model.graph.initializer if storage == "typed" else ():
        each.CopyFrom(
            onnx.helper.make_tensor(each.name, each.data_type, each.dims, arrays[each.name].flatten().tolist())
        )
    onnx.save(model, "theirs.bin", "protobuf", save_as_external_data=storage == "external", size_threshold=0)
    found = inspect(kiln, "theirs.bin")
    assert (found["format"], found["entries"]["opset"]) == ("onnx", 17)
    assert found["operators"] == Counter(node.op_type for node in model.graph.node)
    assert listed(found) == described(arrays)


def test_how_keys_bind(kiln, net):
    prune.l1_unstructured(net.conv, "weight", 0.5)
    stored = {f"module.{name}": tensor for name, tensor in net.state_dict().items()}
    torch.save({"state_dict": stored}, "best.pth")
    binding = inspect(kiln, "model", "best.pth")["binding"]
    assert (binding["fits"], binding["key"]) == (True, "state_dict")
    assert binding["bound"]["conv.weight"] == ["module.conv.weight_orig", "module.conv.weight_mask"]

    stored |= {"module.extra": stored.pop("module.head.0.bias"), "module.head.2.bias": torch.ones(9)}
    torch.save(stored, "best.pth")
    found = inspect(kiln, "model", "best.pth")
    assert [found["binding"][key] for key in ("fits", "missing", "unexpected")] == [
        False,
        ["head.0.bias"],
        ["module.extra"],
    ]
    assert "`head.2.bias` is [9] in the checkpoint" in found["text"]


@pytest.mark.parametrize(("content", "saying"), [(b"hello", "it is no torch.save"), (b"<html>", "HTML")])
def test_what_cannot_be_inspected(kiln, content, saying):
    Path("file").write_bytes(content)
    result = kiln.call("inspect", "file")
    assert (result.status, result.stdout, saying in result.stderr) == (2, "", True)
