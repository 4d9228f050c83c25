"""An installed kiln, as the author of a plugin or of a program meets it: from outside the tree."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy
import pytest
import torch
import torchkiln
from harness import ROOT, Function, assert_agrees, capture, load, save, save_pruned, stage, target
from onnx_harness import Served, error_of
from outside import build, run, with_compiler
from torch import nn

# They share one installation, and so one process.
pytestmark = pytest.mark.xdist_group("outside")


def assert_exports_alone(prefix):
    pipelines = prefix / "share/kiln/pipelines"
    for name in ("quickstart", "all-stages"):
        assert "verified: outputs" in run(
            prefix / "bin/kiln", "run", pipelines / f"{name}.toml", "--set=out=out", env={}
        )
    assert Served(next(Path("out").glob("*.onnx")))(torch.rand(3, 1, 8, 8))[0].shape == (3, 10)


def test_a_moved_installation_needs_nothing_of_the_checkout(prefix):
    assert_exports_alone(prefix)
    assert str(ROOT) not in run("ldd", *prefix.glob("lib/kiln/plugins/*.so"), prefix / "lib/kiln/kiln-worker")
    assert not [path for path in prefix.rglob("*") if path.is_symlink()]


def test_a_new_plugin_builds_passes_its_test_and_runs(prefix):
    kiln = prefix / "bin/kiln"
    run(kiln, "new-plugin", "clip-all")
    os.chdir("clip-all")
    assert len(Path("stage.cpp").read_text().splitlines()) < 40
    build(".", "build", prefix)
    assert "100% tests passed" in with_compiler("ctest", "--test-dir", "build")
    run(kiln, "run", "pipeline.toml", "--plugin-path", "build", env={})
    expected = torch.jit.load("tiny.pt")
    for weight in expected.parameters():
        weight.data.clamp_(-1, 1)
    assert_agrees(torch.jit.load("out/model.pt"), expected, torch.randn(5, 8))


@pytest.mark.parametrize(
    ("name", "saying"), [("9 lives", "cannot name"), ("prune", "already a stage"), ("mine", "exists")]
)
def test_names_that_a_new_plugin_cannot_have(kiln, name, saying):
    Path("mine/work").mkdir(parents=True)
    result = kiln.call("new-plugin", name)
    assert (result.status, saying in result.stderr, os.listdir()) == (2, True, ["mine"])


def test_the_examples_of_the_manual(kiln, examples):
    plugins = [examples / "examples.so"]
    model = Function(lambda m, x: m.layer(x).tanh(), layer=nn.Linear(8, 8))
    capture(model, torch.ones(2, 8), "traced")
    rounding = stage("round-weights", weight="layer.weight")
    targets = [
        target("rounded", rounding, save("rounded.pt", max_error=1), save("rounded.raw", max_error=1)),
        target("pruned", stage("prune", pruning_fn="outliers_first", amount=3), stage("remove-reparam"), save_pruned()),
        target("onnx", stage("onnx"), save("out.onnx")),
    ]
    kiln.run(load(), target=targets, plugins=plugins)

    weight, served, x = model.layer.weight.detach(), Served("out.onnx"), torch.randn(2, 8)
    assert torch.equal(torch.jit.load("rounded.pt").layer.weight, (weight * 8).round() / 8)
    assert numpy.array_equal(numpy.fromfile("rounded.raw", "f4")[:64], (weight * 8).round().flatten() / 8)
    removed = (torch.jit.load("out.pt").layer.weight == 0).flatten().nonzero().flatten()
    assert set(removed.tolist()) == set((weight - weight.mean()).abs().flatten().topk(3).indices.tolist())
    assert "Tanh" not in served.operators and error_of(served(x), model(x)) < 1e-5

    undone = load(), rounding, stage("amp-init", opt_level="O0"), stage("quantize"), save("int8.pt", max_error=100)
    kiln.refuse(*undone, plugins=plugins, status=3, saying="the check `rounded weights` failed")


def test_the_example_of_an_encoding(kiln, examples):
    model = Function(lambda m, x: m.head(m.conv(x).flatten(1)), conv=nn.Conv1d(3, 5, 3), head=nn.Linear(30, 301))
    capture(model, torch.ones(2, 3, 8), "traced")
    targets = [target("onnx", stage("onnx"), save("out.onnx")), target("torchscript", save())]
    kiln.run(load(), stage("normal4", block_size=16), target=targets, plugins=[examples / "normal4.so"])

    levels = torch.distributions.Normal(0, 1).icdf(torch.arange(-7, 8) / 15 + 0.5)
    levels /= levels.max()
    for weight in (model.conv.weight, model.head.weight):
        for block in weight.data.view(-1).split(16):
            scale = block.abs().max()
            block.copy_(levels[(block[:, None] / scale - levels).abs().argmin(1)] * scale)
    x = torch.randn(2, 3, 8)
    assert error_of(Served("out.onnx")(x), model(x)) < 1e-5
    assert_agrees(torch.jit.load("out.pt"), model, x)
    assert Path("out.onnx").stat().st_size < model.head.weight.nbytes / 3


def test_the_example_of_a_folder_format(kiln, examples):
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    model, ids = BertForMaskedLM(config).eval(), torch.tensor([[1, 2, 3]])
    torchkiln.capture(model.bert.embeddings, ids, "model")
    options = {"shard_bytes": 2000, "prefix": "bert.embeddings."}
    kiln.run(load(), save("out/model", format="shards", **options), plugins=[examples / "folders.so"])

    loaded = BertForMaskedLM.from_pretrained("out/model", config=config).eval()
    assert torch.equal(loaded.bert.embeddings(ids), model.bert.embeddings(ids))
    assert len(list(Path("out/model").glob("model-*.safetensors"))) == 3


class Halves(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(6, 3), nn.Linear(3, 6)

    def encode(self, x):
        return self.down(x).relu()

    def decode(self, code):
        return self.up(code)


def test_the_example_with_several_entry_points(kiln, examples):
    model, batches = Halves().eval(), {"encode": torch.randn(4, 6), "decode": torch.randn(4, 3)}
    torchkiln.capture(model, batches, "model", methods=list(batches))
    last, top = (
        save("out", format="onnx-methods", methods=list(batches), opset_version=17),
        {"plugins": [examples / "folders.so"]},
    )
    kiln.run(load(method_name="encode"), stage("amp-init"), last, **top)
    for name, batch in batches.items():
        served = Served(f"out/{name}.onnx")
        assert served.proto.opset_import[0].version == 17
        assert 0 < error_of(served(batch[:3]), getattr(model, name)(batch[:3])) < 2e-3
    kiln.refuse(
        load(method_name="encode"), stage("onnx"), last, **top, status=2, saying="translates each method itself"
    )


def test_a_check_finds_a_tied_weight_in_onnx_under_each_name(kiln, examples):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    capture(nn.Sequential(first, second).eval(), torch.ones(2, 4), "traced")
    rounding = stage("round-weights", weight="1.weight", step=1 / 256)
    kiln.run(load(), rounding, stage("onnx"), save("out.onnx"), plugins=[examples / "examples.so"])


def test_the_engine_as_a_library(prefix):
    from sklearn.datasets import load_digits

    build(shutil.copytree(ROOT / "examples/library", "source"), "built", prefix)
    images = torch.tensor(load_digits().images[:40], dtype=torch.float32)[:, None] / 16
    numpy.save("images.npy", images)
    printed = run("built/classify", ROOT / "pipelines/quickstart.toml", "images.npy", "out=out", env={})
    assert list(map(int, printed.split())) == torch.jit.load("out/digits.pt")(images).argmax(1).tolist()
    failed = subprocess.run(["built/classify", ROOT / "pipelines/quickstart.toml", "images.npy", "to=out"])
    assert failed.returncode == 2


def test_the_manual_quotes_the_examples():
    def squeezed(text):
        return " ".join(text.split())

    folders = ("examples/plugins", "examples/library", "sdk/template", "tests/plugins")
    sources = squeezed("".join(path.read_text() for name in folders for path in (ROOT / name).glob("*.cpp")))
    quotes = re.findall(r"(?s)```cpp\n(.*?)```", (ROOT / "docs/plugins.md").read_text())
    assert len(quotes) >= 5
    assert [quote for quote in quotes if squeezed(quote) not in sources] == []


@pytest.mark.slow
@pytest.mark.xdist_group("packages")
def test_the_archive_needs_nothing_outside_itself(packages):
    with tarfile.open(next(packages.glob("*.tar.gz"))) as archive:
        archive.extractall("unpacked", filter="data")
    [tree] = Path("unpacked").resolve().iterdir()
    assert_exports_alone(tree)
    linked = re.findall(r"=> (\S+)", run("ldd", tree / "bin/kiln", *tree.glob("lib/kiln/plugins/*.so"), env={}))
    assert all(path.startswith(str(tree)) or re.search(r"/lib(c|m|dl|rt|pthread|resolv)\.so", path) for path in linked)
    assert any((tree / "share/kiln/licences/libtorch").iterdir())


@pytest.mark.slow
def test_fetching_from_a_git_url(kiln):
    kiln.call("new-plugin", "fetched")
    project = Path("fetched/CMakeLists.txt")
    fetching = (
        f"FetchContent_Declare(kiln GIT_REPOSITORY {ROOT.as_uri()} GIT_TAG main)\nFetchContent_MakeAvailable(kiln)"
    )
    project.write_text(project.read_text().replace("find_package(kiln REQUIRED)", f"include(FetchContent)\n{fetching}"))
    build("fetched", "built", "")
    assert "100% tests passed" in with_compiler("ctest", "--test-dir", "built")
    for component in ([], ["--component", "bundle"]):
        with_compiler("cmake", "--install", "built", "--prefix", Path("installed").resolve(), *component)
    shutil.rmtree("built")
    assert_exports_alone(Path("installed").resolve())
