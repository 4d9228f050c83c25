"""What a capture proves: that it follows a checkpoint, forgets no state, takes every input, and is right at size 1."""

import copy
import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchkiln
from deciding_models import LENGTH, centres, rescales, small
from harness import Function, assert_agrees, capture, load, shell, stage
from onnx_harness import Served, error_of
from test_decisions import guards_of
from torch import nn
from torch.nn import functional

both_ways = pytest.mark.parametrize("way", ["trace", "export"])
X = torch.arange(12.0).view(3, 4).sin()


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)


class Cached(Small):
    cache = None

    def forward(self, x):
        if self.cache is None:
            self.cache = functional.softplus(self.layer.weight).detach()
        return functional.linear(x, self.cache)


class CachedByName(Small):
    def __init__(self):
        super().__init__()
        self.tables = {}

    def forward(self, x):
        if "cpu" not in self.tables:
            self.tables["cpu"] = self.layer.weight.exp()
        return x @ self.tables["cpu"]


@both_ways
@pytest.mark.parametrize("build", [Cached, CachedByName])
def test_a_cache_from_an_earlier_run_follows_the_checkpoint(kiln, build, way):
    model, trained = build().eval(), build().eval()
    before = model(X)
    torchkiln.capture(model, X, "model", kind=way)
    torch.save(trained.state_dict(), "best.pth")
    assert_agrees(kiln.export(load(checkpoint="best.pth")), trained, X)
    assert model(X).equal(before)


class MadeAtEval(Small):
    def train(self, mode=True):
        self.lengths = None if mode else self.layer.weight.detach().norm(dim=1)
        return super().train(mode)

    def forward(self, x):
        return self.layer(x) / self.lengths


class MadeAtLoad(Small):
    def __init__(self):
        super().__init__()
        self.register_buffer("lengths", self.layer.weight.detach().norm(dim=1), persistent=False)
        self.register_load_state_dict_post_hook(MadeAtLoad.measure)

    def measure(self, _keys):
        self.lengths.copy_(self.layer.weight.norm(dim=1))

    def forward(self, x):
        return self.layer(x) / self.lengths


class RenewedByTraining(Small):
    def __init__(self):
        super().__init__()
        self.is_stale = True

    def forward(self, x):
        if self.training or self.is_stale:
            self.lengths, self.is_stale = self.layer.weight.detach().norm(dim=1), False
        return self.layer(x) / self.lengths


class MergedAtEval(Small):
    def __init__(self):
        super().__init__()
        self.change = nn.Parameter(torch.zeros(4, 4))

    def train(self, mode=True):
        if mode != self.training:
            self.layer.weight.data += -self.change if mode else self.change
        return super().train(mode)

    def forward(self, x):
        return self.layer(x) + x @ self.change.T if self.training else self.layer(x)


class Viewing(Small):
    def __init__(self):
        super().__init__()
        self.columns = self.layer.weight.detach().T

    def forward(self, x):
        return x @ self.columns


class OnTheOtherSide(MadeAtEval):
    def forward(self, x):
        return super().forward(x) if x.max() > 1e6 else x


class FromIntegers(Small):
    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.tensor([2, 0, 3, 1]))

    def train(self, mode=True):
        self.inverse = self.order.argsort()
        return super().train(mode)

    def forward(self, x):
        return x[:, self.inverse]


class ThroughNumPy(Small):
    def forward(self, x):
        return x @ torch.from_numpy(self.layer.weight.detach().numpy() * 2)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (MadeAtEval, "`lengths` is computed from the weights"),
        (MadeAtLoad, "`lengths` is computed from the weights"),
        (RenewedByTraining, "`lengths` is computed from the weights"),
        (MergedAtEval, r"`eval\(\)` changes `layer.weight`"),
        (Viewing, "`columns` is computed from the weights|a constant in it"),
        (OnTheOtherSide, "`lengths` is computed from the weights"),
        (FromIntegers, "a constant in it"),
        (ThroughNumPy, "from_numpy"),
    ],
)
def test_a_capture_that_would_not_follow_is_refused(build, cause):
    model = build().eval()
    model(X)
    with pytest.raises(torchkiln.CaptureError, match=f"(?s)would not follow a checkpoint.*({cause}).*torchkiln.export"):
        torchkiln.capture(model, X, "model.pt")
    assert not Path("model.pt").exists()


