"""prune and remove-reparam, against torch.nn.utils.prune."""

import pytest
import torch
from harness import (
    IMAGE,
    TEST_PLUGINS,
    Function,
    Net,
    assert_agrees,
    assert_same_weights,
    capture,
    images,
    load,
    save,
    save_pruned,
    stage,
    target,
    tensor_input,
)
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parametrizations, prune

TRAINED = load(checkpoint="best.pth"), stage("set-mode")
TRACE, REMOVE = stage("trace"), stage("remove-reparam")


def l1(amount, **options):
    return stage("prune", pruning_fn="l1_unstructured", amount=amount, **options)


def weighted(net):
    return [net.conv, net.norm, net.head[0], net.head[2]]


def matrices(net):
    return [net.conv, net.head[0], net.head[2]]


CASES = {
    "fraction": ([l1(0.3)], lambda net: [prune.l1_unstructured(layer, "weight", 0.3) for layer in weighted(net)]),
    "halves round to even": (
        [l1(0.125), l1(0.5, keys_to_prune="bias", layers_to_prune="head.2")],
        lambda net: [
            [prune.l1_unstructured(layer, "weight", 0.125) for layer in weighted(net)],
            prune.l1_unstructured(net.head[2], "bias", 0.5),
        ],
    ),
    "count": (
        [l1(1, keys_to_prune=["weight", "bias"], layers_to_prune=["head.*"])],
        lambda net: [prune.l1_unstructured(net.head[i], key, 1) for i in (0, 2) for key in ("weight", "bias")],
    ),
    "all": ([l1(1.0, layers_to_prune="conv")], lambda net: prune.l1_unstructured(net.conv, "weight", 1.0)),
    "repeated": (
        [l1(0.5, layers_to_prune="head")] * 2,
        lambda net: [prune.l1_unstructured(net.head[i], "weight", 0.5) for i in (0, 2, 0, 2)],
    ),
    "global": (
        [l1(0.2, layers_to_prune="conv"), l1(0.4, scope="global")],
        lambda net: [
            prune.l1_unstructured(net.conv, "weight", 0.2),
            prune.global_unstructured([(layer, "weight") for layer in weighted(net)], prune.L1Unstructured, amount=0.4),
        ],
    ),
    "structured": (
        [stage("prune", pruning_fn="ln_structured", amount=0.5, dim=0, l_norm=2)],
        lambda net: [prune.ln_structured(layer, "weight", 0.5, 2, 0) for layer in matrices(net)],
    ),
    "mixed": (
        [
            l1(0.3, layers_to_prune="head.2"),
            *[stage("prune", pruning_fn="ln_structured", amount=0.25, dim=-1, l_norm=1, layers_to_prune="head.2")] * 2,
        ],
        lambda net: [
            prune.l1_unstructured(net.head[2], "weight", 0.3),
            *(prune.ln_structured(net.head[2], "weight", 0.25, 1, -1) for _ in range(2)),
        ],
    ),
}


def make_permanent(model):
    for layer in model.modules():
        for name in [name for name, _ in layer.named_parameters(recurse=False) if name.endswith("_orig")]:
            prune.remove(layer, name.removesuffix("_orig"))


@pytest.mark.parametrize("name", CASES)
def test_masks_equal_pytorchs(kiln, net, kind, name):
    capture(Net(), images(2), kind)
    stages, in_python = CASES[name]
    in_python(net)
    targets = [
        target("masked", *stages, save_pruned("masked.pt"), save_pruned("masked.safetensors")),
        target("plain", TRACE, *stages, REMOVE, save_pruned("plain.pt")),
        target("untouched", save("untouched.safetensors")),
    ]
    kiln.run(*TRAINED, target=targets, input=IMAGE)
    assert_same_weights(torch.jit.load("masked.pt").state_dict(), net.state_dict())
    assert_same_weights(load_file("masked.safetensors"), net.state_dict())
    assert_agrees(torch.jit.load("masked.pt"), net, images(5))
    make_permanent(net)
    assert_same_weights(torch.jit.load("plain.pt").state_dict(), net.state_dict())
    assert_agrees(torch.jit.load("plain.pt"), net, images(5))
    assert_same_weights(load_file("untouched.safetensors"), torch.load("best.pth"))


def test_the_report_is_honest_about_size(kiln, net):
    targets = [
        target("dense", TRACE, save("dense.pt")),
        target("sparse", l1(0.5), TRACE, REMOVE, save_pruned("sparse.pt")),
    ]
    result = kiln.run(*TRAINED, target=targets, input=IMAGE)
    pruned, removed = result.metrics("prune"), result.metrics("remove-reparam")
    dense, sparse = result.report["artifacts"]
    assert pruned["sparsity"] == removed["sparsity"] == 0.5
    assert pruned["bytes_before"] == removed["bytes_after"] < pruned["bytes_after"]
    assert sparse["drift"] == pruned["drift"] == removed["drift"] > 0 == dense["drift"]
    assert sparse["bytes"] <= dense["bytes"]
    assert "neither smaller nor faster" in result.stderr and "sparsity 50.0%" in result.stderr


