"""With no gate stated, a model that its checkpoint or a compression has ruined is not published."""

import functools
import math
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import Function, capture, distance, load, save, stage, target, tensor_input
from onnx_harness import Served
from torch import nn

ROWS = torch.randn(64, 8, generator=torch.Generator().manual_seed(1))
HEADS = {
    "logits": lambda logits: logits,
    "argmax": lambda logits: logits.softmax(1).argmax(1),
    "threshold": lambda logits: (logits > 0).float(),
    "selection": lambda logits: logits[logits > 0],
}


def classifier(head=HEADS["logits"], *, has_outlier=False):
    """One huge activation, which the last layer ignores, leaves int8 no levels for the others."""
    layers = {"hidden": nn.Linear(8, 32), "norm": nn.BatchNorm1d(32), "last": nn.Linear(32, 4, bias=False)}
    model = Function(lambda m, x: head(m.last(m.norm(m.hidden(x)))), **layers)
    if has_outlier:
        model.hidden.bias.data[0], model.last.weight.data[:, 0] = 1e4, 0
    return model


def statuses(kiln, first, branches):
    """Runs each branch as a target, and gives the errors of those that published nothing."""
    result = kiln.attempt(*first, target=[target(name, *stages) for name, stages in branches.items()])
    errors = {error.partition("/")[0]: error for error in result.stderr.split("error: ")[1:]}
    assert {artifact["target"] for artifact in result.report["artifacts"]} == branches.keys() - errors.keys()
    assert result.status == (3 if errors else 0), result.stderr
    return errors


@pytest.mark.parametrize("head", ["logits", "argmax"])
def test_a_checkpoint_whose_outputs_are_useless(kiln, head):
    torchkiln.capture(classifier(HEADS[head]), ROWS, "model")
    state = classifier().state_dict()
    checkpoints = {
        "healthy": state,
        "nan": {**state, "norm.running_var": -torch.ones(32)},
        "overflow": {**state, "hidden.weight": state["hidden.weight"] * 1e30, "norm.weight": torch.full((32,), 1e30)},
        "zeros": {name: torch.zeros_like(value) for name, value in state.items()},
    }
    branches = {}
    for name, checkpoint in checkpoints.items():
        torch.save(checkpoint, name)
        for extension in ("pt", "ckpt"):
            branches[f"{name}.{extension}"] = [load(checkpoint=name), save(f"{name}.{extension}")]
    errors = statuses(kiln, [], branches)
    assert branches.keys() - errors.keys() == {"healthy.pt", "healthy.ckpt"}
    assert "has NaN" in errors["nan.pt"] and "do not depend on the inputs" in errors["zeros.ckpt"]


def test_zeros_in_a_model_of_tokens(kiln):
    model = nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 2))
    torchkiln.capture(model, torch.randint(20, (2, 6)), "model")
    torch.save({name: torch.zeros_like(value) for name, value in model.state_dict().items()}, "zeros")
    kiln.refuse(load(checkpoint="zeros"), save(), status=3, saying="do not depend on the inputs")


def test_one_zeroed_head_among_healthy_outputs(kiln):
    def model():
        return Function(lambda m, x: (m.head(x), m.body(x), torch.ones(3)), head=nn.Linear(8, 4), body=nn.Linear(8, 4))

    torchkiln.capture(model(), ROWS, "model")
    torch.save(model().state_dict(), "healthy")
    torch.save({**model().state_dict(), "head.weight": torch.zeros(4, 8)}, "zeroed")
    branches = {
        "healthy": [load(checkpoint="healthy"), save("healthy.pt")],
        "zeroed": [load(checkpoint="zeroed"), save("zeroed.pt")],
        "meant": [load(checkpoint="zeroed"), save("meant.pt", max_error=0.1)],
    }
    errors = statuses(kiln, [], branches)
    assert errors.keys() == {"zeroed"} and "output[0] does not depend" in errors["zeroed"]


def test_a_flaw_that_the_captured_model_shares_is_no_ruin(kiln):
    def masked():
        return classifier(lambda logits: logits.masked_fill(torch.arange(4) == 0, -torch.inf))

    torchkiln.capture(masked(), ROWS, "model")
    torch.save(masked().state_dict(), "best.pth")
    assert kiln.run(load(checkpoint="best.pth"), stage("quantize"), save()).report["warnings"] == []


