"""A capture keeps each decision that Python takes on a tensor or a size, or guards it, or is refused."""

import json
import math
import operator
import random
import sys
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
import torchkiln
from deciding_models import KEPT, LENGTH, centres, rescales, small
from harness import Function, assert_agrees, load, stage
from onnx_harness import Served, error_of
from torch import nn


def traced(model, example, **options):
    torchkiln.capture(model, example, "model.pt", kind="trace", **options)
    return torch.jit.load("model.pt")


def branches_in(module):
    graph = module.inlined_graph
    torch._C._jit_pass_dce(graph)
    return len(graph.findAllNodes("prim::If"))


def guards_of(path):
    with zipfile.ZipFile(path) as archive:
        [name] = [name for name in archive.namelist() if name.endswith("kiln.json")]
        return json.loads(archive.read(name))["guards"]["forward"]


def sequences():
    """Lengths and scales on each side of every decision below."""
    return [
        torch.randn(batch, length, 4) * scale for batch, length, scale in [(3, 1, 1), (1, 16, 99), (2, 13, 0.01)]
    ] + [
        torch.randn(1, 1, 4) * 99,
        torch.randn(2, 200, 4),
        torch.rand(2, 8, 4),
        torch.tensor([[[1.0, -1.0, 1.0, 0.0]]]),
    ]


@pytest.mark.parametrize("name", KEPT)
def test_a_trace_has_both_sides(name):
    model = small(KEPT[name])
    module = traced(model, torch.randn(2, 6, 4), dynamic=LENGTH)
    for x in sequences():
        assert_agrees(module, model, x)
    other = small(KEPT[name])
    other.layer.bias.data = -model.layer.bias.data
    module.load_state_dict(other.state_dict())
    assert_agrees(module, other, torch.randn(2, 7, 4))


QUICK = ["rescales", "centres", "pads_and_crops", "routes_in_place", "attends"]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in KEPT]
)
@torch.no_grad()
def test_the_artifacts_have_both_sides(name):
    model = small(KEPT[name])
    torchkiln.export(model, torch.randn(2, 6, 4), "out.onnx", dynamic=LENGTH)
    module = torchkiln.export(model, torch.randn(2, 6, 4), "out.pt", dynamic=LENGTH, load=True)
    for x in sequences():
        assert_agrees(module, model, x)
        assert error_of(Served("out.onnx")(x), model(x)) < 1e-4


def random_model(seed):
    """Nested branches, flags that are read later, and writes in place, on three variables."""
    chance = random.Random(seed)

    def condition():
        return chance.choice(
            [f"x[0, 0, {chance.randrange(4)}] > 0"] * 2
            + [f"{chance.choice('abc')}.sum() > 0", f"x.size(1) > {chance.randrange(1, 9)}", "x.size(1) % 2", "flag"]
        )

    def block(depth):
        lines = []
        for _ in range(chance.randrange(1, 4) + (depth == 0) * 2):
            target, first, second = (chance.choice("abc") for _ in range(3))
            match chance.randrange(7 if depth < 2 else 4):
                case 0:
                    lines.append(f"{target} = m.experts[{chance.randrange(6)}]({first})")
                case 1:
                    lines.append(f"{target} = {first} - {second} * (2 if flag else 3)")
                case 2:
                    lines.append(chance.choice([f"{target} = {first}", f"{target}[..., 0] *= 2"]))
                case 3:
                    lines.append(f"flag = bool({condition()})")
                case _:
                    joined = chance.choice(["", "", f" and {condition()}", f" or {condition()}"])
                    lines += [f"if {condition()}{joined}:", *(f"    {line}" for line in block(depth + 1))]
                    if chance.random() < 0.4:
                        lines += ["else:", *(f"    {line}" for line in block(depth + 1))]
        return lines

    body = ["a, b, c, flag = x + 1, x * 2, x.cos(), False", *block(0), "return a + b.sin(), c"]
    source, names = "def function(m, x):\n" + "".join(f"    {line}\n" for line in body), {}
    exec(source, names)
    return small(names["function"]), source


@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 25))])
def test_random_programs(seed):
    model, source = random_model(seed)
    print(source)
    module = traced(model, torch.randn(2, 5, 4), dynamic=LENGTH)
    with torch.jit.optimized_execution(False):
        for _ in range(100):
            assert_agrees(module, model, torch.randn(2, random.randrange(1, 11), 4) + torch.randn(()))


class Stack(nn.Module):
    def __init__(self, depth, function):
        super().__init__()
        self.blocks = nn.Sequential(*(Function(function, layer=nn.Linear(4, 4)) for _ in range(depth)))
        self.runs = iter(range(10_000))  # The capture rewinds all other state.

    def forward(self, x):
        next(self.runs)
        return self.blocks(x)