def test_such_a_model_is_still_published_with_its_own_weights():
    model = MergedAtEval()
    nn.init.normal_(model.change)
    assert_agrees(torchkiln.export(model, X, load=True), model, X)
    with pytest.raises(torchkiln.CaptureError, match="would not follow"):
        torchkiln.export(model, X, "out.pt", architecture="model.pt")


def slides(m, x):
    m.recent = torch.cat([m.recent[1:], x.mean(0, keepdim=True)])
    return x - m.recent.mean(0)


def appends(m, x):
    m.history.append(x.mean(0))
    return x - sum(m.history)


def warms_up(m, x):
    m.calls += 1
    return x if m.calls < 1000 else -x


def skips_a_beat(m, x):
    m.helper.total += 1
    return x if m.helper.total % 100 else -x


def waits_for_history(m, x):
    m.history.append(1)
    return x if len(m.history) < 9 else -x


def remembers_a_peak(m, x):
    if x.max() > 1e6:
        m.calls = x.max()
    return x + m.calls


def updates_a_helper(m, x):
    m.helper.total = m.helper.total + x.sum()
    return x + m.helper.total


@pytest.mark.parametrize(
    "function", [slides, appends, warms_up, skips_a_beat, waits_for_history, remembers_a_peak, updates_a_helper]
)
def test_state_between_calls_is_found_and_left_alone(function):
    state = {"recent": torch.zeros(3, 4), "history": deque(maxlen=9), "calls": 0, "helper": SimpleNamespace(total=0)}
    model = Function(function, **copy.deepcopy(state))
    with pytest.raises(torchkiln.CaptureError, match=r"(?s)(keeps state between calls|counts its calls).*in a buffer"):
        torchkiln.export(model, X, "out.pt")
    assert repr({name: getattr(model, name) for name in state}) == repr(state)


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x - self.mean.mul_(0.5).add_(x.mean(0))


def test_state_in_a_buffer_is_kept():
    model = Running()
    artifact = torchkiln.export(model, X, load=True)
    for x in torch.randn(3, 2, 4):
        assert_agrees(artifact, model, x)


@dataclass(frozen=True)
class Frames:
    x: torch.Tensor
    scale: float = 2.0


class Slotted:
    __slots__ = ("scale", "x")

    def __init__(self, x):
        self.x, self.scale = x, 2.0


@both_ways
@pytest.mark.parametrize("build", [Frames, Slotted, lambda x: SimpleNamespace(x=x, scale=2.0)])
@torch.no_grad()
def test_the_tensors_of_an_object_become_inputs(build, way):
    model = small(lambda m, x, frames: m.layer(x) + frames.x * frames.scale)
    torchkiln.export(model, (X, build(X + 1)), "out.onnx", kind=way)
    served, x, other = Served("out.onnx"), torch.randn(5, 4), torch.randn(5, 4)
    assert served.inputs == ["inputs_0", "inputs_1.x"]
    assert error_of(served(x, other), model(x, build(other))) < 1e-5


class Masked(Small):
    def forward(self, batch):
        return self.layer(batch["x"] if batch.get("mask") is None else batch["x"] * batch["mask"])


@both_ways
def test_a_member_that_was_fixed_is_not_accepted_later(way):
    model = Masked()
    artifact = torchkiln.export(model, ({"x": X, "mask": None},), kind=way, load=True)
    assert_agrees(artifact, model, {"x": X})
    with pytest.raises(torch.jit.Error, match="just the keys 'x'"):
        artifact({"x": X, "mask": X})


def is_special_when_long(m, x):
    return m.layer(x).flip(1) if x.size(0) == 1 and x.size(1) > 20 else m.layer(x)


@pytest.mark.parametrize(
    ("function", "condition", "shape"),
    [
        (centres, "length != 1", (2, 1, 4)),
        (is_special_when_long, "batch != 1", (1, 30, 4)),
        (lambda m, x: m.layer(x) if x.size(1) <= 16 else x, "length <= 16", (2, 17, 4)),
    ],
)
def test_an_export_guards_the_side_that_it_lacks(kiln, function, condition, shape):
    model = small(function)
    torchkiln.capture(model, torch.randn(2, 6, 4), "model.pt2", dynamic=LENGTH)
    assert [guard["condition"] for guard in guards_of("model.pt2")] == [condition]
    for artifact in (kiln.export(load("model.pt2"), stage("trace")), torch.export.load("model.pt2").module()):
        assert_agrees(artifact, model, torch.randn(3, 9, 4))
        with pytest.raises(Exception, match=f"{condition}, because of `.*x.size|Guard failed"):
            artifact(torch.randn(shape))