def test_nan_on_generated_inputs_hides_no_drift(kiln):
    def of_roots(**options):
        return Function(lambda m, x: m.body(x.sqrt()), body=classifier(**options))

    capture(of_roots(has_outlier=True), ROWS, "traced")
    branches = {"float": [save()], "int8": [stage("quantize"), save("int8.pt")]}
    errors = statuses(kiln, [load()], branches)
    assert errors.keys() == {"int8"} and "the drift from the reference is" in errors["int8"]


def test_outputs_that_are_only_nan_verify_nothing(kiln):
    model = Function(lambda m, x: m.body((x - 9).log()), body=classifier())
    capture(model, ROWS, "traced")
    kiln.refuse(load(), save(), status=3, saying=["only NaN", "`range`"])
    torch.jit.freeze(torch.jit.load("model").eval()).save("frozen")
    kiln.refuse(load("frozen"), save(), input=[tensor_input("x", "batch", 8)], status=3, saying="only NaN")
    artifact = kiln.export(load(), input=[{"name": "x", "range": [10, 20]}])
    assert distance(artifact(ROWS + 20), model(ROWS + 20)) < 1e-4


def test_some_nan_in_the_captured_model_does_not_excuse_all(kiln):
    def model():
        return Function(lambda m, x: (m.body(x).log(), x.exp()), body=classifier())

    capture(model(), ROWS, "traced")
    torch.save({**model().state_dict(), "body.norm.running_var": -torch.ones(32)}, "best.pth")
    kiln.refuse(load(checkpoint="best.pth"), save(), status=3, saying="output[0] is only NaN")


@pytest.mark.parametrize("head", HEADS)
def test_large_drift_needs_a_stated_gate(kiln, head):
    torchkiln.capture(classifier(HEADS[head], has_outlier=True), ROWS, "model", dynamic={})
    int8 = stage("quantize")
    branches = {
        "default": [int8, save("default.pt")],
        "stated": [int8, save("stated.pt", max_error=100)],
        "spared": [stage("quantize", exclude=["last"]), save("spared.pt")],
        "pruned after": [
            stage("quantize", max_error=0.1),
            stage("prune", pruning_fn="l1_unstructured", amount=0.9),
            save("after.pt"),
        ],
    }
    errors = statuses(kiln, [load()], branches)
    assert errors.keys() == {"default", "pruned after"}
    assert all(words in errors["default"] for words in ("most are `last`", "max_error", "min_agreement", "evaluate"))


def test_only_a_threshold_makes_evaluate_a_gate(kiln):
    torchkiln.capture(classifier(has_outlier=True), ROWS, "model")
    torch.save({"inputs_0": ROWS}, "data.pt")
    scoring = {"data": "data.pt", "metric": "agreement"}
    branches = {
        "measured": [stage("evaluate", **scoring), save("measured.pt")],
        "gated": [stage("evaluate", min=0.01, **scoring), save("gated.pt")],
    }
    assert statuses(kiln, [load(), stage("quantize")], branches).keys() == {"measured"}
    kiln.refuse(load(), save(min_agreement=0.9), saying="can gate nothing")


def test_a_threshold_that_can_never_apply_is_an_error(kiln):
    Path("model").touch()
    evaluate = functools.partial(stage, "evaluate", data="model")
    idle = [
        [evaluate(max_drop=1)],
        [evaluate(min=0)],
        [evaluate(metric="cosine", min=-1)],
        [stage("benchmark", min_speedup=0)],
        [save("a.pt", min_agreement=0)],
        [save("b.pt", tolerance=0.1, verify=False)],
        [save("h.pt", tolerance=math.inf)],
        [save("i.pt", max_error=math.inf)],
        [stage("quantize", max_error=math.inf)],
    ]
    late = [[save("c.pt"), evaluate(min=0.9)], [save("d.pt"), stage("benchmark", min_speedup=2)]]
    valid = [
        [save("e.pt"), evaluate(), stage("benchmark")],
        [save("f.pt"), evaluate(min=0.9), save("g.pt")],
        [evaluate(metric="cosine", min=0), evaluate(metric="mse", max_drop=5)],
    ]
    for branches in (idle, late):
        targets = [target(f"t{n}", *stages) for n, stages in enumerate([*branches, *valid])]
        kiln.refuse(load(), target=targets, status=2, saying=f"has {len(branches)} mistakes")


def test_a_bound_on_floats_does_not_stand_for_one_on_integers(kiln):
    torchkiln.capture(classifier(lambda logits: (logits * 9).long(), has_outlier=True), ROWS, "model")
    kiln.refuse(load(), stage("quantize"), save(max_error=0.1), saying="can gate nothing")
    kiln.refuse(load(), stage("quantize", max_error=0.5), save(), status=3, saying="of the integer outputs agree")


