"""The importer of exported programs, and the "pt2" format."""

import json
import zipfile

import pytest
import torch
from harness import Function, Net, assert_agrees, assert_same_weights, capture, images, load, save, stage, tensor_input
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim
from torch.nn import functional

TRACE = stage("trace")


def write_through_view(m, x):
    y = x.clone()
    y[:, 1] += 2
    y.view(-1).masked_fill_(y.view(-1) < 0, float("-inf"))
    y[:, 2:-1] = 0
    return y.exp()


def without_grad(m, x):
    with torch.no_grad():
        y = m.fc(x)
    return y + 1


def under_autocast(m, x):
    with torch.autocast("cpu", torch.bfloat16):
        y = m.fc(x)
        with torch.autocast("cpu", enabled=False):
            z = m.fc(y.float())
        return y, z, m.fc(z)


def by_data(m, x):
    count = (x[:, 0] > 0).sum().item()
    torch._check(count >= 0)
    return torch.arange(count), x[x > 0], x.nonzero(), x * x.max().item()


PROGRAMS = {
    "numbers for tensors": lambda m, x: (
        x + 1,
        2 - x,
        2 / x,
        x // 2,
        x % 2,
        2**x,
        x.long() * 0.5,
        x.long() / 2,
        torch.div(x, 3, rounding_mode="trunc"),
        torch.where(x > 0, x, 0),
        torch.add(2, x),
    ),
    "flags for numbers": lambda m, x: (
        torch.full((x.size(0),), True),
        (x > 0).masked_fill(x > 1, False),
        (x > 0).eq(True),
        (x > 0) & True,
        (x > 0) + True,
        torch.where(x > 0, True, False),
        (x > 0).clone().fill_(True),
    ),
    "size arithmetic": lambda m, x: (
        x.reshape(x.size(0) * 2, -1),
        x.new_ones((x.size(0) + 1) // 2),
        x / x.size(0) ** 0.5,
        x * (-x.size(0) % 3),
        x.new_ones(torch.sym_max(x.size(0), 4)),
        x.size(0) ** 2,
        x.size(0) / 4,
        x.numel(),
        x.new_ones(torch.sym_int(x.size(0) * 1.5)),
    ),
    "lists and tuples": lambda m, x: (
        x.chunk(2, 1),
        x.split([1, 3], 1),
        x.unbind(1)[2],
        x.topk(2)[1],
        x.max(1)[0],
        torch.cat([x, x]),
        x[:, torch.tensor([3, 0])],
        torch.einsum("ab,cb->ac", x, x),
    ),
    "defaults and options": lambda m, x: (
        x.std(1, correction=0),
        x.sum(),
        x.mean(None),
        x.softmax(1, torch.float64),
        x.round(decimals=1),
        functional.gelu(x, approximate="tanh"),
        functional.pad(x, (1, 2), value=3),
        x.to(torch.int8),
        x.view(torch.int32),
        x.clamp(min=0),
        torch.linalg.norm(x, dim=1),
        x.T,
        functional.interpolate(x[None], scale_factor=2),
    ),
    "complex": lambda m, x: torch.view_as_real(torch.fft.rfft(x) * 2j),
    "writes through views": write_through_view,
    "sizes from data": by_data,
    "cond": lambda m, x: torch.cond(x.sum() > 0, lambda t: m.fc(t), lambda t: t.cos(), (x,)),
    "cond on a size": lambda m, x: torch.cond(x.size(0) > 4, lambda t: (t + 1, t * 2), lambda t: (t - 1, t / 2), (x,)),
    "while_loop": lambda m, x: while_loop(
        lambda i, t: t.abs().sum() < 99, lambda i, t: (i + 1, t * 2 + m.fc.bias / 99), (torch.tensor(0), x)
    ),
    "map": lambda m, x: map_rows(lambda row, bias: row.softmax(0) + bias, x, m.fc.bias),
    "scan": lambda m, x: scan(lambda carry, row: (carry / 2 + row, carry * row), torch.zeros(4), x),
    "grad mode": without_grad,
    "autocast": under_autocast,
    "nested outputs": lambda m, x: {"list": [x + 1, x + 2], "pair": (x + 3, None), "deep": {"n": 7, "x": x + 4}},
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(kiln, name):
    model = Function(PROGRAMS[name], fc=nn.Linear(4, 4)).requires_grad_(False)
    capture(model, torch.randn(3, 4), "pt2")
    artifact = kiln.export(load(), TRACE)
    for x in (torch.randn(5, 4), torch.rand(7, 4) + 0.1, -torch.rand(6, 4) - 0.1):
        assert_agrees(artifact, model, x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.randn(4))
        self.register_buffer("scale", torch.randn(4), persistent=False)
        self.offset = torch.randn(4)

    def forward(self, x):
        self.total += x.sum(0)
        x.mul_(2)
        return x * self.scale + self.total + self.offset


@pytest.mark.parametrize("decomposed", [False, True])
def test_mutated_buffers_and_inputs(kiln, decomposed):
    model = Counter()
    program = torch.export.export(model, (torch.randn(2, 4),))
    torch.export.save(program.run_decompositions() if decomposed else program, "model.pt2")
    torch.save(model.state_dict(), "best.pth")
    artifact = kiln.export(load("model.pt2", "best.pth"), TRACE)
    for _ in range(3):
        ours = torch.randn(2, 4)
        theirs = ours.clone()
        assert torch.allclose(artifact(ours), model(theirs)) and torch.equal(ours, theirs)


def test_a_decomposed_network(kiln, net):
    program = torch.export.export(Net(), (images(2),), dynamic_shapes=({0: Dim("batch")},)).run_decompositions()
    torch.export.save(program, "model.pt2")
    assert_agrees(kiln.export(load("model.pt2", "best.pth"), stage("set-mode"), TRACE), net, images(5))


class Keywords(nn.Module):
    def forward(self, pair, twice, batch, unused=None, *, mask):
        return (pair[0] + pair[1][0] * batch["v"] - batch["u"]) * mask * (2 if twice else 1)


def test_keyword_nested_and_constant_inputs(kiln):
    def arguments(n):
        a, b, c, d = torch.randn(4, n).unbind()
        return (a.clone(), [b.clone()]), True, {"u": c.clone(), "v": d.clone()}

    capture(Keywords(), arguments(2), "pt2", kwargs={"mask": torch.randn(2), "unused": None})
    (pair, _, batch), mask = arguments(5), torch.randn(5)
    expected = Keywords()(pair, True, batch, mask=mask)
    assert torch.equal(kiln.export(load(), TRACE)(pair, batch, mask=mask), expected)

    named = [tensor_input(name, "n") for name in ("mask", "batch.v", "batch.u", "pair.1.0", "pair.0")]
    untraced = kiln.export(load(), input=named)
    assert torch.equal(untraced(pair, True, batch, mask=mask), expected)
    with pytest.raises(torch.jit.Error, match="`twice` was fixed"):
        untraced(pair, False, batch, mask=mask)
    kiln.refuse(load(), stage("trace", predict_params={"twice": False}), saying="`twice` was fixed")


@pytest.mark.parametrize(
    ("function", "dim", "good", "bad"),
    [
        (lambda m, x: x + 1, Dim("n", min=3, max=6), 3, 7),
        (lambda m, x: x + 1, Dim("n", min=4, max=9), 9, 3),
        (lambda m, x: x + 1, 2 * Dim("n"), 10, 7),
        (lambda m, x: x + 1 if x.size(0) % 2 == 0 else x, Dim.AUTO, 10, 7),
        (lambda m, x: x + 1 if x.size(0) > 4 else x, Dim.AUTO, 10, 4),
        (lambda m, x: x + 1, Dim.STATIC, 6, 7),
    ],
)
def test_the_artifact_refuses_sizes_that_export_ruled_out(kiln, function, dim, good, bad):
    capture(Function(function), torch.randn(6), "pt2", dynamic_shapes=(({0: dim},),))
    artifact = kiln.export(load(), TRACE)
    assert_agrees(artifact, Function(function), torch.randn(good))
    with pytest.raises(torch.jit.Error, match="inputs_0"):
        artifact(torch.randn(bad))


@pytest.mark.parametrize("is_many", [lambda b, n: n % (b * n) != 0, lambda b, n: b * (n // 2 - 1) != n // 2 - 1])
def test_a_guard_that_only_rules_out_a_batch_of_one_is_dropped(kiln, is_many):
    model = Function(lambda _, x: x.transpose(0, 1).reshape(-1, 4) if is_many(*x.shape[:2]) else x.flatten(0, 1))
    capture(model, torch.randn(3, 8, 4), "pt2", dynamic=(0, 1))
    assert_agrees(kiln.export(load(), TRACE), model, torch.randn(1, 7, 4))


def test_a_guard_on_an_integer_argument_is_kept(kiln):
    model = Function(lambda _, x, n: x * n if n != 1 else -x)
    capture(model, (torch.randn(4), 3), "pt2", dynamic_shapes=((None, Dim.DYNAMIC),))
    artifact = kiln.export(load(), TRACE)
    assert_agrees(artifact, model, torch.randn(4), 5)
    with pytest.raises(torch.jit.Error, match="inputs_1"):
        artifact(torch.randn(4), 1)


def test_the_range_of_an_integer_argument_is_kept(kiln):
    model = Function(lambda _, x, n: x * n if n < 9 else -x)
    capture(model, (torch.randn(4), 3), "pt2", dynamic_shapes=((None, Dim.DYNAMIC(max=8)),))
    with pytest.raises(torch.jit.Error, match="inputs_1"):
        kiln.export(load(), TRACE)(torch.randn(4), 9)


def test_autocast_for_another_device_changes_nothing(kiln, monkeypatch):
    def product(_, x):
        with torch.autocast("xpu", torch.bfloat16):
            return x @ x.t()

    monkeypatch.setattr(torch.xpu, "is_available", lambda: True)
    monkeypatch.setattr(torch.xpu, "is_bf16_supported", lambda *_, **__: True)
    capture(Function(product), torch.randn(3, 4), "pt2")
    assert_agrees(kiln.export(load(), TRACE), Function(product), torch.randn(5, 4))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x, mask):
        return {"states": self.fc(x).view(x.size(0) * 2, 2), "count": mask.sum(1)}


@pytest.mark.parametrize("preserved", [True, False])
def test_a_submodule_with_several_inputs(kiln, preserved):
    def both(m, x):
        outputs = m.encoder1(x.view(x.size(0), 4) + 1, mask=x > 0)
        return outputs["count"].sum() + outputs["states"]

    model = Function(both, encoder1=Encoder())
    capture(model, torch.randn(3, 4), "pt2", preserve_module_call_signature=("encoder1",) if preserved else ())
    stages = load(), stage("trace", module="encoder1")
    if preserved:
        assert_agrees(kiln.export(*stages), model.encoder1, torch.randn(5, 4), torch.randn(5, 4) > 0)
    else:
        kiln.refuse(*stages, saying='preserve_module_call_signature=("encoder1",)')


def test_layers_keep_their_names_and_types(kiln, net):
    capture(Net(), images(2), "pt2")
    types = {name: layer.original_name for name, layer in kiln.export(load(), TRACE).named_modules()}
    assert types == {name: type(layer).__name__ for name, layer in net.named_modules()}


def test_a_capture_without_data(kiln, net):
    capture(Net().to("meta"), images(2).to("meta"), "pt2")
    kiln.refuse(load(), saying=["without data", "conv.weight"])
    assert_agrees(kiln.export(load(checkpoint="best.pth"), TRACE), net, images(5))
    kiln.run(load(checkpoint="best.pth"), save("out.pt2"))
    assert_agrees(torch.export.load("out.pt2").module(), net, images(5))


@pytest.mark.parametrize(
    ("version", "remedy"), [((7, 3), "torch 2.6 or later"), ((8, 99), "upgrade kiln"), ((9, 0), "upgrade kiln")]
)
def test_other_schemas_are_refused(kiln, version, remedy):
    capture(Net(), images(2), "pt2", "source")
    with zipfile.ZipFile("source") as old, zipfile.ZipFile("model", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                content = json.dumps(
                    {**json.loads(content), "schema_version": {"major": version[0], "minor": version[1]}}
                )
            new.writestr(name, content)
    kiln.refuse(load(), saying=["{}.{}".format(*version), "8.20", remedy])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_saving_a_pt2_with_new_weights(kiln, net, layout):
    capture(Net().to(memory_format=layout), images(2).to(memory_format=layout), "pt2")
    kiln.run(load(checkpoint="best.pth"), stage("set-mode"), TRACE, save("out.pt2", metadata={"run": "7"}))
    files = {"run": ""}
    program = torch.export.load("out.pt2", extra_files=files)
    assert (files["run"], sorted(files)) == ("7", ["kiln-signature.json", "run"])
    assert_same_weights(program.state_dict, net.state_dict())
    assert program.state_dict["conv.weight"].is_contiguous(memory_format=layout)
    assert_agrees(program.module(), net, images(5))


def test_saving_a_pt2_with_ties_views_and_constants(kiln):
    def make():
        flat = torch.randn(40)
        model = Function(lambda m, x: m.counter(m.b(m.a(x))), a=nn.Linear(4, 4), b=nn.Linear(4, 4), counter=Counter())
        model.a.weight = model.b.weight = nn.Parameter(flat[3:19].view(4, 4).t())
        model.a.bias = nn.Parameter(flat[20:28:2])
        return model

    architecture, trained = make(), make()
    trained.counter.scale, trained.counter.offset = architecture.counter.scale, architecture.counter.offset
    with torch.no_grad():
        capture(architecture, torch.randn(2, 4), "pt2")
    torch.save(trained.state_dict(), "best.pth")
    kiln.run(load(checkpoint="best.pth"), save("out.pt2"))
    assert_agrees(torch.export.load("out.pt2").module(), trained, torch.randn(5, 4))


def test_a_pt2_needs_its_graph_unchanged(kiln, net):
    kiln.refuse(load(), save("out.pt2", verify=False), saying="came from a .pt2")
    capture(Net(), images(2), "pt2")
    kiln.refuse(load(), stage("trace", module="head"), save("out.pt2"), saying="graph unchanged")
