"""torchkiln.capture, `kiln capture` and `kiln init`, against the eager model."""

import copy
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest
import tomllib
import torch
import torchkiln
from harness import Function, Net, assert_agrees, assert_same_weights, images, load, save, shell, stage
from harness import capture as capture_by_hand
from onnx_harness import Served, error_of
from torch import Tensor, nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset

every_way = pytest.mark.parametrize("way", ["script", "trace", "export"])


def initialise_and_run(kiln, *arguments):
    printed = kiln.call("init", *arguments)
    assert printed.status == 0, printed.stderr
    Path("elsewhere").mkdir(exist_ok=True)
    Path("elsewhere/p.toml").write_text(printed.stdout)
    result = kiln.call("run", "elsewhere/p.toml", "--report", "report.json")
    assert result.status == 0, printed.stdout + result.stderr
    return tomllib.loads(printed.stdout), [artifact["path"] for artifact in result.report["artifacts"]]


@every_way
def test_a_capture_exports_later_checkpoints_with_no_inputs_given(kiln, way):
    torchkiln.capture(Net().train(), images(1), "model.pt", kind=way)
    trained = Net()
    torch.save({"state_dict": trained.state_dict()}, "best.pth")
    _, [path] = initialise_and_run(kiln, "model.pt", "best.pth")
    assert_agrees(torch.jit.load(path), trained, images(7))


@every_way
def test_named_axes_reach_the_onnx_file(kiln, way):
    model = Net()
    captured = torchkiln.capture(model, images(2), "model.pt", kind=way, dynamic={"x": {0: "n", -1: "width"}})
    pipeline, [path] = initialise_and_run(kiln, captured.model, "--format", "onnx")
    assert pipeline["stage"][0]["expect"].endswith("model.pt.expect.pt")
    served, x = Served(path), torch.randn(5, 3, 6, 11)
    assert served.session.get_inputs()[0].shape == ["n", 3, 6, "width"]
    assert error_of(served(x), model(x)) < 1e-5


def test_the_batch_and_expect_are_beside_it():
    model, everything = Net(), images(1000)
    captured = torchkiln.capture(model, everything[:2], "deep/model.pt")
    assert torch.equal(torch.load(captured.batch)["x"], everything[:2])
    assert torch.equal(torch.load(captured.expect)["outputs"], model(everything[:2]))
    assert captured.batch.stat().st_size < 10_000
    assert sorted(os.listdir("deep")) == ["model.pt", "model.pt.batch.pt", "model.pt.expect.pt"]
    assert_agrees(torch.jit.load(captured.model), model, images(3))


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(6, 2), nn.Linear(2, 6)

    def forward(self, x):
        return self.decode(self.encode(x))

    def encode(self, x):
        return self.down(x)

    def decode(self, code):
        return self.up(code)


@pytest.mark.parametrize("way", ["script", "trace"])
@pytest.mark.parametrize(
    "call",
    [
        {"batch": {"encode": torch.ones(3, 6), "decode": torch.ones(3, 2)}},
        {"batch": torch.ones(3, 6), "predict_fn": lambda model, x: model.decode(model.encode(x))},
    ],
)
def test_several_methods(kiln, way, call):
    model = Coder()
    torchkiln.capture(model, path="m.pt", kind=way, methods=["encode", "decode"], **call)
    _, paths = initialise_and_run(kiln, "m.pt")
    artifacts = {Path(path).name: torch.jit.load(path) for path in paths}
    assert_agrees(artifacts["m.encode.pt"], model.encode, torch.randn(5, 6))
    assert_agrees(artifacts["m.decode.pt"], model.decode, torch.randn(5, 2))


def test_an_export_holds_one_method_under_its_name(kiln):
    model = Coder()
    torchkiln.capture(model, torch.randn(3, 2), "m.pt2", methods="decode")
    assert_agrees(kiln.export(load("m.pt2"), stage("trace", method_name="decode")), model.decode, torch.randn(5, 2))
    with pytest.raises(torchkiln.CaptureError, match=r"(?s)one method.*captured as `trace`"):
        torchkiln.capture(model, torch.randn(3, 6), "m.pt2", methods=["forward", "encode"])


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@every_way
def test_training_wrappers_are_removed_and_stay(kiln, way, process_group):
    model = Net()
    plain = copy.deepcopy(model)
    model.head = torch.compile(model.head, backend="eager")
    model.conv.compile(backend="eager")
    wrapped = torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager")
    names = list(wrapped.state_dict())
    torchkiln.capture(wrapped, images(2), "model", kind=way)
    artifact = kiln.export(load())
    assert_same_weights(artifact.state_dict(), plain.state_dict())
    assert list(wrapped.state_dict()) == names
    assert model.conv._compiled_call_impl is not None