@pytest.mark.parametrize("seed", range(2))
def test_an_offset_of_the_logits_hides_no_changed_class(kiln, seed):
    torch.manual_seed(seed)
    offset = 10 ** (2 + 2 * seed)
    torchkiln.capture(classifier(lambda logits: logits + offset, has_outlier=True), ROWS, "model")
    branches = {"script": [save(max_error=0.05)], "onnx": [stage("onnx"), save("out.onnx", max_error=0.05)]}
    assert statuses(kiln, [load(), stage("quantize")], branches).keys() == branches.keys()


HIDING_HEADS = {
    "a masked class": lambda logits: logits.masked_fill(torch.arange(4) == 0, -1e9),
    "an added mask": lambda logits: logits - 1e4 * (torch.arange(logits.size(0))[:, None] % 2),
    "boxes beside scores": lambda logits: torch.cat([0 * logits + torch.arange(4) * 200, logits.sigmoid()], 1),
}


@pytest.mark.parametrize("head", HIDING_HEADS)
def test_large_values_hide_no_drift_of_the_small_ones(kiln, head):
    torchkiln.capture(classifier(HIDING_HEADS[head]), ROWS, "healthy")
    torchkiln.capture(classifier(HIDING_HEADS[head], has_outlier=True), ROWS, "sensitive")
    branches = {
        name: [load(model=name), stage("quantize"), save(f"{name}.pt", max_error=0.05)]
        for name in ("healthy", "sensitive")
    }
    assert statuses(kiln, [], branches).keys() == {"sensitive"}


@pytest.mark.parametrize("dynamic", [None, {}])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_constant_batch_at_capture_hides_no_ruin(kiln, value, dynamic):
    def model():
        return Function(lambda m, x: m.last(x - value) + 1, last=nn.Linear(8, 4))

    torchkiln.capture(model(), torch.full((2, 8), value), "model", dynamic=dynamic)
    torch.save(model().state_dict(), "healthy")
    torch.save({name: torch.zeros_like(weight) for name, weight in model().state_dict().items()}, "zeros")
    branches = {name: [load(checkpoint=name), save(f"{name}.pt")] for name in ("healthy", "zeros")}
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.9)
    branches["pruned"] = [load(checkpoint="healthy"), pruning, save("pruned.pt")]
    errors = statuses(kiln, [], branches)
    assert errors.keys() == {"zeros", "pruned"}
    assert "do not depend on the inputs" in errors["zeros"] and "the drift from the reference is" in errors["pruned"]


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
def test_constant_ids_or_pixels_at_capture_hide_no_zeroed_weights(kiln, dtype):
    if dtype == torch.int64:
        model = nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 2))
    else:
        model = Function(lambda m, x: m.last(x / 255), last=nn.Linear(4, 2))
    torchkiln.capture(model, torch.zeros(2, 3, 4, dtype=dtype), "model")
    torch.save({name: torch.zeros_like(value) for name, value in model.state_dict().items()}, "zeros")
    kiln.refuse(load(checkpoint="zeros"), save(), status=3, saying="do not depend on the inputs")


def test_drift_rests_on_more_than_a_batch_of_two(kiln):
    """The model is sensitive only where the two rows' values meet, which they never do in the batch."""
    model = Function(lambda m, x: x + m.gate((x[:, :1] * x[:, 1:]).relu()), gate=nn.Linear(1, 2, bias=False))
    nn.init.constant_(model.gate.weight, 5)
    torchkiln.capture(model, torch.tensor([[1.5, -1.5], [-1.5, 1.5]]), "model", dynamic={})
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=1.0)
    kiln.refuse(load(), pruning, save(), status=3, saying="the drift from the reference is")


def test_the_int8_pipeline_of_init_copes_with_an_outlier(kiln):
    model = classifier(has_outlier=True)
    torchkiln.capture(model, ROWS, "model.pt2")
    pipeline = kiln.call("init", "model.pt2", "--format", "onnx", "--int8").stdout
    for smooth, in_float in ("true", []), ("false", ["last"]):
        Path("kiln.toml").write_text(pipeline.replace("smooth = true", f"smooth = {smooth}"))
        result = kiln.call("run", "kiln.toml", "--report", "report.json")
        assert (result.status, result.metrics("quantize")["exclude"]) == (0, in_float)
        assert distance(Served("out/model.onnx")(ROWS)[0], model(ROWS)) < 0.1
