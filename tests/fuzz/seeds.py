"""Small, valid inputs for each parser, as PyTorch, NumPy and safetensors write them."""

import argparse
import collections
import io
import json
import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import peft
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

ROOT = Path(__file__).parents[2]


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def checkpoints():
    matrix, loop = torch.zeros(2, 3), []
    loop.append(loop)
    return [
        nn.Linear(2, 3).state_dict(),
        nn.Sequential(nn.BatchNorm1d(2)),
        [matrix, matrix.t(), matrix[1], torch.zeros(1).expand(4), nn.Parameter(matrix), matrix._neg_view()],
        [matrix.to(dtype) for dtype in (torch.bool, torch.bfloat16, torch.complex64, torch.uint16)],
        [torch.ones(2).to_sparse(), torch.zeros(2, device="meta"), torch.zeros(2, dtype=torch.cfloat).conj()],
        [matrix.to_sparse(), matrix.to_sparse_csr()],
        torch.quantize_per_tensor(matrix, 0.1, 3, torch.quint8),
        torch.quantize_per_channel(matrix, torch.ones(2), torch.arange(2), 0, torch.qint8),
        {"array": np.ones((2, 3), order="F"), "scalar": np.float32(1), "flag": np.bool_(True), "bytes": b"\xff"},
        {"args": argparse.Namespace(a=1.5), "path": Path("a/b"), 3: {1}, "big": 2**70, "loop": loop},
        [collections.Counter("ab"), collections.deque([1]), torch.Size([2]), torch.float16, torch.device("cpu"), 1j],
    ]


def saved(**options):
    return [
        written(lambda file: torch.save(value, file, pickle_protocol=protocol, **options))  # noqa: B023
        for value in checkpoints()
        for protocol in (2, 5)
    ]


def pickles():
    return [zipfile.ZipFile(io.BytesIO(file)).read("archive/data.pkl") for file in saved()]


def legacy_streams():
    return saved(_use_new_zipfile_serialization=False)


def zips():
    def with_zip64(file):
        with zipfile.ZipFile(file, "w") as archive, archive.open("a.npy", "w", force_zip64=True) as entry:
            entry.write(arrays()[0])

    checked = saved()[:1]
    torch.serialization.set_crc32_options(False)  # So that a changed entry is still read.
    unchecked = saved()[:6:2]
    torch.serialization.set_crc32_options(True)
    numpy = [written(lambda file: save(file, a=np.ones(9), b=np.arange(3))) for save in (np.savez, np.savez_compressed)]  # noqa: B023
    return [*checked, *unchecked, *numpy, written(with_zip64)]


def safetensors_files():
    tensors = {"a": torch.ones(2, 3), "b.c": torch.ones(3, dtype=torch.bool), "d": torch.ones(0, dtype=torch.int64)}
    return [safetensors.torch.save(tensors), safetensors.torch.save(tensors, {"tied": "a"})]


def arrays():
    values = [
        np.ones((2, 3), "f4"),
        np.ones((2, 3), ">i2", "F"),
        np.array(True),
        np.ones(2, ">c8"),
        np.ones(1, "i1,f4"),
    ]
    return [written(lambda file: np.save(file, value)) for value in values]  # noqa: B023


class Program(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, x, n):
        return self.function(self.layers, x, n)


def in_autocast(layers, x, n):
    with torch.autocast("cpu"), torch.no_grad():
        return x @ x.t() * n