def test_a_decision_on_sizes_counts_once_for_all_layers():
    models = [Stack(depth, centres) for depth in (1, 16)]
    for model in models:
        module = traced(model, torch.randn(2, 6, 4), dynamic={"x": {1: "length"}})
    assert next(models[0].runs) == next(models[1].runs)
    assert_agrees(module, model, torch.randn(2, 1, 4))


@pytest.mark.slow
def test_decisions_on_values_add_up():
    model = Stack(32, lambda m, x: m.layer(x) if x[0, 0] > 0 else x.roll(1, 1) - 0.1)
    module = traced(model, torch.randn(2, 4))
    assert next(model.runs) < 64
    assert branches_in(module) == 32
    for _ in range(20):
        assert_agrees(module, model, torch.randn(3, 4))


@pytest.mark.slow
def test_a_branch_that_needs_all_of_many_flags_is_not_missed():
    def needs_all_flags(_, x):
        flags = [bool(x[0, index] > 0) for index in range(9)]
        return -x if all(flags) else x

    with pytest.raises(torchkiln.CaptureError, match="act together in too many ways"):
        traced(Function(needs_all_flags), torch.randn(2, 9))


def logs(m, x):
    m.largest = x.max().item()
    m.notes = f"{x.shape}", str(x.size()), "%s of %d" % (x.shape, x.size(1)), "{}".format(x.shape)  # noqa: UP031, UP032
    if x.isnan().any() or x.size(1) > 512:
        print("odd input", file=sys.stderr)
    y = m.layer(x)
    m.seen, m.mean = y.detach().numpy(), float(y.mean())
    m.last = y.max().item()
    return y


def says_it_twice(m, x):
    if x.sum() > 0:
        return m.layer(x).relu()
    return m.layer(x).relu()


@pytest.mark.parametrize("function", [logs, says_it_twice])
@pytest.mark.parametrize("dynamic", [LENGTH, {}])
def test_a_decision_that_changes_nothing_costs_nothing(function, dynamic, capsys):
    module = traced(small(function), torch.randn(2, 6, 4), dynamic=dynamic)
    assert (
        next(node.kind() for node in module.inlined_graph.nodes() if node.kind().startswith("aten")) == "aten::linear"
    )
    assert branches_in(module) == 0
    assert capsys.readouterr().err == ""


def checks(m, x):
    if x.size(1) > 40:
        raise ValueError(f"{int(x.size(1))} is too long")
    assert not x.isnan().any(), x.tolist()
    torch._assert_async(~(x > 98).any(), "too loud")
    return m.layer(x)


def test_a_side_that_raises_stays_as_a_check():
    model = small(checks)
    module = torchkiln.export(model, torch.randn(2, 6, 4), "out.pt", dynamic=LENGTH, architecture="m.pt", load=True)
    torchkiln.export(model, torch.randn(2, 6, 4), "out.onnx", dynamic=LENGTH)
    assert guards_of("m.pt")[0]["condition"] == "length <= 40"
    assert_agrees(module, model, torch.randn(2, 40, 4))
    for artifact in (module, Served("out.onnx")):
        with pytest.raises(Exception, match=r"length <= 40, because of `if x.size\(1\) > 40:` \(test_decisions.py:\d+"):
            artifact(torch.randn(2, 41, 4))
        with pytest.raises(Exception, match=r"because of `assert not x\.isnan"):
            artifact(torch.full((2, 6, 4), math.nan))
        with pytest.raises(Exception, match="too loud"):
            artifact(torch.full((2, 6, 4), 99.0))


FIXED_SIZES = {
    "int": lambda _, x: x / int(x.size(1)),
    "float": lambda _, x: x / math.sqrt(x.size(1)),
    "length_hint": lambda _, x: x / operator.length_hint(x[0]),
    "index": lambda _, x: x * [*range(20)][x.size(1)],
    "iteration": lambda _, x: sum(row for row in x.transpose(0, 1)),
    "numpy": lambda _, x: x * float(numpy.prod(x.shape[1:])),
    "set": lambda _, x: -x if x.size(1) in {7, 12} else x,
    "untraced_argument": lambda _, x: x.roll(x.size(1), 2),
    "text": lambda _, x: x * {"6": 2, "7": 3}.get(f"{x.size(1)}", 1),
    "branch": lambda _, x: x if x.size(1) < 9 else -x,
}


@pytest.mark.parametrize("name", FIXED_SIZES)
def test_a_size_that_python_reads_is_guarded(name):
    model = Function(FIXED_SIZES[name])
    module = traced(model, torch.randn(2, 6, 4))
    assert_agrees(module, model, torch.randn(5, 6, 4))
    with pytest.raises(torch.jit.Error, match=f'captured only for inputs where .* because of `"{name}": lambda'):
        module(torch.randn(2, 12, 4))


