"""quantize, against torch.ao.quantization.quantize_dynamic."""

import itertools
from pathlib import Path

import pytest
import torch
from harness import Function, assert_agrees, capture, distance, load, save, stage, target, tensor_input
from torch import nn
from torch.ao import quantization
from torch.nn import functional
from torch.nn.utils import prune
from zoo import ZOO

ROWS = [tensor_input("x", "batch", 24)]
SCHEMES = QINT8, PER_CHANNEL, FLOAT16 = {}, {"per_channel": True}, {"dtype": "float16"}


def in_python(model, options, layers=(nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell)):
    config = quantization.default_dynamic_qconfig
    if options == PER_CHANNEL:
        config = quantization.per_channel_dynamic_qconfig
    if options == FLOAT16:
        config = quantization.float16_dynamic_qconfig
    return quantization.quantize_dynamic(model, dict.fromkeys(layers, config))


def mlp():
    return nn.Sequential(
        nn.Linear(24, 256), nn.ReLU(), nn.Linear(256, 256, bias=False), nn.Tanh(), nn.Linear(256, 8)
    ).eval()


def kernels_in(artifact):
    return str(artifact.inlined_graph).count("quantized::linear_dynamic")


@pytest.mark.parametrize("options", SCHEMES, ids=str)
def test_linear(kiln, kind, options):
    model, quantize, trace = mlp(), stage("quantize", **options), stage("trace")
    capture(model, torch.randn(2, 24), kind)
    for artifact in kiln.export_each(load(), [[quantize], [quantize, trace], [trace, quantize]], input=ROWS):
        assert_agrees(artifact, in_python(model, options), torch.randn(5, 24), tolerance=1e-6)
        assert kernels_in(artifact) == 3 and "prepack" not in str(artifact.inlined_graph)
    reported = [entry["metrics"] for entry in kiln.last.report["stages"] if entry["use"] == "quantize"]
    for artifact, metrics in zip(kiln.last.report["artifacts"], reported, strict=True):
        size = Path(artifact["path"]).stat().st_size
        assert metrics["bytes_after"] == pytest.approx(size, rel=0.2)
        assert options == FLOAT16 or size < 0.33 * Path("model").stat().st_size


def test_freezing_folds_a_quantized_layer_that_reads_only_constants(kiln):
    layers = {"linear": nn.Linear(24, 8), "position": nn.Linear(16, 8), "table": nn.Buffer(torch.randn(1, 16))}
    model, x = Function(lambda m, x: m.linear(x) + m.position(m.table), **layers), torch.randn(5, 24)
    capture(model, x, "traced")
    targets = [
        target(f"t{n}", stage("quantize", **each), save(f"{n}.pt", freeze=True)) for n, each in enumerate(SCHEMES)
    ]
    kiln.run(load(), target=targets, input=ROWS)
    for n, options in enumerate(SCHEMES):
        artifact = torch.jit.load(f"{n}.pt")
        assert kernels_in(artifact) == 1
        assert_agrees(artifact, in_python(model, options), x, tolerance=1e-6)