def programs():
    constant = torch.ones(3)
    functions = [
        Program(lambda m, x, n: {"y": m.b(m.a(x)) + constant}, a=nn.Linear(3, 3), b=nn.BatchNorm1d(3)),
        Program(lambda m, x, n: [torch.cat(x.split(2, 1), 1).view(-1, 1) * n, x.sort()[1], x.sum().item()]),
        Program(lambda m, x, n: x[: x.size(0) // 2].to(torch.half) if x.size(0) % 2 == 0 else x),
        Program(lambda m, x, n: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))),
        Program(lambda m, x, n: while_loop(lambda y: y.sum() < 9, lambda y: (y + 1,), (x,))),
        Program(lambda m, x, n: (map_rows(lambda row: row + 1, x), scan(lambda a, b: (a + b, a * b), x[0].clone(), x))),
        Program(in_autocast),
    ]
    shapes = [({0: Dim.DYNAMIC}, None), ({0: 2 * Dim("half", min=3, max=9)}, Dim.DYNAMIC)]
    parts = ["models/model", "data/weights/model_weights_config", "data/constants/model_constants_config"]
    seeds = []
    for index, model in enumerate(functions):
        program = torch.export.export(model, (torch.ones(6, 3), 5), dynamic_shapes=shapes[index == 1])
        archive = zipfile.ZipFile(io.BytesIO(written(lambda file: torch.export.save(program, file))))  # noqa: B023
        seeds.append(json.dumps([json.loads(archive.read(f"archive/{part}.json")) for part in parts]).encode())
    return seeds


def size_expressions():
    found = {size for program in programs() for size in re.findall(rb'"expr_str": "([^"]*)"', program)}
    return [*sorted(found), b"Add(Mul(Integer(2), Symbol('s0', integer=True)), Integer(-1))"]


def pipelines():
    files = [*ROOT.glob("pipelines/*.toml"), *ROOT.glob("examples/*/*.toml"), *ROOT.glob("tests/*/diagnostics/*.toml")]
    variables = b"""x = ["${c}", "${matrix.m.k}$$", "${matrix.f.stem}"]
        vars = { a = 1.5, b = "${a}", c = { d = ["${b}"] }, e = { glob = "**/*", pick = "newest" } }
        matrix = { m = [{ k = 1 }, { k = 2001-01-01 }], f = { glob = "*" } }\0a=2\0c={ d = 1 }"""
    return [variables, *(file.read_bytes() for file in files)]


def distributed_folders():
    states = [nn.BatchNorm1d(2).state_dict(), {"app": {"a": [torch.ones(2, 3), torch.ones(0)], "step": 3, "name": "x"}}]
    seeds = []
    torch.serialization.set_crc32_options(False)
    for state in states:
        with tempfile.TemporaryDirectory() as folder:
            dcp.save(state, checkpoint_id=folder, no_dist=True)
            seeds.append(b"<rank>".join(Path(folder, name).read_bytes() for name in (".metadata", "__0_0.distcp")))
    torch.serialization.set_crc32_options(True)
    return seeds


def adapter_configs():
    patterns = {"rank_pattern": {"q_proj": 2, r"^model\.layers\.\d+\..*": 3}, "alpha_pattern": {"(q|v)_proj": 1}}
    configs = [peft.LoraConfig(), peft.LoraConfig(**patterns, use_dora=True, modules_to_save=["classifier"])]
    return [json.dumps(config.to_dict()).encode() for config in configs]


def triton_configs():
    ports = 'input [ { name: "x" data_type: TYPE_FP32 dims: [ -1, 4 ] reshape { shape: 1 } } ] # A comment\n'
    return [f"{ports}max_batch_size: 8 instance_group [ {{ count: 2 }} ] version_policy {{ all {{ }} }}".encode()]


def onnx_files():
    file = io.BytesIO()
    torch.onnx.export(nn.Linear(2, 3), (torch.ones(1, 2),), file, dynamo=False)
    return [file.getvalue()]


SEEDS = {
    "pickle": pickles,
    "legacy": legacy_streams,
    "zip": zips,
    "safetensors": safetensors_files,
    "npy": arrays,
    "pt2": programs,
    "sizes": size_expressions,
    "pipeline": pipelines,
    "distributed": distributed_folders,
    "adapter": adapter_configs,
    "triton": triton_configs,
    "onnx": onnx_files,
}
