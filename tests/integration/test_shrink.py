"""`shrink`, and `prune` with coupled channels, against the eager model with the same zeros."""

import random

import pytest
import torch
from harness import Function, assert_agrees, capture, load, save, stage, target, tensor_input
from onnx_harness import assert_serves, serve
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from zoo import enliven

IMAGES = {"input": [tensor_input("x", "batch", 3, 8, 8)]}


def coupled(amount=0.5, **options):
    return stage("prune", pruning_fn="ln_structured", l_norm=2, amount=amount, coupled=True, **options)


def shapes(artifact):
    return {name.removesuffix(".weight"): tuple(each.shape) for name, each in artifact.state_dict().items()}


def silence(layer, channels, bias=0.0):
    layer.weight.data[channels] = 0
    if layer.bias is not None:
        layer.bias.data[channels] = bias


def shrunk(kiln, model, kind="traced", shape=(3, 8, 8)):
    capture(model.eval(), torch.randn(2, *shape), kind)
    saving = save(), stage("onnx"), save("out.onnx")
    kiln.last = kiln.run(load(), stage("shrink"), *saving, input=[tensor_input("x", "batch", *shape)])
    artifact, x = torch.jit.load("out.pt"), torch.randn(5, *shape)
    assert_agrees(artifact, model, x)
    assert_serves(serve("out.onnx"), model, x)
    return shapes(artifact)


class Mixed(nn.Module):
    """A norm, a residual sum, a concatenation, a depthwise and a grouped convolution, a gate, a view and an MLP."""

    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.inner, self.outer = nn.Conv2d(16, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.side, self.depthwise = nn.Conv2d(3, 16, 1), nn.Conv2d(32, 32, 3, 2, groups=32)
        self.squeeze, self.excite = nn.Linear(32, 8), nn.Linear(8, 32)
        self.wide, self.grouped = nn.Conv2d(32, 16, 1), nn.Conv2d(16, 8, 1, groups=2)
        self.hidden, self.head = nn.Linear(72, 12), nn.Linear(12, 5)

    def forward(self, x):
        y = functional.relu(self.norm(self.stem(x)), inplace=True)
        y = y + self.outer(functional.silu(self.inner(y)))
        y = self.depthwise(torch.cat([y, self.side(x)], 1))
        batch, channels, _, _ = y.size()
        y = y * self.excite(self.squeeze(y.mean((2, 3))).relu()).sigmoid().view(batch, channels, 1, 1)
        y = self.grouped(self.wide(y).tanh()) / y.size(1)
        return self.head(functional.gelu(self.hidden(y.view(-1, 72))))


def test_coupled_channels_all_go(kiln, kind):
    x = torch.randn(6, 3, 8, 8)
    capture(enliven(Mixed(), (x,)).eval(), x, kind)
    targets = [
        target("masked", save("masked.pt", max_error=9)),
        target("small", stage("shrink"), save(max_error=9), stage("onnx"), save("out.onnx", max_error=9)),
    ]
    kiln.run(load(), coupled(), target=targets, **IMAGES)
    masked, artifact = torch.jit.load("masked.pt"), torch.jit.load("out.pt")
    wanted = {"stem": (8, 3, 3, 3), "norm.running_var": (8,), "outer": (8, 4, 3, 3), "depthwise": (16, 1, 3, 3)}
    wanted |= {"excite": (16, 4), "grouped": (4, 4, 1, 1), "hidden": (6, 36), "head": (5, 6)}
    assert wanted.items() <= shapes(artifact).items() and not any("mask" in name for name in shapes(artifact))

    eager, state = Mixed().eval(), masked.state_dict()
    state |= {name[:-5]: state[name] * state[name[:-4] + "mask"] for name in state if name.endswith("_orig")}
    assert not eager.load_state_dict(state, strict=False).missing_keys
    assert_agrees(artifact, eager, x)
    assert_serves(serve("out.onnx"), eager, x)


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, 20))])
def test_any_zeros_preserve_the_outputs(kiln, seed):
    chance = random.Random(seed)
    model = enliven(Mixed(), (torch.randn(6, 3, 8, 8),))
    for weight in model.parameters():
        for axis in range(min(weight.dim(), 2) if weight.size(0) > 5 else 0):
            slices = weight.data.transpose(0, axis)
            slices[chance.sample(range(len(slices)), int(len(slices) * chance.choice([0, 0.3, 0.6])))] = 0
    shrunk(kiln, model)
    assert kiln.last.metrics("shrink")["removed_channels"]