def test_an_export_takes_size_one_where_that_is_right(kiln):
    model = small(lambda m, x: functional.scaled_dot_product_attention(x, x, x, is_causal=bool(x.size(1) > 1)))
    torchkiln.capture(model, torch.randn(2, 6, 4), "model.pt2", dynamic=LENGTH)
    assert guards_of("model.pt2") == []
    assert_agrees(kiln.export(load("model.pt2")), model, torch.randn(1, 1, 4))


def test_a_capture_falls_back_as_export_does():
    model = small(lambda _, x: x.roll(x.size(0), 1))
    assert torchkiln.capture(model, X, "model.pt").kind == "export"


def test_a_pt2_is_always_an_exported_program():
    with pytest.raises(torchkiln.CaptureError, match=r"(?s)decides on its inputs' values at `if x.abs.*--as trace"):
        torchkiln.capture(small(rescales), X, "model.pt2")
    with pytest.raises(torchkiln.KilnError, match="always an exported program"):
        torchkiln.export(small(rescales), X, "out.onnx", kind="trace", architecture="model.pt2")
    assert list(Path().iterdir()) == []


def test_one_message_when_every_kind_fails():
    with pytest.raises(torchkiln.CaptureError) as raised:
        torchkiln.export(Function(lambda _, x: x * int(x.max())), X, "out.onnx")
    cause, hint = str(raised.value).splitlines()
    assert "x * int(x.max())" in cause and "`.item()`" in hint
    model = Function(lambda _, x: x * x.max().item())
    assert_agrees(torchkiln.export(model, X, load=True), model, X * 9)


def test_the_command_gives_no_traceback_for_the_users_own_error():
    Path("net.py").write_text("def build():\n    return {}['depth']\n")
    done = shell("kiln capture net.py:build")
    assert (done.returncode, done.stderr) == (1, "error: KeyError: 'depth'\n  at `return {}['depth']` (net.py:2)\n")


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid() if x.max() < 9 else x


def test_a_function_with_its_own_gradient_is_traced_through():
    model = small(lambda m, x, swish=Swish.apply: swish(m.layer(x)))
    artifact = torchkiln.export(model, X, kind="trace", load=True)
    for x in (torch.randn(5, 4), torch.randn(5, 4) * 99):
        assert_agrees(artifact, model, x)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("batch_first", [False, True])
def test_an_export_keeps_the_length_of_any_recurrent_layer(layer, batch_first):
    options = {"proj_size": 2} if layer is nn.LSTM else {}
    model = Function(lambda m, x: m.rnn(x), rnn=layer(3, 4, 2, batch_first=batch_first, bidirectional=True, **options))
    torchkiln.capture(model, torch.randn(2, 5, 3), "m.pt2", dynamic={"inputs_0": {0: "first", 1: "second"}})
    assert_agrees(torch.export.load("m.pt2").module(), model, torch.randn(4, 9, 3))


def test_a_member_that_was_none_in_a_program_made_by_hand_stays_none(kiln):
    model = Masked()
    artifact = kiln.export(load(capture(model, ({"x": X, "mask": None},), "pt2")))
    assert_agrees(artifact, model, {"x": X, "mask": None})
    with pytest.raises(torch.jit.Error, match=r"`batch\.mask` was fixed to None"):
        artifact({"x": X, "mask": X})


@torch.no_grad()
def test_an_export_can_round_a_size():
    def pads(_, x):
        length = x.size(1)
        return functional.pad(x, (0, 0, math.ceil(length / 3), math.floor(length * 0.4) + math.ceil(length * 0.25)))

    model = Function(pads)
    torchkiln.export(model, torch.randn(2, 6, 4), "out.onnx", dynamic=LENGTH, architecture="model.pt2")
    for x in (torch.randn(2, length, 4) for length in range(3, 14)):
        assert_agrees(torch.export.load("model.pt2").module(), model, x)
        assert error_of(Served("out.onnx")(x), model(x)) == 0


def test_a_scalar_integer_is_an_input_too():
    model = small(lambda m, x, step: m.layer(x) * step)
    assert_agrees(torchkiln.export(model, (X, torch.tensor(3)), load=True), model, X, torch.tensor(7))