@pytest.mark.parametrize("name", sorted(FIXED_SIZES.keys() - {"branch"}))
def test_a_guard_may_not_pin_a_dynamic_axis(name):
    with pytest.raises(torchkiln.CaptureError, match=f'`length` would be fixed at 6: .*`"{name}": lambda'):
        traced(Function(FIXED_SIZES[name]), torch.randn(2, 6, 4), dynamic=LENGTH)


def halves(x):
    while x.abs().max() > 1:
        x = x / 2
    return x


def stores_and_reads(m, x):
    m.largest = float(x.max())
    return x / 255 if m.largest > 16 else x


def reads_on_the_other_side(m, x):
    m.largest = float(x.max())
    return x / m.largest if x.max() > 16 else x


FIXED_VALUES = {
    "int": lambda _, x: x * int(x.max()),
    "float": lambda _, x: x if float(x.max()) > 16 else -x,
    "range": lambda _, x: sum(x for _ in range(x.argmax().item() + 1)),
    "reversed": lambda _, x: sum(x * each for each in reversed(x[x > 0].tolist())),
    "iteration": lambda _, x: sum(x[row] for row, _ in (x > 0).nonzero()),
    "numpy": lambda _, x: torch.from_numpy(numpy.sin(x.numpy())) + x,
    "text": lambda _, x: x * {f"task{n}": n for n in range(12)}[f"task{x.argmax().item()}"],
    "stored_and_read": stores_and_reads,
    "read_on_the_other_side": reads_on_the_other_side,
    "while": lambda _, x: halves(x),
}


@pytest.mark.parametrize("name", FIXED_VALUES)
def test_a_guard_on_values_is_a_failure(name):
    with pytest.raises(torchkiln.CaptureError, match=r"value.* at `.*` \(test_decisions.py:\d+\)"):
        traced(Function(FIXED_VALUES[name]), torch.randn(3, 4))
    assert not Path("model.pt").exists()


def test_an_error_that_the_model_catches_is_not_traced_past():
    def tries(_, x):
        try:
            return x.T.view(-1)
        except RuntimeError:
            return x.flatten()

    with pytest.raises(torchkiln.CaptureError, match=r"x\.T\.view"):
        traced(Function(tries), torch.randn(3, 4))


def test_the_way_out_for_a_loop_works():
    loop = torch.jit.script_if_tracing(halves)
    model = Function(lambda _, x: loop(x))
    assert_agrees(traced(model, torch.randn(3, 4)), model, torch.randn(5, 4) * 1000)


def test_layers_keep_their_names_inside_branches(kiln):
    model = small(rescales)
    model = Function(lambda m, x: m.inner(x) if x.size(1) > 1 else x, inner=model)
    traced(model, torch.randn(2, 6, 4), dynamic=LENGTH)
    inputs = [{"name": "x", "shape": ["batch", 4]}]
    artifact = kiln.export(load("model.pt"), stage("trace", module="inner"), input=inputs)
    assert_agrees(artifact, model.inner, torch.randn(3, 4) * 99)


@torch.no_grad()
def test_the_fast_path_of_a_transformer_is_a_side_like_any_other():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    model = Function(lambda m, x, mask: m.encoder(x, src_key_padding_mask=mask), encoder=encoder)
    x, masks = torch.randn(2, 3, 4), torch.tensor([[0, 0, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0]]).bool()
    torchkiln.export(model, (x, masks[:2]), "out.onnx", kind="trace", architecture="model.pt")
    for mask in (masks[:2], masks[1:3], masks[2:]):
        assert_agrees(torch.jit.load("model.pt"), model, x, mask)
        assert error_of(Served("out.onnx")(x, mask), model(x, mask)) < 1e-4


@torch.no_grad()
@pytest.mark.slow
def test_rotary_factors_switch_past_the_original_length():
    from transformers import Phi3Config, Phi3Model

    rope = {"rope_type": "longrope", "rope_theta": 100.0, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    lengths = {"original_max_position_embeddings": 128, "max_position_embeddings": 256, "use_cache": False}
    tokens = {"vocab_size": 50, "pad_token_id": 0, "eos_token_id": 2, "initializer_range": 0.5}
    model = Phi3Model(Phi3Config(**sizes, **lengths, **tokens, rope_parameters={**rope, "factor": 2.0})).eval()
    torchkiln.export(model, torch.randint(50, (2, 8)), "out.onnx", dynamic={"input_ids": {0: "batch", 1: "length"}})
    for length in (1, 128, 129):
        ids = torch.randint(50, (3, length))
        assert error_of(Served("out.onnx")(ids), model(ids).last_hidden_state) < 1e-4
