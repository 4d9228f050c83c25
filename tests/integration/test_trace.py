"""Entry points, inputs, symbolic sizes, branches and devices."""

import zipfile
from typing import NamedTuple

import numpy as np
import pytest
import torch
from harness import (
    TEST_PLUGINS,
    Function,
    Net,
    assert_agrees,
    capture,
    distance,
    images,
    load,
    save,
    stage,
    target,
    tensor_input,
)
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

ROWS = [tensor_input("x", "batch", 4)]


class Towers(nn.Module):
    """It has no forward."""

    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Linear(4, 3), nn.Dropout())
        self.right = nn.Linear(5, 3)
        self.eval()

    @torch.jit.export
    def score(
        self, a, b, scale: float = 1.0, mode: str = "dot", shift: Tensor | None = None, axes: list[int] | None = None
    ):
        product = self.left(a) * self.right(b) * scale
        if shift is not None:
            product = product + shift
        if axes is not None:
            product = product.flip(axes)
        return product.sum(1) if mode == "dot" else product


TOWERS = [tensor_input("b", "batch", 5), tensor_input("a", "batch", 4)]


def test_method_with_inputs_by_name_and_fixed_arguments(kiln):
    model = Towers()
    capture(model, (), "scripted")
    fixed = {"scale": 2, "mode": "all", "shift": [1.0, 2.0, 3.0], "axes": [1]}
    artifact = kiln.export(
        load(), stage("set-mode"), stage("trace", method_name="score", predict_params=fixed), input=TOWERS
    )
    assert [argument.name for argument in artifact.forward.schema.arguments] == ["self", "a", "b"]
    expected = lambda a, b: model.score(a, b, 2.0, "all", torch.tensor([1.0, 2.0, 3.0]), [1])  # noqa: E731
    assert_agrees(artifact, expected, torch.randn(6, 4), torch.randn(6, 5))


def test_each_target_has_its_own_entry_point(kiln):
    model = Towers()
    capture(model, (), "scripted")
    sides = {"left": "a", "right": "b"}
    targets = [
        target(side, stage("trace", module=side, input_key=key), save(f"{side}.pt")) for side, key in sides.items()
    ]
    kiln.run(load(), stage("set-mode"), target=targets, input=TOWERS)
    assert_agrees(torch.jit.load("left.pt"), model.left, torch.randn(6, 4))
    assert_agrees(torch.jit.load("right.pt"), model.right, torch.randn(6, 5))
    assert list(torch.jit.load("left.pt").state_dict()) == ["0.weight", "0.bias"]


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({}, ["no method `forward`", "`score`"]),
        ({"module": "lefft"}, "did you mean `left`"),
        ({"module": "left"}, ["2 inputs", "input_key"]),
        ({"method_name": "score", "input_key": "a"}, "no input gives the argument `b"),
        ({"method_name": "score", "predict_params": {"scael": 1}}, "did you mean `scale`"),
        ({"method_name": "score", "predict_params": {"scale": "big"}}, "`scale` takes float"),
    ],
)
def test_a_wrong_entry_point(kiln, options, saying):
    capture(Towers(), (), "scripted")
    kiln.refuse(load(), stage("trace", **options), save(), input=TOWERS, saying=saying)


def test_a_submodule_of_any_kind_of_file(kiln, net, kind):
    capture(Net(), images(2), kind)
    artifact = kiln.export(load(checkpoint="best.pth"), stage("trace", module="head"), input=ROWS)
    assert_agrees(artifact, net.head, torch.randn(7, 4))


class Reversing(nn.Module):
    def forward(self, a, b):
        return b.exp() - a


class Splitting(nn.Module):
    def forward(self, x):
        first = x.exp()
        return x.sin(), first


def test_a_traced_layer_whose_order_is_lost(kiln):
    model = Function(lambda m, x: m.join(*m.split(x)), split=Splitting(), join=Reversing())
    capture(model, torch.randn(2, 4), "traced")
    kiln.refuse(load(), stage("trace", module="split"), input=ROWS, saying=["2 outputs", "--as script"])
    kiln.refuse(load(), stage("trace", module="join"), saying="2 arguments")


