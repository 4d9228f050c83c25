"""Drives the built program, and makes the files that it reads."""

import json
import os
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.utils import _pytree as pytree

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KILN_BUILD", ROOT / "build"))
KILN = BUILD / "bin" / "kiln"
TEST_PLUGINS = BUILD / "tests" / "plugins"
KINDS = ["scripted", "traced", "pt2"]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    if isinstance(value, float):
        return str(value)  # JSON spells infinity in another way.
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def stage(use, **options):
    return {"use": use, **options}


def load(model="model", checkpoint=None, **options):
    return stage("load-checkpoint", model=model, **({"checkpoint": checkpoint} if checkpoint else {}), **options)


def save(path="out.pt", **options):
    return stage("save", path=path, **options)


def save_pruned(path="out.pt", **options):
    """Pruning random weights ruins a model, which only a stated gate lets pass."""
    return save(path, max_error=100, **options)


def save_after(stages, path="out.pt"):
    return save_pruned(path) if any(each["use"] == "prune" for each in stages) else save(path)


def target(name, *stages, **options):
    return {"name": name, "stage": list(stages), **options}


def tensor_input(name, *shape, **options):
    return {"name": name, "shape": list(shape), **options}


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None

    def metrics(self, use):
        return next(entry["metrics"] for entry in self.report["stages"] if entry["use"] == use)


class Kiln:
    """Runs pipelines in one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {"OMP_NUM_THREADS": "1"}

    def call(self, *arguments, **options):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        options = {"cwd": self.folder, "env": {**self.environment, **options.pop("env", {})}, **options}
        done = subprocess.run([KILN, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
        return Result(
            done.returncode, done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else None
        )

    def write(self, *stages, **top):
        lines = [f"{key} = {toml(value)}\n" for key, value in {**top, "stage": list(stages)}.items()]
        (self.folder / "pipeline.toml").write_text("".join(lines))
        return "pipeline.toml"

    def attempt(self, *stages, flags=(), env=None, **top):
        result = self.call("run", self.write(*stages, **top), "--report", "report.json", *flags, env=env or {})
        assert not list(self.folder.rglob(".kiln-*")), "a temporary file was left"
        return result

    def run(self, *stages, **top):
        result = self.attempt(*stages, **top)
        assert result.status == 0, result.stderr
        return result

    def export(self, *stages, **top):
        """Runs the stages and a save, and returns what stock PyTorch loads from the artifact."""
        self.last = self.run(*stages, save_after(stages), **top)
        return torch.jit.load(self.folder / "out.pt")

    def export_each(self, first, branches, **top):
        """Like `export` for each branch of stages, but in one run, so that LibTorch starts once."""
        targets = [target(f"t{n}", *stages, save_after(stages, f"{n}.pt")) for n, stages in enumerate(branches)]
        self.last = self.run(first, target=targets, **top)
        return [torch.jit.load(self.folder / f"{n}.pt") for n in range(len(targets))]

    def refuse(self, *stages, status=1, saying=(), **top):
        """Runs stages that must fail, naming each of some things, and publish nothing."""
        result = self.attempt(*stages, **top)
        assert result.status == status, result.stderr
        for words in [saying] if isinstance(saying, str) else saying:
            assert words in result.stderr
        assert "frame #" not in result.stderr
        assert result.report["status"] == "failed"
        assert result.report["artifacts"] == []
        return result


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def shell(script):
    """Runs commands as a user would, with `kiln` and the training environment on the path."""
    environment = {**os.environ, "PATH": f"{KILN.parent}:{Path(sys.executable).parent}:/bin", "HF_HUB_OFFLINE": "1"}
    environment.pop("PYTHONPATH", None)
    return subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)


def taplo(kiln, *files, flags=()):
    """Checks pipelines against the schema, as an editor does."""
    Path("schema.json").write_text(kiln.call("schema", *flags).stdout)
    command = Path(sys.executable).with_name("taplo"), "check", "--no-auto-config", "--schema"
    return subprocess.run([*command, Path("schema.json").resolve().as_uri(), *files], capture_output=True, text=True)


def capture(model, inputs, kind, path="model", dynamic=(0,), **options):
    """Writes a model file. `dynamic` lists the dynamic dimensions of every input of a .pt2."""
    inputs = inputs if isinstance(inputs, tuple) else (inputs,)
    if kind == "scripted":
        torch.jit.script(model).save(str(path))
    elif kind == "traced":
        torch.jit.trace(model, inputs, check_trace=False, strict=False).save(str(path))
    else:
        if "dynamic_shapes" not in options:
            shapes = torch.export.ShapesCollection()
            for tensor in pytree.tree_leaves((inputs, options.get("kwargs"))):
                if isinstance(tensor, torch.Tensor):
                    shapes[tensor] = {axis: torch.export.Dim.DYNAMIC for axis in dynamic if axis < tensor.dim()}
            options["dynamic_shapes"] = shapes if dynamic else None
        with open(path, "wb") as file:
            torch.export.save(torch.export.export(model, inputs, **options), file)
    return path


def rezip(source, destination, rename=lambda name: name, change=lambda name, data: data, **options):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(destination, "w", **options) as new:
        for name in old.namelist():
            new.writestr(rename(name), change(name, old.read(name)))


def distance(actual, expected):
    """The relative L2 distance of the worst output. Structure, shapes, types and integers must be equal."""
    actual, expected = (pytree.tree_flatten_with_path(outputs)[0] for outputs in (actual, expected))
    assert [path for path, _ in actual] == [path for path, _ in expected]
    worst = 0.0
    for (_, got), (_, wanted) in zip(actual, expected, strict=True):
        if not isinstance(wanted, torch.Tensor):
            assert got == wanted
            continue
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.is_floating_point():
            assert got.isfinite().all() and wanted.isfinite().all()
            worst = max(worst, ((got.double() - wanted.double()).norm() / (wanted.double().norm() or 1)).item())
        else:
            assert torch.equal(got, wanted)
    return worst


@torch.no_grad()
def assert_agrees(artifact, model, *inputs, tolerance=1e-4):
    assert distance(artifact(*inputs), model(*inputs)) <= tolerance


def assert_same_weights(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype, name
        assert torch.equal(actual[name], tensor), name


class Net(nn.Module):
    """A small classifier whose every weight and statistic differs between instances."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.drop = nn.Dropout(0.5)
        self.head = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 5))
        for tensor in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(tensor, 0.5, 1.5)
        self.eval()

    def forward(self, x):
        return self.head(self.drop(self.norm(self.conv(x)).relu().mean((2, 3))))


IMAGE = [tensor_input("x", "batch", 3, 6, 6)]


def images(batch):
    return torch.randn(batch, 3, 6, 6)


class Function(nn.Module):
    """A function of its own layers and the inputs, as a model that can be traced or exported."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)