class Sequence(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.eval()

    def forward(self, x):
        return self.layer(x)


RECURRENT = {
    "LSTM": lambda: nn.LSTM(24, 16, 2, bidirectional=True, batch_first=True),
    "GRU": lambda: nn.GRU(24, 16, 2, batch_first=True),
    "LSTMCell": lambda: nn.LSTMCell(24, 16),
    "GRUCell": lambda: nn.GRUCell(24, 16),
    "RNNCell": lambda: nn.RNNCell(24, 16, nonlinearity="relu"),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent(kiln, kind, name):
    model, shape = Sequence(RECURRENT[name]()), [24] if name.endswith("Cell") else [6, 24]
    capture(model, torch.randn(2, *shape), kind)
    branches = [[stage("quantize", qconfig_spec=[name], **options)] for options in SCHEMES]
    artifacts = kiln.export_each(load(), branches, input=[tensor_input("x", "batch", *shape)])
    for artifact, options in zip(artifacts, SCHEMES, strict=True):
        assert_agrees(artifact, in_python(model, options), torch.randn(5, *shape), tolerance=1e-5)
        assert not any("weight" in key for key in artifact.state_dict())


def test_a_recurrent_layer_without_biases(kiln):
    model, x = Sequence(nn.LSTM(24, 16, bias=False)), torch.randn(6, 2, 24)
    capture(model, x, "traced")
    assert 1e-4 < distance(kiln.export(load(), stage("quantize"))(x), model(x)) < 0.05


def tables_in_python(model):
    return quantization.quantize_dynamic(model, {nn.Embedding: quantization.float_qparams_weight_only_qconfig})


IDS = [tensor_input("ids", "batch", 5, dtype="int64", range=[0, 50])]


def test_embedding(kiln, kind):
    model, ids = Sequence(nn.Embedding(50, 16)), torch.randint(50, (7, 5))
    capture(model, ids, kind)
    artifact = kiln.export(load(), stage("quantize", dtype="quint8"), input=IDS)
    assert_agrees(artifact, tables_in_python(model), ids, tolerance=1e-6)
    assert artifact.state_dict() == {}


@pytest.mark.parametrize(
    "options", [{"mode": "sum"}, {"mode": "mean"}, {"mode": "max"}, {"mode": "mean", "padding_idx": 3}], ids=str
)
def test_embedding_bag_keeps_its_mode(kiln, kind, options):
    model, ids = Sequence(nn.EmbeddingBag(50, 16, **options)), torch.randint(6, (7, 5))
    capture(model, ids, kind)
    table = tables_in_python(Sequence(nn.Embedding.from_pretrained(model.layer.weight)))(torch.arange(50))
    artifact = kiln.export(load(), stage("quantize", dtype="quint8"), input=IDS)
    assert_agrees(artifact, lambda ids: functional.embedding_bag(ids, table, **options), ids, tolerance=1e-6)


SPELLINGS = {
    "addmm with a transpose": lambda m, x: torch.addmm(m.fc.bias, x, m.fc.weight.t()),
    "matmul with a transpose": lambda m, x: x @ m.fc.weight.T + m.fc.bias,
    "mm with a permutation": lambda m, x: x.mm(m.fc.weight.permute(1, 0)) + m.fc.bias,
    "Conv1D": lambda m, x: torch.addmm(m.fc.bias, x, m.stored_transposed),
    "matmul": lambda m, x: x @ m.stored_transposed + m.fc.bias,
    "computed bias": lambda m, x: functional.linear(x, m.fc.weight, m.fc.bias * 1),
}


@pytest.mark.parametrize("options", [QINT8, PER_CHANNEL], ids=str)
@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_linear_layers_are_found_by_what_they_compute(kiln, kind, name, options):
    fc, x = nn.Linear(24, 10), torch.randn(5, 24)
    capture(Function(SPELLINGS[name], fc=fc, stored_transposed=nn.Parameter(fc.weight.t().clone())), x, kind)
    artifact = kiln.export(load(), stage("quantize", **options))
    assert_agrees(artifact, in_python(nn.Sequential(fc), options), x, tolerance=1e-6)


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({"qconfig_spec": ["0", "4"]}, ["0", "4"]),
        ({"qconfig_spec": ["[02]"]}, ["0", "2"]),
        ({"qconfig_spec": ["nn.Linear", "LSTM"], "exclude": "2"}, ["0", "4"]),
    ],
)
def test_choosing_layers(kiln, options, layers):
    model, x = mlp(), torch.randn(5, 24)
    capture(model, x, "pt2")
    assert_agrees(kiln.export(load(), stage("quantize", **options)), in_python(model, QINT8, layers), x, tolerance=1e-6)
    assert set(kiln.last.metrics("quantize")["left_in_float"]) == {"0", "2", "4"} - set(layers)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.conv = nn.Conv1d(5, 5, 1)
        self.head = nn.Linear(16, 50)
        self.head.weight = self.embed.weight
        self.eval()

    def forward(self, ids):
        return self.head(self.conv(self.embed(ids)))


def test_tied_weights_and_repeated_stages(kiln, kind):
    model, ids = Language(), torch.randint(50, (7, 5))
    capture(model, ids, kind)
    assert_agrees(kiln.export(load(), stage("quantize"), input=IDS), in_python(model, QINT8), ids, tolerance=1e-6)
    assert "`conv`" in kiln.last.stderr and "Embedding needs another `dtype`: `embed`" in kiln.last.stderr
    both = kiln.export(load(), stage("quantize"), stage("trace"), stage("quantize", dtype="quint8"), input=IDS)
    assert_agrees(both, tables_in_python(in_python(model, QINT8)), ids, tolerance=1e-5)
    kiln.refuse(load(), stage("quantize"), stage("quantize"), input=IDS, saying="nothing to quantize")