def test_a_traced_method(kiln):
    class Product(Towers):
        def score(self, a, b):
            return self.left(a) * self.right(b)

    model = Product()
    torch.jit.trace_module(model, {"score": (torch.randn(2, 4), torch.randn(2, 5))}).save("model")
    artifact = kiln.export(load(), stage("trace", method_name="score"), input=TOWERS)
    kiln.run(load(checkpoint="model"), stage("set-mode"), stage("remove-reparam"), save("weights.safetensors"))
    assert_agrees(artifact, model.score, torch.randn(6, 4), torch.randn(6, 5))


class Branching(nn.Module):
    def forward(self, x):
        for row in range(x.size(0)):
            x = x + x[row].mean() / 9
        if x.size(0) > 4:
            x = x * 3
        return x.sin() if x.sum() > 0 else x.cos()


def test_scripted_branches_and_loops_survive(kiln):
    capture(Branching().eval(), (), "scripted")
    artifact = kiln.export(load(), stage("trace"), input=ROWS)
    for x in (torch.rand(1, 4), -torch.rand(1, 4), torch.rand(6, 4), -torch.rand(6, 4)):
        assert_agrees(artifact, Branching(), x)


class Pair(NamedTuple):
    values: Tensor
    scale: float


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.vocabulary = {"a": 1, "é": 2}
        self.calls = 0

    def forward(
        self, texts: list[str], batch: dict[str, Tensor], pair: Pair, more: list[Tensor], mask: Tensor | None = None
    ):
        self.calls += 1
        ids = torch.tensor([self.vocabulary.get(text, 0) for text in texts])
        total = batch["u"] + batch["v"] * pair.values * pair.scale + more[1] * self.calls
        if mask is not None:
            total = total * mask
        return {"ids": ids, "total": total}, [text + "!" for text in texts], mask


def test_structured_inputs_and_outputs(kiln):
    model = Structured().eval()
    capture(model, (), "scripted")
    members = ["batch.u", "batch.v", "pair.values", "more.0", "more.1", "mask"]
    inputs = [{"name": "texts", "value": ["a", "b"], "shape": ["n"]}, {"name": "pair.1", "value": 2}]
    artifact = kiln.export(load(), stage("trace"), input=inputs + [tensor_input(name, "n") for name in members])
    u, v = torch.randn(2, 3)
    for mask in (u, None):
        assert_agrees(artifact, model, ["é", "z", "a"], {"u": u, "v": v}, Pair(v, 0.5), [u, v], mask)


@torch.jit.interface
class Block(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


def double_input(layer, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] * 2,)


def add_input(layer, inputs: tuple[Tensor], output: Tensor):
    return output + inputs[0]


class Dynamic(nn.Module):
    fixed: Block

    def __init__(self):
        super().__init__()
        self.fixed = nn.Linear(4, 4)
        self.experts = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
        self.register_forward_pre_hook(double_input)
        self.register_forward_hook(add_input)
        self.eval()

    def forward(self, x):
        expert: Block = self.experts[x.size(0) % 2]
        return self.fixed.forward(torch.jit.wait(torch.jit.fork(torch.neg, expert.forward(x))))


def test_hooks_interfaces_and_computed_indices(kiln):
    capture(Dynamic(), (), "scripted")
    trained = Dynamic()
    torch.save(trained.state_dict(), "best.pth")
    artifact = kiln.export(load(checkpoint="best.pth"), stage("trace"), input=ROWS)
    for batch in (4, 5):
        assert_agrees(artifact, trained, torch.randn(batch, 4))


BAKED = {
    "view that fails": lambda m, x: m.fc(x.view(int(x.size(0)), -1)),
    "view that runs": lambda m, x: m.fc(x).view(int(x.size(0)), -1).softmax(1),
    "unrolled loop": lambda m, x: torch.stack([m.fc(x[i]) for i in range(x.size(0))]),
}