def test_drift_is_the_distance_from_the_unpruned_model(kiln):
    model = nn.Sequential(nn.Linear(8, 8)).eval()
    x = torch.randn(4, 8)
    capture(model, x, "traced")
    torch.save({"x": x}, "x.pt")
    before = model(x)
    prune.l1_unstructured(model[0], "weight", 0.5)
    drift = ((model(x) - before).norm() / before.norm()).item()
    given = {"input": [{"name": "x", "file": "x.pt"}]}
    kiln.refuse(load(), l1(0.5), save(max_error=drift * 0.99), status=3, saying="max_error", **given)
    assert kiln.run(load(), l1(0.5), save(max_error=drift * 1.01), **given).metrics("prune")["drift"] == pytest.approx(
        drift, rel=1e-4
    )


def test_min_agreement_gates_integer_outputs(kiln):
    capture(Function(lambda m, x: m.fc(x).argmax(1), fc=nn.Linear(16, 16)), torch.randn(200, 16), "traced")
    assert kiln.run(load(), l1(0.01), save(min_agreement=0.9)).report["artifacts"][0]["agreement"] > 0.9
    kiln.refuse(load(), l1(0.9), save(min_agreement=0.9), status=3, saying="min_agreement")


@pytest.mark.parametrize(
    "options", [{"pruning_fn": "random_unstructured"}, {"pruning_fn": "random_structured", "dim": 1}]
)
def test_random_masks_follow_the_seed(kiln, options):
    capture(nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 40)).eval(), torch.randn(2, 40), "traced")

    def masks(seed, rounds=1):
        kiln.run(load(), *[stage("prune", amount=0.25, **options)] * rounds, save_pruned("out.safetensors"), seed=seed)
        return [load_file("out.safetensors")[f"{layer}.weight_mask"].clone() for layer in (0, 1)]

    first, second = masks(1)
    assert first.sum() == second.sum() == 1200 and not torch.equal(first, second)
    assert ("dim" in options) == bool((first == first[0]).all())
    assert torch.equal(masks(1)[0], first) and not torch.equal(masks(2)[0], first)
    again = masks(1, rounds=2)[0]
    assert again.sum() == (880 if "dim" in options else 900) and (again <= first).all()


class Parallel(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, x):
        return [layer(x[:, : layer.in_features].to(layer.weight.dtype)) for layer in self.layers]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_exactly_the_smallest_go_at_any_spread_of_values(kiln, dtype):
    sizes = [1, 2, 97, 5000, 70_000]
    model = nn.Sequential(*(nn.Linear(size, 1, bias=False, dtype=dtype) for size in sizes)).eval()
    for layer, spread in zip(model, [1, 1, 20, 1e-4, 3], strict=True):
        layer.weight.data = ((torch.randn(layer.weight.shape) * spread).exp() * (-1) ** layer.in_features).to(dtype)
    capture(Parallel(model), (), "scripted")
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.37), stage("remove-reparam")
    pruned = kiln.export(load(), *pruning, input=[tensor_input("x", 2, 70_000)]).state_dict().values()
    for after, layer in zip(pruned, model, strict=True):
        order = layer.weight.abs().flatten().argsort(stable=True)
        assert torch.equal((after == 0).flatten().nonzero().flatten(), order[: round(0.37 * len(order))].sort().values)


def test_equal_magnitudes_still_give_the_exact_count(kiln):
    model = nn.Sequential(nn.Linear(10, 10)).eval()
    model[0].weight.data = torch.randint(-2, 3, (10, 10)).float()
    capture(model, torch.randn(2, 10), "traced")
    mask = kiln.export(load(), l1(47)).state_dict()["0.weight_mask"].bool()
    magnitudes = model[0].weight.abs()
    assert (~mask).sum() == 47 and magnitudes[~mask].max() <= magnitudes[mask].min()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(12, 6)
        self.lstm = nn.LSTM(6, 6)
        self.head = nn.Linear(6, 12)
        self.head.weight = self.embed.weight
        self.eval()

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0])


@pytest.mark.parametrize("permanent", [True, False])
def test_tied_and_recurrent_weights(kiln, kind, permanent):
    model, ids = Recurrent(), torch.randint(12, (3, 2))
    capture(model, ids, kind, dynamic=())
    stages = load(), l1(0.5, keys_to_prune="weight*"), stage("remove-reparam", enabled=permanent)
    artifact = kiln.export(*stages, input=[tensor_input("ids", 3, 2, dtype="int64", range=[0, 12])])
    for layer, key in [(model.embed, "weight"), (model.lstm, "weight_ih_l0"), (model.lstm, "weight_hh_l0")]:
        prune.remove(prune.l1_unstructured(layer, key, 0.5), key)
    assert_agrees(artifact, model, ids)
    weights = artifact.state_dict()
    for key in ["weight"] if permanent else ["weight_orig", "weight_mask"]:
        assert weights[f"embed.{key}"].data_ptr() == weights[f"head.{key}"].data_ptr()