def test_constants_go_into_the_next_bias_where_that_is_exact(kiln, kind):
    convolutions = nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, 1, bias=False), nn.BatchNorm2d(6), nn.Conv2d(6, 4, 3, padding=1)
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(256, 8), nn.GELU(), nn.Linear(8, 3))
    silence(model[0], [0, 1], bias=0.7)
    silence(model[2], [2])
    silence(model[2], [4, 5], bias=0.3)
    prune.ln_structured(model[5], "weight", 3, 2, 0)
    if kind == "scripted":
        prune.remove(model[5], "weight")
    sizes = shrunk(kiln, model, kind)
    assert [sizes[name][:2] for name in "01357"] == [(4, 3), (5, 4), (4, 5), (5, 256), (3, 5)]
    (left,) = kiln.last.metrics("shrink")["left_channels"]
    assert (left["weight"], left["channels"], "`3` pads or" in left["reason"]) == ("1.weight", 2, True)


def test_groups_stay_of_one_size_or_go_whole(kiln):
    model = nn.Sequential(nn.Conv2d(3, 12, 1), nn.Conv2d(12, 12, 3, groups=3), nn.GroupNorm(6, 12), nn.Conv2d(12, 2, 1))
    silence(model[0], [0, 1, 2, 5, 7])
    model[3].weight.data[:, [8, 9, 10, 11, 0, 1, 4]] = 0
    sizes = shrunk(kiln, model)
    assert (sizes["0"][0], sizes["1"][:2], sizes["2"]) == (4, (8, 2), (8,))
    assert "must stay of one size" in kiln.last.stderr


def test_a_script_may_have_branches(kiln):
    model = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, 1), nn.Upsample(scale_factor=2.0), nn.Conv2d(6, 2, 1))
    silence(model[0], [1, 2])
    assert shrunk(kiln, model, "scripted")["0"][0] == 4


def overwritten(m, x):
    y = m.a(x)
    y[:, :, 0] += x[:, :1, 0]
    return m.b(y)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m, x: m.b(m.a(x).softmax(1)), "softmax"),
        (lambda m, x: m.b(functional.layer_norm(m.a(x).movedim(1, -1), [6]).movedim(-1, 1)), "needs all"),
        (lambda m, x: (y := m.a(x), m.b(y)), "the model returns them"),
        (lambda m, x: m.b(m.a(x)) * m.a.weight.std(), "another use"),
        (lambda m, x: m.b(m.a(x) + x.mean(1, keepdim=True)), "nothing proves"),
        (overwritten, "left 2 pruned channels"),
    ],
)
def test_what_must_stay_is_explained(kiln, function, reason):
    model = Function(function, a=nn.Conv2d(3, 6, 1), b=nn.Conv2d(6, 2, 1))
    silence(model.a, [1, 2])
    assert shrunk(kiln, model)["a"][0] == 6 and reason in kiln.last.stderr


def test_rounding_further_rounds_and_mistakes(kiln):
    capture(nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 40), nn.Linear(40, 2)), torch.ones(2, 4), "pt2")
    stages = coupled(0.3, round_to=8), coupled(3, layers_to_prune=["2"]), stage("shrink"), stage("quantize")
    result = kiln.run(load(), *stages, save(max_error=9))
    assert result.metrics("shrink")["removed_channels"] == {"0.weight": 24, "2.weight": 19}
    mistakes = {
        "add `coupled = true`": [stage("prune", pruning_fn="l1_unstructured", amount=0.5, round_to=8)],
        "does not rank whole channels": [stage("prune", pruning_fn="l1_unstructured", amount=0.5, coupled=True)],
        "cannot cut quantized weights": [stage("quantize"), stage("shrink")],
    }
    targets = [target(f"t{n}", *each, save(f"{n}.pt")) for n, each in enumerate(mistakes.values())]
    kiln.refuse(load(), target=targets, status=2, saying=mistakes)
    kiln.refuse(load(), coupled(1.0), save(), saying="would leave none")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["resnet18", "resnext50_32x4d", "mobilenet_v3_small", "efficientnet_b0", "densenet121", "regnet_y_400mf", "vgg11"],
)
def test_the_networks_of_torchvision_halve(kiln, name):
    import torchvision

    x = torch.randn(4, 3, 64, 64)
    capture(enliven(torchvision.models.get_model(name, num_classes=10), (x,)).eval(), x, "traced")
    targets = [
        target("masked", stage("remove-reparam"), save("masked.pt", max_error=1e9)),
        target("small", stage("shrink"), save(max_error=1e9)),
    ]
    result = kiln.run(load(), coupled(0.3), target=targets, input=[tensor_input("x", "batch", 3, 64, 64)])
    assert_agrees(torch.jit.load("out.pt"), torch.jit.load("masked.pt"), x)
    whole, small = (each["bytes"] for each in result.report["artifacts"])
    assert small < 0.56 * whole
