"""Every way of storing weights gives the same weights, and every kind of damage is named."""

import argparse
import collections
import enum
import json
import os
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import IMAGE, Net, assert_agrees, assert_same_weights, capture, images, load, rezip, save, stage
from safetensors.torch import load_file, save_file
from torch import nn


def loaded(kiln, checkpoint, **options):
    kiln.run(load(checkpoint=checkpoint, **options), save("out.safetensors"))
    return load_file("out.safetensors")


class Colour(enum.Enum):
    RED = 1


class Config:
    def __init__(self):
        self.myself = self


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


def test_a_checkpoint_becomes_a_verified_artifact(kiln, net, kind):
    capture(Net(), images(2), kind)
    artifact = kiln.export(load(checkpoint="best.pth"), stage("set-mode"), stage("trace"), input=IMAGE)
    assert_agrees(artifact, net, images(7))
    assert_same_weights(artifact.state_dict(), net.state_dict())


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("as_zip", [True, False])
def test_torch_save_beside_any_objects(kiln, net, protocol, as_zip):
    others = {
        "args": argparse.Namespace(lr=0.1, path=Path("/data")),
        "version": torch.__version__,
        "objects": [
            Colour.RED,
            Config(),
            Hostile(),
            range(3),
            {1, 2},
            frozenset([3]),
            b"\xff\x00",
            2**80,
            1j,
            slice(1),
        ],
        "numpy": [np.float64(1.5), np.arange(6).reshape(2, 3).T, np.array(["text", None]), np.random.get_state()],
        "containers": [collections.defaultdict(list, a=[1]), collections.Counter("aab"), collections.deque([1])],
        "tensors": [
            torch.eye(3).to_sparse(),
            torch.empty(2, device="meta"),
            torch.empty(0),
            torch.ones(2, dtype=torch.uint16),
        ],
    }
    checkpoint = {"state_dict": net.state_dict(), **others}
    torch.save(checkpoint, "c.pth.tar", pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    assert_same_weights(loaded(kiln, "c.pth.tar"), net.state_dict())
    assert not Path("was-run").exists()


@pytest.mark.parametrize("as_zip", [True, False])
def test_whole_module(kiln, net, as_zip):
    net.register_buffer("cache", torch.ones(3), persistent=False)
    torch.save(net, "whole.pt", _use_new_zipfile_serialization=as_zip)
    assert_same_weights(loaded(kiln, "whole.pt"), net.state_dict())


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t.numpy().copy(order="F")], ids=["tensors", "arrays"])
def test_plain_pickle(kiln, net, protocol, convert):
    Path("plain.pkl").write_bytes(pickle.dumps({k: convert(v) for k, v in net.state_dict().items()}, protocol))
    assert_same_weights(loaded(kiln, "plain.pkl"), net.state_dict())


def test_torchscript_file_as_checkpoint(kiln, net):
    capture(net, images(2), "traced", "old.pt")
    assert_same_weights(loaded(kiln, "old.pt"), net.state_dict())


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(kiln, net, write):
    arrays = {name: tensor.numpy() for name, tensor in net.state_dict().items()}
    write("weights.npz", **{name: array.astype(array.dtype.newbyteorder(">")) for name, array in arrays.items()})
    assert_same_weights(loaded(kiln, "weights.npz"), net.state_dict())


def test_safetensors_with_unaligned_data(kiln, net):
    save_file(net.state_dict(), "aligned")
    whole = Path("aligned").read_bytes()
    size = int.from_bytes(whole[:8], "little")
    Path("weights").write_bytes((size + 1).to_bytes(8, "little") + b" " + whole[8:])
    assert_same_weights(loaded(kiln, "weights"), net.state_dict())


