"""How a checkpoint's keys bind to the model's weights."""

from pathlib import Path

import pytest
import torch
from harness import (
    IMAGE,
    Function,
    Net,
    assert_agrees,
    assert_same_weights,
    capture,
    images,
    load,
    save,
    stage,
    tensor_input,
)
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune


def bound(kiln, checkpoint, **options):
    torch.save(checkpoint, "c.pth")
    kiln.last = kiln.run(load(checkpoint="c.pth", **options), save("out.safetensors"))
    return load_file("out.safetensors")


def refused(kiln, checkpoint, saying, **options):
    torch.save(checkpoint, "c.pth")
    kiln.refuse(load(checkpoint="c.pth", **options), save("out.safetensors"), saying=saying)


def prefixed(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "model._orig_mod.", "a.b."])
def test_wrapper_prefixes(kiln, net, prefix):
    assert_same_weights(bound(kiln, prefixed(prefix, net)), net.state_dict())


@pytest.mark.parametrize("wrapper", ["_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "module"])
def test_wrappers_at_any_depth(kiln, net, wrapper):
    stored = {name.replace("head.", f"head.{wrapper}."): tensor for name, tensor in net.state_dict().items()}
    assert_same_weights(bound(kiln, stored), net.state_dict())


@pytest.mark.parametrize("name", ["net", "module"])
def test_prefix_on_the_model_side(kiln, net, name):
    capture(Function(lambda m, x: getattr(m, name)(x), **{name: Net()}), images(2), "traced")
    assert_same_weights(bound(kiln, net.state_dict()), prefixed(name + ".", net))


def test_entries_outside_the_prefix_are_listed(kiln, net):
    stored = {"state_dict": {**prefixed("model.", net), "loss.weight": torch.ones(5)}}
    assert_same_weights(bound(kiln, stored), net.state_dict())
    assert "loss.weight" in kiln.last.stderr


def test_two_models_need_a_key(kiln, net):
    other = Net()
    stored = {"model_a_state_dict": net.state_dict(), "runs": [{"ema": other.state_dict()}]}
    refused(kiln, stored, ['key = "model_a_state_dict"', 'key = "runs.0.ema"'])
    assert_same_weights(bound(kiln, stored, key="runs.0.ema"), other.state_dict())
    refused(kiln, stored, "did you mean `model_a_state_dict`", key="model_b_state_dict")


@pytest.mark.parametrize("plain", ["", "model."])
def test_two_prefixes_need_a_prefix(kiln, net, plain):
    average = Net()
    stored = {**prefixed(plain, net), **prefixed("ema.", average)}
    refused(kiln, stored, [f'prefix = "{plain}"', 'prefix = "ema."'])
    assert_same_weights(bound(kiln, stored, prefix="ema"), average.state_dict())
    assert_same_weights(bound(kiln, stored, prefix=plain), net.state_dict())


def test_overlay(kiln, net):
    average = {name: tensor.detach() for name, tensor in Net().named_parameters()}
    stored = {"model": net.state_dict(), "ema": {"shadow." + name: tensor for name, tensor in average.items()}}
    weights = bound(kiln, stored, overlay={"key": "ema", "prefix": "shadow."})
    assert_same_weights(weights, {**net.state_dict(), **average})


def test_overlay_from_the_same_dictionary(kiln, net):
    average = {"conv.bias": torch.randn(4)}
    weights = bound(kiln, {**net.state_dict(), "ema.conv.bias": average["conv.bias"]}, overlay={"prefix": "ema."})
    assert_same_weights(weights, {**net.state_dict(), **average})


def test_rename(kiln, net):
    stored = {name.replace("head.", "classifier.layers."): tensor for name, tensor in net.state_dict().items()}
    assert_same_weights(bound(kiln, stored, rename={"classifier.layers": "head"}), net.state_dict())
    refused(kiln, stored, "matches no key", rename={"class": "head"})


def test_every_problem_is_named_at_once(kiln, net):
    stored = {**net.state_dict(), "extra.weight": torch.ones(1), "head.0.bias": torch.ones(12)}
    del stored["conv.bias"], stored["norm.running_var"]
    refused(kiln, stored, ["conv.bias", "norm.running_var", "extra.weight", "`head.0.bias` is [12]", "[16]"])
    refused(kiln, stored, "`head.0.bias` is [12]", strict=False)


def test_not_strict(kiln, net):
    stored = {**net.state_dict(), "extra.weight": torch.ones(1)}
    del stored["conv.bias"]
    expected = {**net.state_dict(), "conv.bias": torch.jit.load("model").conv.bias}
    assert_same_weights(bound(kiln, stored, strict=False), expected)
    assert len(kiln.last.report["warnings"]) == 2
    refused(kiln, {"unrelated": torch.ones(1)}, "no key of the checkpoint", strict=False)


def test_not_strict_drops_no_layer_that_was_only_renamed(kiln, net):
    stored = {name.replace("head.", "classifier."): tensor for name, tensor in net.state_dict().items()}
    refused(kiln, stored, ["`classifier.0.bias` may be the model's `head.0.bias`", "`rename`"], strict=False)
    own_head = {name: tensor for name, tensor in torch.jit.load("model").state_dict().items() if "head" in name}
    assert_same_weights(bound(kiln, stored, strict=False, ignore=["classifier.*"]), net.state_dict() | own_head)


def test_zero3_placeholders(kiln, net):
    refused(
        kiln,
        {"module": {name: torch.empty(0) for name in net.state_dict()}},
        ["`conv.weight` is [0]", "[4, 3, 3, 3]", "ZeRO-3"],
    )


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("name", ["head.2.weight", "norm.running_var"])
def test_a_non_finite_weight(kiln, net, name, value):
    net.state_dict()[name].view(-1)[1] = value
    refused(kiln, net.state_dict(), [name, "not finite"])


def test_a_mask_may_hold_infinity(kiln):
    model = Function(
        lambda m, x: (m.fc(x) + m.mask).softmax(-1), fc=nn.Linear(3, 3), mask=nn.Buffer(torch.eye(3)[0].log())
    )
    capture(model, torch.randn(2, 3), "traced")
    assert_same_weights(bound(kiln, model.state_dict()), model.state_dict())


def test_absent_buffers_keep_their_values(kiln, net):
    architecture = Net()
    architecture.register_buffer("position_ids", torch.arange(4), persistent=False)
    capture(architecture, images(2), "traced")
    stored = net.state_dict()
    del stored["norm.num_batches_tracked"]
    assert_same_weights(bound(kiln, stored), net.state_dict())
    assert "position_ids" in kiln.last.stderr


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 4)
        self.lm_head = nn.Linear(4, 11)
        self.lm_head.weight = self.embed.weight
        self.eval()

    def forward(self, ids):
        return self.lm_head(self.embed(ids))


def test_tied_weights(kiln, kind):
    capture(Tied(), torch.ones(2, 3, dtype=torch.long), kind)
    trained = Tied()
    ids = [tensor_input("ids", "batch", 3, dtype="int64", range=[0, 11])]
    save_model(trained, "recorded")
    for dropped in ("lm_head.weight", "embed.weight"):
        save_file({k: v for k, v in trained.state_dict().items() if k != dropped}, dropped)
    for checkpoint in ("recorded", "lm_head.weight", "embed.weight"):
        artifact = kiln.export(load(checkpoint=checkpoint), stage("trace"), input=ids)
        assert_agrees(artifact, trained, torch.randint(11, (5, 3)))
        assert artifact.embed.weight.data_ptr() == artifact.lm_head.weight.data_ptr()
    refused(kiln, {"embed.weight": trained.embed.weight}, "lm_head.bias")
    refused(kiln, {**trained.state_dict(), "lm_head.weight": torch.ones(11, 4)}, "tied in the model")


def test_gamma_is_an_old_name_unless_the_model_has_one(kiln):
    def make():
        model = Function(
            lambda m, x: m.LayerNorm(x) * m.gamma, LayerNorm=nn.LayerNorm(4), gamma=nn.Parameter(torch.ones(4))
        )
        for parameter in model.parameters():
            nn.init.normal_(parameter)
        return model

    capture(make(), torch.randn(2, 4), "traced")
    weights = make().state_dict()
    stored = {name.replace(".weight", ".gamma").replace(".bias", ".beta"): tensor for name, tensor in weights.items()}
    assert_same_weights(bound(kiln, stored), weights)


REPARAMETRISATIONS = {
    "pruned": lambda layer: prune.l1_unstructured(prune.l1_unstructured(layer, "bias", 1), "weight", 0.5),
    "weight norm": nn.utils.weight_norm,
    "weight norm on axis 2": lambda layer: nn.utils.weight_norm(layer, dim=2),
    "weight norm on no axis": lambda layer: nn.utils.weight_norm(layer, dim=None),
    "parametrized weight norm": parametrizations.weight_norm,
    "spectral norm": nn.utils.spectral_norm,
    "parametrized spectral norm": parametrizations.spectral_norm,
}


@pytest.mark.parametrize("layer", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize("reparametrise", REPARAMETRISATIONS.values(), ids=REPARAMETRISATIONS)
def test_reparametrised_checkpoint_for_a_plain_model(kiln, layer, reparametrise):
    x = torch.randn(2, 4, 9)
    capture(nn.Sequential(layer(4, 4, 3)).eval(), x, "traced")
    trained = nn.Sequential(reparametrise(layer(4, 4, 3)))
    with torch.no_grad():
        for parameter in trained.parameters():
            parameter.add_(torch.randn_like(parameter))
        trained(x)
    torch.save(trained.eval().state_dict(), "c.pth")
    stated = {"weight_norm": ["0"]} if reparametrise is parametrizations.weight_norm else {}
    assert_agrees(kiln.export(load(checkpoint="c.pth", **stated)), trained, x)


def test_old_weight_norm_names_for_a_parametrized_model(kiln):
    x = torch.randn(2, 4)
    capture(nn.Sequential(parametrizations.weight_norm(nn.Linear(4, 3))).eval(), x, "traced")
    trained = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 3)))
    torch.save(trained.state_dict(), "c.pth")
    assert_agrees(kiln.export(load(checkpoint="c.pth")), trained, x)