@pytest.mark.parametrize(
    ("name", "batch"), [(name, batch) for name in BAKED for batch in (1, 2, 4) if (name, batch) != ("unrolled loop", 1)]
)
def test_an_axis_that_the_trace_fixed_fails_by_name(kiln, name, batch):
    capture(Function(BAKED[name], fc=nn.Linear(4, 4)), torch.randn(batch, 4), "traced")
    kiln.refuse(load(), stage("trace"), save(), input=ROWS, status=3, saying=["`batch`", "test_trace.py:"])


def test_a_transformer_layer_traced_at_a_batch_of_one(kiln):
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    capture(model, torch.randn(1, 5, 4), "traced")
    artifact = kiln.export(load(), stage("trace"), input=[tensor_input("x", "batch", "length", 4)])
    assert_agrees(artifact, model, torch.randn(3, 7, 4))


def test_a_branch_on_a_length_that_the_trace_lost_is_found_by_expect(kiln):
    model, short = Function(lambda m, x: m.fc(x) if x.size(0) > 3 else -m.fc(x), fc=nn.Linear(4, 4)), torch.randn(2, 4)
    capture(model, torch.randn(5, 4), "traced")
    torch.save({"inputs": short, "outputs": model(short).detach()}, "expect.pt")
    kiln.refuse(load(expect="expect.pt"), status=3, saying="expect")


def test_an_axis_that_the_export_fixed_fails_by_name(kiln):
    capture(Net(), images(2), "pt2", dynamic=(0,))
    kiln.refuse(load(), save(), input=[tensor_input("x", "batch", 3, "height", 6)], status=3, saying="`height`")


@pytest.mark.parametrize(
    ("axes", "tried"), [({"side": 16}, True), ({"side": [16, 48]}, True), ({"side": [16, 17]}, False)]
)
def test_second_sizes_that_the_model_accepts(kiln, axes, tried):
    model = Function(lambda m, x: x + functional.interpolate(functional.avg_pool1d(x, 16), scale_factor=16.0))
    capture(model, torch.randn(2, 1, 32), "traced")
    result = kiln.attempt(load(), save(), input=[tensor_input("x", "batch", 1, "side")], axes=axes)
    assert result.status == (0 if tried else 3)


class Picky(nn.Module):
    def forward(self, ids, x):
        assert ids.dtype == torch.int32 and bool((ids >= 5).all()) and bool((ids < 9).all()), "other ids"
        assert x.size(0) == ids.size(0) and x.size(0) >= 3 and bool((x >= 100).all()), "other x"
        return ids * x


@pytest.mark.parametrize("file", ["batch.npz", "batch.safetensors", "batch.pt", "x.npy"])
def test_inputs_from_files_are_extended(kiln, file):
    capture(Picky().eval(), (), "scripted")
    x = torch.rand(3) + 100
    np.savez("batch.npz", features=x.numpy())
    np.save("x.npy", x.numpy())
    save_file({"features": x}, "batch.safetensors")
    torch.save({"features": x}, "batch.pt")
    inputs = [tensor_input("ids", "n", dtype="int32", range=[5, 9]), tensor_input("x", "n", file=file)]
    if file != "x.npy":
        kiln.refuse(load(), save(), input=inputs, saying=["no entry `x`", "features"])
        inputs[1]["key"] = "features"
    kiln.run(load(), save(), input=inputs)
    kiln.refuse(
        load(),
        save(),
        input=[tensor_input("ids", "n", dtype="int32"), inputs[1]],
        saying=["other ids", "test_trace.py:"],
    )


def positions(m, x):
    table = torch.tensor([1.0, 2.0, 3.0, 4.0]).to(x.device)
    return m.fc(x) * table + torch.arange(x.size(0), device=x.device)[:, None] + torch.zeros(4).to(x.device)