@pytest.mark.parametrize(("index", "write"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)])
def test_sharded_folder(kiln, net, index, write):
    Path("shards").mkdir()
    places = {name: f"part-{i % 2}" for i, name in enumerate(net.state_dict())}
    for part in set(places.values()):
        write({k: v for k, v in net.state_dict().items() if places[k] == part}, f"shards/{part}")
    Path(f"shards/{index}.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same_weights(loaded(kiln, "shards"), net.state_dict())

    Path("shards/part-1").unlink()
    kiln.refuse(load(checkpoint="shards"), status=75, saying="part-1")
    Path(f"shards/{index}.index.json").write_text(json.dumps({"weight_map": {"conv.bias": "../best.pth"}}))
    kiln.refuse(load(checkpoint="shards"), saying="outside its folder")
    Path(f"shards/{index}.index.json").write_text('{"weight_map": {},\n}')
    kiln.refuse(load(checkpoint="shards"), saying="line 2, column 1")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("root", ["", "a/b/"])
def test_rezipped(kiln, net, compression, root):
    rezip("best.pth", "again.zip", rename=lambda name: root + name.split("/", 1)[1], compression=compression)
    with zipfile.ZipFile("again.zip", "a") as archive:
        archive.writestr("__MACOSX/data.pkl", "junk")
    assert_same_weights(loaded(kiln, "again.zip"), net.state_dict())


def test_zip64_fields(kiln, net, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    rezip("best.pth", "large.pth")
    assert_same_weights(loaded(kiln, "large.pth"), net.state_dict())


def test_big_endian(kiln, net, monkeypatch):
    swapped = {name: torch.from_numpy(tensor.numpy().byteswap()) for name, tensor in net.state_dict().items()}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "byteorder", "big")
        torch.save(swapped, "big.pth")
    assert_same_weights(loaded(kiln, "big.pth"), net.state_dict())


def test_cuda_storages(kiln, net, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    torch.save(net.state_dict(), "cuda.pth")
    assert b"cuda:1" in Path("cuda.pth").read_bytes()
    assert_same_weights(loaded(kiln, "cuda.pth"), net.state_dict())


def test_file_without_checksums(kiln, net):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(net.state_dict(), "unchecked.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same_weights(loaded(kiln, "unchecked.pth"), net.state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn])
def test_other_precisions_are_cast_as_load_state_dict_does(kiln, net, dtype):
    stored = {k: v.to(dtype) if v.is_floating_point() else v for k, v in net.state_dict().items()}
    torch.save(stored, "other.pth")
    net.load_state_dict(stored)
    assert_same_weights(loaded(kiln, "other.pth"), net.state_dict())


def test_every_kind_of_tensor(kiln, net):
    flat = torch.randn(1000)
    stored = net.state_dict()
    stored["conv.weight"] = torch.randn(4, 3, 3, 3).contiguous(memory_format=torch.channels_last)
    stored["conv.bias"] = torch.randn(1).expand(4)
    stored["norm.weight"] = flat[7:15:2]
    stored["norm.bias"] = flat[100:104]._neg_view()
    stored["norm.running_mean"] = nn.Buffer(torch.randn(4))
    stored["head.0.weight"] = nn.Parameter(torch.randn(4, 16).t())
    stored["head.0.bias"] = torch.randn(16).relu().to_sparse()
    stored["head.2.weight"] = torch.quantize_per_channel(
        torch.randn(5, 16), torch.rand(5) / 9, torch.arange(5), 0, torch.qint8
    )
    stored["head.2.bias"] = torch.quantize_per_tensor(torch.randn(5), 0.1, 3, torch.quint8)
    torch.save(stored, "odd.pth")
    plain = {k: v.dequantize() if v.is_quantized else v.to_dense() for k, v in stored.items()}
    assert_same_weights(loaded(kiln, "odd.pth"), plain)


def test_a_four_bit_tensor_matters_only_if_it_is_a_weight(kiln, net):
    packed = torch.quantize_per_tensor(torch.rand(4), 0.1, 0, torch.quint4x2)
    torch.save({"model": net.state_dict(), "codes": packed}, "beside.pth")
    assert_same_weights(loaded(kiln, "beside.pth"), net.state_dict())
    torch.save(net.state_dict() | {"conv.bias": packed}, "among.pth")
    kiln.refuse(load(checkpoint="among.pth"), saying=["conv.bias", "fewer than 8 bits"])


@pytest.mark.parametrize("files", [["best.pth", "last.pth"], ["model.best.pth", "model.last.pth"]])
def test_catalyst_log_folder(kiln, net, files):
    Path("logs/checkpoints").mkdir(parents=True)
    last = Net()
    for name, model in zip(files, [net, last], strict=True):
        bare = name.startswith("model.")
        torch.save(model.state_dict() if bare else {"model_state_dict": model.state_dict()}, f"logs/checkpoints/{name}")
    assert_same_weights(loaded(kiln, None, logdir="logs"), net.state_dict())
    assert_same_weights(loaded(kiln, None, logdir="logs", checkpoint_name="last"), last.state_dict())
    kiln.refuse(load(logdir="logs", checkpoint_name="first"), status=2, saying=files)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"\x1f\x8b\x08\x00 compressed", "gzip"),
        (b"just some words of text", "no torch.save"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_named(kiln, net, content, cause):
    Path("model.pth").write_bytes(content)
    kiln.refuse(load(checkpoint="model.pth"), save(), input=IMAGE, saying=["model.pth", cause])


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.999])
@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_a_cut_off_file_means_try_later(kiln, net, form, share):
    if form == "safetensors":
        save_file(net.state_dict(), "cut")
    else:
        torch.save(net.state_dict(), "cut", _use_new_zipfile_serialization=form == "zip")
    os.truncate("cut", int(os.path.getsize("cut") * share))
    kiln.refuse(load(checkpoint="cut"), save(), input=IMAGE, status=75, saying="truncated")


@pytest.mark.parametrize("file", ["best.pth", "model"])
def test_a_flipped_weight_byte_is_noticed(kiln, net, file):
    weights = net.state_dict() if file == "best.pth" else torch.jit.load(file).state_dict()
    content = bytearray(Path(file).read_bytes())
    content[content.index(weights["conv.weight"].numpy().tobytes()) + 1] ^= 1
    Path(file).write_bytes(content)
    kiln.refuse(load(checkpoint="best.pth"), saying=[file, "data/", "checksum"])


def test_weights_without_data_are_refused(kiln, net):
    with torch.serialization.skip_data():
        torch.save(net.state_dict(), "hollow.pth")
    kiln.refuse(load(checkpoint="hollow.pth"), saying="skip_data")
    torch.save(net.to("meta").state_dict(), "meta.pth")
    kiln.refuse(load(checkpoint="meta.pth"), saying=["conv.weight", "meta tensor"])


def test_a_checkpoint_is_no_architecture(kiln, net):
    kiln.refuse(load("best.pth"), saying="has weights but no graph")


def test_a_large_safetensors_file_whose_header_is_not_padded(kiln):
    model = torch.nn.Linear(2100, 2100).eval()
    capture(torch.nn.Linear(2100, 2100).eval(), torch.randn(2, 2100), "scripted")
    save_file(model.state_dict(), "new.safetensors")
    padded = Path("new.safetensors").read_bytes()
    size = int.from_bytes(padded[:8], "little")
    Path("old.safetensors").write_bytes(
        (size + 1).to_bytes(8, "little") + padded[8 : 8 + size] + b" " + padded[8 + size :]
    )
    assert_same_weights(loaded(kiln, "old.safetensors"), model.state_dict())
