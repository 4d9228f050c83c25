"""Files that would take all memory or time are refused, under a cap on both."""

import io
import json
import pickle
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import IMAGE, Net, assert_same_weights, capture, images, load, rezip, save, stage, tensor_input
from safetensors.torch import load_file

GIB = 2**30
DEEP = "[" * 100_000 + "]" * 100_000


def capped(kiln, pipeline):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * GIB, 3 * GIB))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return kiln.call("run", pipeline, preexec_fn=cap)


def assert_refused(result, status, saying):
    assert (result.status, saying in result.stderr) == (status, True), result.stderr[:1000]


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def zip_claiming(place, claim):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", b"\x80\x02N.")
    content = bytearray(file.getvalue())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + place, claim)
    return content


def zip_of_many_entries():
    end = struct.pack("<4s28xQ8xQ", b"PK\6\6", 10**7, 0) + struct.pack("<4s4xQ4x", b"PK\6\7", 4) + b"PK\5\6" + bytes(18)
    return b"PK\3\4" + end


def with_safetensors_header(text):
    return struct.pack("<Q", len(text)) + text.encode()


CHECKPOINTS = {
    "instructions": (lambda: b"\x80\x02N" + b"20" * 2**23 + b".", "more than 16777216 instructions"),
    "doubling": (lambda: b"\x80\x02N" + b"2\x86" * 100 + b".", "refer to each other"),
    "copies": (lambda: pickle.dumps([bytes(2**20)] * 5000), "values take more than"),
    "unpacked size": (lambda: zip_claiming(24, 4 * GIB - 2), "unpacks to more than"),
    "entries": (zip_of_many_entries, "more than 1000000 entries"),
    "header depth": (lambda: with_safetensors_header('{"a":' + DEEP + "}"), "nested more than 200 deep"),
    "index depth": (lambda: f'{{"weight_map":{DEEP}}}'.encode(), "nested more than 200 deep"),
    "dimensions": (
        lambda: with_safetensors_header(json.dumps({"a": {"dtype": "U8", "shape": [0] * 99, "data_offsets": [0, 0]}})),
        "more than 64 dimensions",
    ),
    "overflowing size": (
        lambda: with_safetensors_header(
            json.dumps({"a": {"dtype": "U8", "shape": [2**40] * 2, "data_offsets": [0, 0]}})
        ),
        "impossible size",
    ),
    "prefixes": (
        lambda: saved(dict.fromkeys((f"p{i}.conv.bias" for i in range(20_000)), torch.ones(4))),
        "more than 1000 parts",
    ),
    "long key": (lambda: saved({"a." * 10**6 + "bias": torch.ones(4)}), "no dictionary of tensors"),
    "depth": (lambda: b"\x80\x02" + b"]" * 10**6 + b"a" * (10**6 - 1) + b".", "no dictionary of tensors"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(kiln, net, name):
    content, saying = CHECKPOINTS[name]
    Path("huge").write_bytes(content())
    assert_refused(capped(kiln, kiln.write(load(checkpoint="huge"))), 1, saying)


@pytest.mark.parametrize(
    "huge",
    [torch.ones(1).expand(10**6, 10**6), torch.sparse_coo_tensor([[0], [0]], [1.0], (10**6, 10**6))],
    ids=["expanded", "sparse"],
)
def test_a_tensor_that_unfolds_is_refused_only_if_it_is_needed(kiln, net, huge):
    torch.save({"model": net.state_dict(), "moment": huge}, "beside.pth")
    assert capped(kiln, kiln.write(load(checkpoint="beside.pth"), save("out.safetensors"))).status == 0
    assert_same_weights(load_file("out.safetensors"), net.state_dict())
    torch.save(net.state_dict() | {"conv.bias": huge}, "among.pth")
    assert_refused(capped(kiln, kiln.write(load(checkpoint="among.pth"))), 1, "`conv.bias` is a tensor that unfolds to")


def test_a_program_nested_too_deeply(kiln):
    capture(Net(), images(2), "pt2")
    rezip("model", "deep", change=lambda name, data: DEEP if name.endswith("models/model.json") else data)
    assert_refused(capped(kiln, kiln.write(load("deep"))), 1, "nested more than 200 deep")


def chain(count, link):
    return "[vars]\nv0 = 'x'\n" + "".join(f"v{i + 1} = {link.replace('@', f'${{v{i}}}')}\n" for i in range(count))


PIPELINES = {
    "size": (lambda: "#" * 2**25, "larger than 16.0 MiB"),
    "lists": (lambda: "a = " + DEEP, "nested"),
    "dotted key": (lambda: "a." * 10**6 + "a = 1", "nested more than 64 deep"),
    "variables": (lambda: "[vars]\n" + "".join(f"v{i} = '${{v{i + 1}}}'\n" for i in range(10**5)), "more than 64 deep"),
    "wrapped variables": (lambda: chain(10**4, "[['@']]"), "more than 64 deep"),
    "doubled text": (lambda: chain(40, "'@@'"), "grows past 1.0 MiB"),
    "doubled list": (lambda: chain(40, "['@', '@']"), "expand to more than 64.0 MiB"),
    "jobs": (lambda: "[matrix]\n" + "".join(f"a{i} = [1, 2]\n" for i in range(99)), "more than 10000 jobs"),
    "sweep": (lambda: f"name = '{'x' * 10**6}'\nmatrix.a = {list(range(9999))}", "take more than 1.00 GiB"),
    "mistakes": (lambda: "".join(f"key{i} = 1\n" for i in range(10**5)), "has 1000 mistakes"),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(kiln, name):
    text, saying = PIPELINES[name]
    Path("huge.toml").write_text(text())
    assert_refused(capped(kiln, "huge.toml"), 2, saying)


@pytest.mark.parametrize(
    ("top", "status"),
    [
        ({"input": [tensor_input("x", 2, 3, 2**40, 2**40)]}, 2),
        ({"input": IMAGE, "axes": {"batch": 2**63 - 1}}, 1),
        ({"input": [tensor_input("x", "batch", 3, 6, 6, file="x.npy")], "axes": {"batch": 10**9}}, 1),
    ],
)
def test_generated_inputs(kiln, net, top, status):
    np.save("x.npy", images(2))
    assert_refused(capped(kiln, kiln.write(load(), stage("trace"), **top)), status, "at most 268435456")