class Restless(nn.Module):
    """Changes itself in every way when it runs."""

    def __init__(self):
        super().__init__()
        self.table, self.norm, self.out = nn.Embedding(9, 4, max_norm=0.5), nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))
        prune.l1_unstructured(self.out, "weight", 0.5)

    def forward(self, ids):
        self.calls += 1
        return self.out(self.norm(self.table(ids))) + self.calls


@pytest.mark.parametrize("mode", ["eval", "train"])
@every_way
def test_the_model_is_left_as_it_was_even_after_a_failure(way, mode):
    model = Restless()
    model.table.eval()
    model.norm.requires_grad_(False)
    loss = model(torch.arange(3)).sum()

    def state():
        flags = [layer.training for layer in model.modules()], [each.requires_grad for each in model.parameters()]
        return flags, [id(each) for each in (*model.parameters(), model.out.weight)], torch.get_rng_state().tolist()

    before, weights = state(), copy.deepcopy(model.state_dict())
    try:
        torchkiln.capture(model, torch.arange(3, 9), "model", kind=way, mode=mode)
    except torchkiln.CaptureError:
        assert way != "trace"
    assert state() == before
    assert_same_weights(model.state_dict(), weights)
    loss.backward()


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x, mask: Tensor | None = None, scale: float = 1.0):
        return self.layer(x if mask is None else x * mask) * scale


X, MASK, Y = torch.arange(24.0).view(6, 4), torch.arange(24.0).view(6, 4) % 2, torch.arange(6)


def loader(**columns):
    return DataLoader([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], 3)


@pytest.mark.parametrize(
    ("batch", "options", "call"),
    [
        (DataLoader(TensorDataset(X, Y), 3), {}, {}),
        (DataLoader(TensorDataset(Y, X, MASK), 3), {"input_key": [1, 2]}, {"mask": MASK}),
        (loader(x=X, mask=MASK, labels=Y, name="abcdef"), {}, {"mask": MASK}),
        (loader(features=X, targets=Y), {"input_key": "features"}, {}),
        ({"mask": MASK, "x": X, "y": Y}, {"input_key": ["mask", "x"]}, {"mask": MASK}),
        ([X, MASK], {}, {"mask": MASK}),
        ({"x": X, "scale": 3.0}, {}, {"scale": 3.0}),
        (loader(pixels=X), {"predict_fn": lambda model, batch: model(batch["pixels"] / 9, scale=2.0)}, {"scale": 2.0}),
    ],
)
@every_way
def test_batches_as_training_code_has_them(kiln, way, batch, options, call):
    model = Masked()
    torchkiln.capture(model, batch, "model", kind=way, **options)
    artifact = kiln.export(load(expect="model.expect.pt"), stage("trace"))
    given = {key: value for key, value in call.items() if way == "script" or key == "mask"}
    assert torch.allclose(artifact(X, **given), model(X, **call))


@dataclass
class Prediction:
    scores: Tensor
    hidden: Tensor | None = None


@pytest.mark.parametrize("way", ["trace", "export"])
def test_nested_inputs_and_outputs(kiln, way):
    class Nested(nn.Module):
        def forward(self, batch):
            return Prediction(batch["a"] * len(batch["name"]) - batch["b"])

    torchkiln.capture(Nested(), {"a": X, "name": "two", "b": MASK}, "model", kind=way)
    artifact = kiln.export(load(expect="model.expect.pt"), stage("trace"))
    assert torch.equal(artifact({"a": X[:2], "b": X[2:4]})["scores"], X[:2] * 3 - X[2:4])