@pytest.mark.parametrize("kind", ["scripted", "traced", "traced on the fast path", "pt2"])
@pytest.mark.slow
def test_transformer_encoder(kiln, kind):
    entry = ZOO["transformer_encoder"]
    with torch.set_grad_enabled(kind != "traced on the fast path"):
        entry.capture(kind.split()[0])
    trained = entry.model()
    torch.save(trained.state_dict(), "best.pth")
    artifact = kiln.export(load(checkpoint="best.pth"), stage("set-mode"), stage("quantize"), **entry.pipeline())
    assert kernels_in(artifact) == 4 and "MultiheadAttention" in kiln.last.stderr
    batch = entry.batch(2)
    assert 1e-4 < distance(artifact(*batch), trained(*batch)) < 0.05


def test_qnnpack(kiln, monkeypatch):
    model, x = mlp(), torch.randn(5, 24)
    capture(model, x, "traced")
    kiln.run(load(), stage("quantize", engine="qnnpack"), save())
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    assert_agrees(torch.jit.load("out.pt"), in_python(model, QINT8), x, tolerance=1e-6)


def test_large_activations_do_not_saturate_without_vnni(kiln):
    model, x = nn.Sequential(nn.Linear(64, 8)).eval(), torch.rand(4, 64) / 100 + 1
    model[0].weight.data.uniform_(0.99, 1)
    capture(model, x, "traced")
    result = kiln.run(
        load(),
        stage("quantize"),
        save(),
        input=[tensor_input("x", 4, 64, range=[1.0, 1.01])],
        env={"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    )
    assert result.metrics("quantize")["drift"] < 0.02


@pytest.mark.parametrize("order", itertools.permutations(["prune", "quantize"]), ids=str)
@pytest.mark.parametrize("dtype", ["qint8", "quint8"])
def test_pruned_weights_are_exactly_zero(kiln, order, dtype):
    is_table = dtype == "quint8"
    model = Sequence(nn.Embedding(24, 64) if is_table else nn.Linear(24, 64, bias=False))
    x = torch.arange(24) if is_table else torch.eye(24)
    capture(model, x, "traced")
    options = {"prune": {"pruning_fn": "l1_unstructured", "amount": 0.5}, "quantize": {"dtype": dtype}}
    weights = kiln.export(load(), *(stage(use, **options[use]) for use in order))(x)
    assert (weights == 0).sum() == 24 * 32
    mask = prune.l1_unstructured(model.layer, "weight", 0.5).weight_mask
    assert ((weights != 0) == (mask if is_table else mask.t())).float().mean() > 0.98
    assert distance(weights, model(x).detach()) < 0.05


def test_a_weight_that_overflows_float16_stays_in_float(kiln):
    model, x = mlp(), torch.randn(5, 24)
    model[4].weight.data[0, 0] = 1e6
    capture(model, x, "traced")
    assert_agrees(kiln.export(load(), stage("quantize", **FLOAT16)), model, x, tolerance=1e-2)
    assert kiln.last.metrics("quantize")["left_in_float"] == {"4": "their weights overflow float16"}


@pytest.mark.parametrize(
    ("stages", "status", "saying"),
    [
        ([stage("quantize", engine="qnnpack", **FLOAT16)], 2, "no float16"),
        ([stage("quantize", qconfig_spec="Embedding")], 2, "quint8"),
        ([stage("quantize"), save("out.safetensors")], 2, "quantized weights"),
        ([stage("quantize"), save("out.pt2")], 2, "cannot be quantized"),
        ([stage("quantize", exclude="9")], 1, "matches no layer"),
        ([stage("quantize", dtype="quint8")], 1, "nothing to quantize"),
        ([stage("quantize"), save(max_error=1e-5)], 3, "max_error"),
    ],
)
def test_mistakes(kiln, stages, status, saying):
    capture(mlp(), torch.randn(2, 24), "pt2")
    kiln.refuse(load(), *stages, status=status, saying=saying)