def test_any_other_parametrization_is_refused(kiln, net):
    parametrize.register_parametrization(net.conv, "weight", nn.Tanh())
    refused(kiln, net.state_dict(), ["conv.parametrizations.weight.original", "Python code"])


def test_a_weight_that_the_trace_baked_in(kiln):
    def make():
        return Function(lambda m, x: x @ m.fc.weight.data.t() + m.fc.bias, fc=nn.Linear(4, 4))

    capture(make(), torch.randn(2, 4), "traced")
    refused(kiln, make().state_dict(), ["baked `fc.weight` in", "test_checkpoint_keys.py:"])


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("table", [torch.zeros, torch.randn])
def test_a_table_that_a_layer_cached_before_the_capture(kiln, kind, table):
    def make(biases, derive):
        model = Function(lambda m, x: x + m.cache["bias"], biases=nn.Parameter(biases))
        model.cache = {"bias": derive(biases)}
        return model

    trained = {"biases": torch.randn(3)}
    capture(make(table(3), lambda biases: biases[[0, 1, 1, 2]]), torch.randn(2, 4), kind)
    refused(kiln, trained, "baked `biases` in")
    capture(make(table(3), lambda biases: biases.exp()), torch.randn(2, 3), kind)
    refused(kiln, trained, "never reads `biases`")