def test_a_model_without_a_batch_is_captured_at_its_one_size(kiln, capsys):
    model = nn.Linear(4, 2)
    torchkiln.capture(model, X[0], "m.pt2")
    assert "every size is fixed" in capsys.readouterr().err
    assert_agrees(kiln.export(load("m.pt2")), model, X[1])


def test_a_recurrent_layer_keeps_its_length_dynamic(kiln):
    model = Function(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 4, batch_first=True))
    torchkiln.capture(model, torch.randn(2, 5, 3), "m.pt2", dynamic={"inputs_0": {0: "batch", 1: "time"}})
    assert_agrees(kiln.export(load("m.pt2")), model, torch.randn(3, 9, 3))


@pytest.mark.slow
def test_a_table_cached_from_the_weights_is_not_baked_in(kiln):
    import timm

    fresh, trained = (timm.create_model("levit_128s").eval() for _ in range(2))
    for name, weight in trained.named_parameters():
        nn.init.normal_(weight) if "attention_biases" in name or "bn.weight" in name else None
    x = torch.randn(2, 3, 224, 224)
    fresh(x)
    torchkiln.capture(fresh, x, "model", kind="trace")
    torch.save(trained.state_dict(), "best.pth")
    assert_agrees(kiln.export(load(checkpoint="best.pth")), trained, x)


@pytest.mark.parametrize(
    ("function", "way", "saying"),
    [
        (lambda _, x: x.roll(len(x), 1), "trace", r"`batch` would be fixed at 6.*x.roll.*captured as `export`"),
        (lambda _, x: x + 1 if x.sum() > 0 else x - 1, "export", r"decides on its inputs' values.*as `trace`"),
        (lambda _, x: x, "script", r"as `script` failed.*captured as `trace`"),
    ],
)
def test_a_wrong_capture_is_refused_with_another_kind_to_try(function, way, saying):
    Path("model").write_text("the earlier capture")
    with pytest.raises(torchkiln.CaptureError, match=f"(?s){saying}"):
        torchkiln.capture(Function(function), X, "model", kind=way)
    assert os.listdir() == ["model"]
    assert Path("model").read_text() == "the earlier capture"


@pytest.mark.parametrize(
    ("batch", "options", "saying"),
    [
        (X, {"methods": "predict"}, "has no method `predict`"),
        (X, {"dynamic": {"y": {0: "n"}}}, "the inputs are x"),
        (X, {"dynamic": {"x": {2: "n"}}}, "no dimension 2"),
        (X, {"dynamic": {"x": {1: "width"}}}, "the model itself fails at width = 5"),
        ((X, MASK[:1]), {"dynamic": {"x": {0: "n"}, "mask": {0: "n"}}}, "is 1 in `mask`, and 6 elsewhere"),
        ({"x": X}, {"input_key": "features"}, r"the keys of the batch are \['x'\]"),
        ({"x": X, "targets": Y}, {}, "pick its inputs with `input_key`"),
        (X.T, {}, "the model itself fails"),
        (DataLoader([]), {}, "loader is empty"),
        (X, {"predict_fn": lambda model, batch: None}, "never called `forward`"),
        (X, {"kind": "traced"}, "`kind` takes"),
    ],
)
def test_mistakes(batch, options, saying):
    with pytest.raises(torchkiln.KilnError, match=saying):
        torchkiln.capture(Masked(), batch, "model", **options)
    assert os.listdir() == []


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 4)])
        self.register_buffer("kept", torch.ones(4))
        self.register_buffer("derived", torch.arange(4.0), persistent=False)

    def forward(self, x):
        return self.blocks[0](x) * self.kept + self.derived


@every_way
def test_the_record_keeps_layer_types_and_persistence(kiln, way):
    model = Positions()
    torchkiln.capture(model, X, "model", kind=way)
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0, layers_to_prune=["blocks.0"])
    kiln.run(load(), pruning, stage("remove-reparam"), save("weights.ckpt", key=""))
    assert_same_weights(torch.load("weights.ckpt"), model.state_dict())
    kiln.refuse(load(), stage("quantize", exclude=["ModuleList"]), saying="`exclude` has them")


@pytest.mark.parametrize(("record", "saying"), [('{"version": 2}', "upgrade kiln"), ("{", "record is damaged")])
def test_a_record_that_cannot_be_read(kiln, record, saying):
    torch.jit.save(torch.jit.script(Net()), "model", {"kiln.json": record})
    kiln.refuse(load(), saying=saying)