def test_removing_only_some_masks(kiln, net):
    weights = kiln.export(*TRAINED, l1(0.5), stage("remove-reparam", layers_to_prune="head"), input=IMAGE).state_dict()
    assert [name for name in weights if name.endswith("_mask")] == ["conv.weight_mask", "norm.weight_mask"]


def test_a_masked_artifact_can_be_pruned_further(kiln, net):
    kiln.run(*TRAINED, l1(0.5), save_pruned("masked.pt"), input=IMAGE)
    artifact = kiln.export(load("masked.pt"), l1(0.5), REMOVE, input=IMAGE)
    for layer in weighted(net) * 2:
        prune.l1_unstructured(layer, "weight", 0.5)
    make_permanent(net)
    assert_same_weights(artifact.state_dict(), net.state_dict())
    assert_agrees(artifact, net, images(3))


NORMS = [nn.utils.weight_norm, nn.utils.spectral_norm, parametrizations.weight_norm, parametrizations.spectral_norm]


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("norm", NORMS, ids=lambda norm: f"{norm.__module__}.{norm.__name__}")
def test_captured_norms_are_folded(kiln, kind, norm):
    model, x = nn.Sequential(norm(nn.ConvTranspose1d(4, 4, 3)), norm(nn.Linear(7, 3))), torch.randn(2, 4, 5)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter))
        model(x)
    capture(model.eval(), x, kind)
    artifact = kiln.export(load(), REMOVE, TRACE)
    assert sorted(artifact.state_dict()) == ["0.bias", "0.weight", "1.bias", "1.weight"]
    assert_agrees(artifact, model, x)


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).t()


PARAMETRIZATIONS = {
    "matrix exponential": lambda: parametrizations.orthogonal(nn.Linear(4, 4)),
    "cayley": lambda: parametrizations.orthogonal(nn.Linear(4, 4), orthogonal_map="cayley"),
    "householder": lambda: parametrizations.orthogonal(nn.Linear(4, 7), use_trivialization=False),
    "its own": lambda: nn.utils.parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric()),
}


@pytest.mark.parametrize("name", PARAMETRIZATIONS)
@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_any_parametrization_is_folded(kiln, kind, name):
    def make():
        return Function(lambda m, x: m.layer(x).tanh() + m.layer(-x), layer=PARAMETRIZATIONS[name]())

    trained = make()
    trained.layer.parametrizations.weight.original.data.add_(torch.randn_like(trained.layer.weight).tril(-1))
    torch.save(trained.state_dict(), "best.pth")
    capture(make(), torch.randn(3, 4), kind)
    artifact = kiln.export(load(checkpoint="best.pth"), REMOVE)
    assert sorted(artifact.state_dict()) == ["layer.bias", "layer.weight"]
    assert torch.allclose(artifact.layer.weight, trained.layer.weight, atol=1e-5)
    assert_agrees(artifact, trained, torch.randn(5, 4))


def test_a_pruned_pt2(kiln, net):
    capture(Net(), images(2), "pt2")
    kiln.run(*TRAINED, l1(0.5), REMOVE, save_pruned("out.pt2"))
    for layer in weighted(net):
        prune.l1_unstructured(layer, "weight", 0.5)
    assert_agrees(torch.export.load("out.pt2").module(), net, images(3))


def test_a_plugin_adds_a_pruning_function(kiln, net):
    pruning = stage("prune", pruning_fn="most_negative", amount=10, layers_to_prune="conv")
    artifact = kiln.export(*TRAINED, pruning, input=IMAGE, plugins=[TEST_PLUGINS / "mischief.so"])
    assert torch.equal(
        artifact.conv.weight_mask.bool(), net.conv.weight > net.conv.weight.flatten().kthvalue(10).values
    )


@pytest.mark.parametrize(
    ("pruning", "status", "saying"),
    [
        (l1(1.5), 2, "fraction is at most 1.0"),
        (l1(0.5, dim=0), 2, "does not take `dim`"),
        (
            stage("prune", pruning_fn="ln_structured", amount=1, scope="global"),
            2,
            ["needs `dim`", "needs `l_norm`", "ranked together"],
        ),
        (stage("prune", pruning_fn="l1", amount=1), 2, "`random_structured`"),
        (l1(5), 1, ["only 4", "norm.weight"]),
        (l1(0.5, layers_to_prune="haed"), 1, "did you mean `head`"),
        (l1(0.5, layers_to_prune="drop"), 1, "no layer of `drop`"),
        (l1(0.5, keys_to_prune="wieght"), 1, "did you mean `weight`"),
        (stage("prune", pruning_fn="random_structured", amount=1, dim=0, layers_to_prune="norm"), 1, "norm.weight"),
        (stage("remove-reparam", layers_to_prune="conv"), 1, "nothing to remove"),
    ],
)
def test_mistakes(kiln, net, pruning, status, saying):
    kiln.refuse(load(), pruning, save(), input=IMAGE, status=status, saying=saying)