def test_a_frozen_model_takes_no_checkpoint(kiln, net):
    torch.jit.freeze(torch.jit.load("model")).save("model")
    refused(kiln, net.state_dict(), "frozen")
    kiln.run(load(), stage("set-mode"), stage("trace"), save(), input=IMAGE)


@pytest.mark.parametrize("place", ["expect.pt", "check"])
def test_expect_sees_an_outdated_architecture(kiln, net, kind, place):
    x = images(3)
    record = {"inputs": {"x": x}, "outputs": net(x).detach()}
    torch.save(record, "expect.pt")
    torch.save({"model": net.state_dict(), "check": record}, "c.pth")
    architecture = Net()
    capture(architecture.train(kind == "scripted"), images(2), kind)
    assert kiln.run(load(checkpoint="c.pth", expect=place)).metrics("load-checkpoint")["expect_error"] < 1e-6

    architecture.head[1] = nn.GELU()
    capture(architecture, images(2), kind)
    kiln.refuse(load(checkpoint="c.pth", expect=place), save(), input=IMAGE, status=3, saying="out of date")
    assert not Path("out.pt").exists()


def test_expect_compares_dictionaries_by_key(kiln):
    model = Function(lambda m, x: {"b": m.fc(x), "a": x.argmax(1)}, fc=nn.Linear(3, 3))
    x = torch.randn(2, 3)
    capture(model, x, "traced")
    torch.save({"inputs": {"x": x}, "outputs": dict(reversed(model(x).items()))}, "expect.pt")
    kiln.run(load(expect="expect.pt"))
    torch.save({"inputs": {"x": x}, "outputs": {**model(x), "a": x.argmin(1)}}, "expect.pt")
    kiln.refuse(load(expect="expect.pt"), status=3, saying="integer")