def test_the_samples_stay_out_of_torchscript_artifacts(kiln):
    torchkiln.capture(Net(), images(2), "model")
    kiln.export(load())
    assert not [name for name in zipfile.ZipFile("out.pt").namelist() if "samples" in name]


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("flags", [[], ["--format", "onnx", "--int8"], ["--format", "safetensors"]])
def test_init_for_a_file_made_by_hand(kiln, kind, flags):
    capture_by_hand(Net(), images(2), kind, "my $model.v2")
    pipeline, [path] = initialise_and_run(kiln, "my $model.v2", *flags)
    assert path.startswith("elsewhere/out/my $model.")
    if kind == "traced":
        assert pipeline["input"][0]["shape"] == ["batch", 3, 6, 6]


def test_init_leaves_fixed_what_the_trace_fixed(kiln):
    capture_by_hand(Function(lambda _, x: x.view(6, 2, 2)), X, "traced")
    assert initialise_and_run(kiln, "model")[0]["input"][0]["shape"] == [6, 4]


def test_init_says_what_a_bare_script_lacks(kiln, net):
    result = kiln.call("init", "model")
    assert "FILL IN" in result.stdout
    assert "records no inputs" in result.stderr
    assert kiln.call("init", "best.pth").status == kiln.call("init", "model", "--format", "onxx").status == 2


def test_the_command_takes_a_factory():
    Path("code").mkdir()
    Path("code/layers.py").write_text("from torch.nn import Bilinear\n")
    Path("code/net.py").write_text(
        "import torch\nfrom layers import Bilinear\n"
        "def build(width):\n    return Bilinear(3, 3, width), (torch.ones(2, 3), torch.ones(2, 3))\n"
    )
    done = shell(
        "kiln capture code/net.py:build -o net.pt --as script --arg width=5 --dynamic input1:0=n --dynamic input2:0=n"
        " --batch-out batch.npz; kiln init net.pt > p.toml; mkdir moved; mv p.toml net.* moved; kiln run moved/p.toml"
    )
    assert done.returncode == 0, done.stderr
    assert torch.jit.load("moved/out/net.pt")(torch.ones(9, 3), torch.ones(9, 3)).shape == (9, 5)
    assert list(numpy.load("batch.npz")) == ["input1", "input2"]


@pytest.mark.parametrize(
    ("script", "saying"),
    [
        ("kiln capture net.py:build", "there is no Python file net.py"),
        ("kiln capture net.py:build --dynamic x=batch", "INPUT:AXIS=NAME"),
        ("KILN_PYTHON=absent kiln capture net.py:build", "needs Python, and cannot start `absent`"),
    ],
)
def test_the_command_says_what_is_wrong(script, saying):
    done = shell(script)
    assert (done.returncode, saying in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


@pytest.mark.slow
def test_a_classifier_folder_becomes_int8_onnx_in_three_commands():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = BertForSequenceClassification(BertConfig(vocab_size=99, initializer_range=0.2, **sizes)).eval()
    model.save_pretrained("classifier")
    done = shell("kiln capture hf:classifier; kiln init model.pt2 --format onnx --int8 > p.toml; kiln run p.toml")
    assert done.returncode == 0, done.stderr
    served, ids = Served("out/model.onnx"), torch.randint(99, (5, 20))
    mask = (torch.arange(20) < torch.arange(4, 24, 4)[:, None]).long()
    assert 0 < error_of(served(ids, mask), model(ids, attention_mask=mask).logits) < 0.1
    assert b"MatMulInteger" in Path("out/model.onnx").read_bytes()


@pytest.mark.slow
def test_timm_needs_no_factory(kiln):
    import timm

    done = shell("kiln capture timm:test_resnet --arg pretrained=False --arg num_classes=7 -o model.pt")
    assert done.returncode == 0, done.stderr
    trained = timm.create_model("test_resnet", num_classes=7).eval()
    torch.save(trained.state_dict(), "best.pth")
    assert_agrees(kiln.export(load("model.pt", "best.pth")), trained, torch.randn(3, 3, 160, 160))