def as_if_captured_on_cuda(path):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    changes = {
        b'torch.device("cpu")': b'torch.device("cuda:0")',
        b'"type": "cpu", "index": null': b'"type": "cuda", "index": 0',
    }
    assert any(old in content for old in changes for content in entries.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            for old, new in changes.items():
                content = content.replace(old, new) if name.endswith((".py", ".json")) else content
            archive.writestr(
                name, content.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0") if name.endswith(".pkl") else content
            )


@pytest.mark.parametrize("on_cuda", [False, True])
@pytest.mark.parametrize("traces", [True, False])
@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_no_device_is_baked_in(kiln, kind, traces, on_cuda):
    model = Function(positions, fc=nn.Linear(4, 4))
    capture(model, torch.randn(2, 4), kind)
    if on_cuda:
        as_if_captured_on_cuda("model")
    artifact = kiln.export(load(), stage("trace", enabled=traces), input=ROWS)
    assert_agrees(artifact, model, torch.randn(5, 4))
    for name, parameter in artifact.fc.named_parameters():  # As `to` does, which leaves constants behind.
        setattr(artifact.fc, name, parameter.to("meta"))
    assert artifact(torch.empty(5, 4, device="meta")).is_meta


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True)
        self.eval()

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)


@pytest.mark.parametrize("kind", ["scripted", "traced"])
def test_packed_sequences(kiln, kind):
    capture(Packed(), (torch.randn(2, 5, 4), torch.tensor([3, 5])), kind)
    trained = Packed()
    torch.save(trained.state_dict(), "best.pth")
    inputs = [tensor_input("x", "batch", "time", 4), tensor_input("lengths", "batch", value=[2, 1])]
    artifact = kiln.export(load(checkpoint="best.pth"), stage("trace"), input=inputs)
    assert_agrees(artifact, trained, torch.randn(4, 7, 4), torch.tensor([3, 7, 1, 4]))


class Custom(nn.Module):
    def forward(self, x):
        return torch.ops.kiln_test.shifted_square(x, 1.5)


@pytest.fixture(scope="module")
def custom_operator():
    library = torch.library.Library("kiln_test", "DEF")
    library.define("shifted_square(Tensor x, float shift) -> Tensor")
    library.impl("shifted_square", lambda x, shift: (x + shift) ** 2, "CompositeExplicitAutograd")
    yield
    del library


def test_op_libraries(kiln, kind, custom_operator):
    capture(Custom().eval(), torch.randn(2, 4), kind)
    kiln.refuse(load(), save(), input=ROWS, saying=["kiln_test::shifted_square", "op_libraries"])
    artifact = kiln.export(load(), stage("trace"), input=ROWS, op_libraries=[TEST_PLUGINS / "operators.so"])
    assert_agrees(artifact, Custom(), torch.randn(5, 4))


@pytest.mark.parametrize("stages", [[], [stage("trace")]])
def test_a_python_float_in_a_trace_does_not_widen_integers_to_float64(kiln, stages):
    """Stock PyTorch cannot run this file once it has been saved and loaded."""

    def forward(net, x):
        return net.layer((x > 0).long() * 0.5), x.mean() / 3.0, x[:, : (x.size(0) * 0.7).long()]

    model = Function(forward, layer=nn.Linear(9, 2))
    capture(model, torch.randn(3, 9), "traced")
    artifact, x = kiln.export(load(), *stages, input=[tensor_input("x", "batch", 9)]), torch.randn(10, 9)
    assert distance(artifact(x), (model.layer((x > 0) * 0.5), x.mean() / 3, x[:, :7])) < 1e-6


def test_a_pool_over_the_whole_of_a_traced_length_fixes_it(kiln):
    def forward(net, x):
        features = net.conv(x)
        return functional.max_pool1d(features, features.size(2))

    capture(Function(forward, conv=nn.Conv1d(4, 2, 3)), torch.randn(2, 4, 9), "traced")
    inputs = [tensor_input("x", "batch", 4, "steps")]
    kiln.refuse(
        load(),
        stage("trace"),
        save(),
        input=inputs,
        axes={"steps": 9},
        status=3,
        saying=["`steps`", "takes it to be 7"],
    )
