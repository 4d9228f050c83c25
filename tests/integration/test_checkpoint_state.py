"""All that a checkpoint says takes effect, or the run stops."""

import json
import os
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import assert_agrees, assert_same_weights, load, save, stage, target
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import parametrizations

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def net():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)).eval()


def outcomes(kiln, cases, path="out.ckpt"):
    """Runs each checkpoint with its options, as a target. Gives the errors, and publishes `NAME-out.ckpt`."""
    targets = []
    for name, (checkpoint, options) in cases.items():
        torch.save(checkpoint, f"{name}.pth")
        targets.append(target(name, load(checkpoint=f"{name}.pth", **options), save(f"{name}-{path}")))
    errors = kiln.attempt(target=targets).stderr.split("error: ")[1:]
    found = {error.partition("/")[0]: error for error in errors}
    assert {name for name in cases if Path(f"{name}-{path}").exists()} == cases.keys() - found.keys()
    return found


def published(name):
    return torch.load(f"{name}-out.ckpt", weights_only=True)["model_state_dict"]


class Tempered(nn.Linear):
    def __init__(self, temperature=1.0):
        super().__init__(4, 2)
        self.state = {"temperature": temperature, "history": [torch.ones(2), None]}

    def forward(self, x):
        return super().forward(x) / self.state["temperature"]

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        self.state = state


@pytest.mark.parametrize("path", ["model.pt", "model.pt2"])
def test_extra_state(kiln, path):
    torchkiln.capture(nn.Sequential(Tempered()), X, path)
    os.rename(path, "model")
    same, other = nn.Sequential(Tempered()), nn.Sequential(Tempered(2.5))
    proof = {"state": other.state_dict(), "expect": {"inputs": X, "outputs": other(X).detach()}}
    errors = outcomes(
        kiln,
        {
            "same": ({f"module.{key}": value for key, value in same.state_dict().items()}, {}),
            "other": (other.state_dict(), {"strict": False}),
            "absent": (dict(same.named_parameters()), {}),
            "ignored": (other.state_dict(), {"ignore": ["*_extra_state"]}),
            "disproved": (proof, {"expect": "expect"}),
        },
    )
    assert errors.keys() == {"other", "absent", "disproved"}
    assert "`0._extra_state`" in errors["other"]
    other.load_state_dict(published("same"))
    assert_agrees(other, same, X)


class Gain(nn.Module):
    """Version 1 stored half of the gain."""

    _version = 2

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        return x * self.gain + x

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "gain"] = state[prefix + "gain"] * 2
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class Renaming(nn.Linear):
    _version = 3

    def _load_from_state_dict(self, state, prefix, *rest):
        if prefix + "kernel" in state:
            state[prefix + "weight"] = state.pop(prefix + "kernel")
        super()._load_from_state_dict(state, prefix, *rest)


def test_layer_versions(kiln):
    model, trained = (nn.Sequential(Gain(), Renaming(4, 2)) for _ in range(2))
    torchkiln.capture(model, X, "model")
    assert not model[0].gain.any()
    nn.init.normal_(trained[0].gain)
    old, partly = trained.state_dict(), trained.state_dict()
    old._metadata["0"]["version"] = 1
    del partly._metadata["1"]
    cases = {"old": old, "unversioned": dict(old), "wrapped": nn.DataParallel(trained).state_dict(), "partly": partly}
    errors = outcomes(kiln, {name: (state, {}) for name, state in cases.items()})
    assert errors.keys() == {"old", "unversioned"}
    assert "version 1 of the layer `0`" in errors["old"]
    assert published("wrapped")._metadata == trained.state_dict()._metadata
    model.load_state_dict(published("wrapped"))
    assert_agrees(model, trained, X)


def test_what_belongs_to_a_loaded_layer_is_never_dropped(kiln):
    torchkiln.capture(net(), X, "model")
    state, one, lax = net().state_dict(), torch.ones(1), {"strict": False}
    narrow = {**state, "0.weight": state["0.weight"].to(torch.float8_e4m3fn)}
    errors = outcomes(
        kiln,
        {
            "scale": ({**narrow, "0.weight_scale": one}, lax),
            "apart": ({"model": narrow, "scales": {"0": one}}, lax),
            "lora": ({**state, "2.lora_A.weight": one}, lax),
            "strict": ({**state, "2.lora_A.weight": one}, {}),
            "ignored": ({**state, "2.steps": one}, {"ignore": ["*.steps"]}),
            "head": ({**state, "3.weight": one}, lax),
            "unscaled": (narrow, {}),
            "numbers": ({"model": narrow, "scales": {"0.weight": 0.5}}, {}),
            "trainer": ({"model": narrow, "scaler": {"scale": 65536.0}}, {}),
            "adapter": ({"model": state, "lora": {"2.A": torch.ones(1, 4)}}, {"key": "model"}),
            "merged": ({"model": state, "lora": {"2.A": torch.ones(1, 4)}}, {"ignore": ["lora"]}),
        },
    )
    assert errors.keys() == {"scale", "apart", "lora", "strict", "numbers", "adapter"}
    assert not any("strict = false" in error for error in errors.values())
    assert_same_weights(published("head"), state)


def test_what_lies_beside_the_tensors_of_a_safetensors_file_is_not_dropped(kiln):
    torchkiln.capture(net(), X, "model")
    state = net().state_dict()
    narrow = {**state, "0.weight": state["0.weight"].to(torch.float8_e4m3fn)}
    save_file(narrow, "narrow.safetensors", metadata={"scales": '{"0.weight": 0.5}'})
    kiln.refuse(load(checkpoint="narrow.safetensors"), save("out.ckpt"), saying="`scales` looks like a scale")
    os.mkdir("saved")
    save_file(state, "saved/model.safetensors")
    save_file(net().state_dict(), "saved/ema.safetensors")
    kiln.refuse(load(checkpoint="saved"), save("out.ckpt"), saying=["ema.safetensors", "an average"])
    kiln.run(load(checkpoint="saved/model.safetensors"), save("own-out.ckpt"))
    assert_same_weights(published("own"), state)


def test_a_persistent_buffer_must_be_there(kiln):
    model = net()
    model.register_buffer("mean", torch.zeros(4))
    model.register_buffer("positions", torch.arange(4), persistent=False)
    torchkiln.capture(model, X, "model")
    without = {
        key: {k: v for k, v in model.state_dict().items() if k != key} for key in ("mean", "1.num_batches_tracked")
    }
    errors = outcomes(kiln, {key: (state, {}) for key, state in without.items()})
    assert errors.keys() == {"mean"} and "missing from the checkpoint: `mean`" in errors["mean"]


def test_an_average_is_not_passed_over(kiln):
    torchkiln.capture(net(), X, "model")
    state, average = net().state_dict(), {name: value.detach() for name, value in net().named_parameters()}
    moments = {"state": {0: {"exp_avg": torch.ones(4, 4), "exp_avg_sq": torch.ones(4, 4)}}}
    errors = outcomes(
        kiln,
        {
            "named": ({"model": state, "slow": average}, {}),
            "listed": ({"model": state, "ema": {"shadow_params": list(average.values())}}, {}),
            "overlaid": ({"model": state, "slow": average}, {"overlay": {"key": "slow"}}),
            "chosen": ({"model": state, "slow": average}, {"key": "model"}),
            "optimizer": ({"model": state, "optimizer": moments}, {}),
        },
    )
    assert errors.keys() == {"named", "listed"} and 'overlay = { key = "slow" }' in errors["named"]
    assert_same_weights(published("overlaid"), {**state, **average})
    assert_same_weights(published("chosen"), state)


def test_a_reparametrization_is_proven_or_stated(kiln):
    torchkiln.capture(nn.Sequential(nn.Linear(4, 4)), X, "model")
    layers = {"normed": parametrizations.weight_norm(nn.Linear(4, 4)), "unrun": nn.utils.spectral_norm(nn.Linear(4, 4))}
    for seed in range(12):
        spectral_norm = (nn.utils.spectral_norm, parametrizations.spectral_norm)[seed // 2 % 2]
        layers[f"seed{seed}"] = layer = spectral_norm(nn.Linear(4, 4), dim=seed % 2)
        layer(X).square().mean().backward()
        torch.optim.SGD(layer.parameters(), lr=1e-3).step()
    models = {name: nn.Sequential(layer).eval() for name, layer in layers.items()}
    models |= {"stated": models["normed"], "given": models["unrun"]}
    options = {"stated": {"weight_norm": ["0"]}, "given": {"spectral_norm_dim": {"*": 0}}}
    errors = outcomes(kiln, {name: (each.state_dict(), options.get(name, {})) for name, each in models.items()}, "o.pt")
    assert errors.keys() == {"normed", "unrun"}
    assert "weight_norm = " in errors["normed"] and "spectral_norm_dim = " in errors["unrun"]
    for name in models.keys() - errors.keys():
        assert_agrees(torch.jit.load(f"{name}-o.pt"), models[name], X)


def test_a_folder_is_read_as_its_library_reads_it(kiln):
    torchkiln.capture(net(), X, "model")
    stale, right = net().state_dict(), net().state_dict()
    os.makedirs("logs/checkpoints")
    os.mkdir("saved")
    save_file(stale, "saved/shard")
    Path("saved/model.safetensors.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(stale, "shard")}))
    save_file(right, "saved/model.safetensors")
    torch.save(stale, "logs/checkpoints/model.best.pth")
    torch.save(right, "logs/checkpoints/model.0002.pth")
    ranking = Path("logs/checkpoints/model.storage.json")
    ranking.write_text(json.dumps({"storage": [{"logpath": "elsewhere/model.0002.pth"}]}))
    targets = [
        target("hf", load(checkpoint="saved"), save("hf.safetensors")),
        target("catalyst", load(logdir="logs"), save("catalyst.safetensors")),
    ]
    kiln.run(target=targets)
    for name in ("hf", "catalyst"):
        assert_same_weights(load_file(f"{name}.safetensors"), right)
    ranking.write_text(json.dumps({"storage": [{"logpath": "model.best.pth"}]}))
    kiln.run(target=targets)
    assert_same_weights(load_file("catalyst.safetensors"), stale)
    Path("half.index.json").write_text('{"weight_map": {"0.weight": "sha')
    kiln.refuse(load(checkpoint="half.index.json"), stage("trace"), status=75, saying="being written")
    Path("saved/adapter_config.json").write_text("{}")
    kiln.refuse(load(checkpoint="saved"), stage("trace"), saying="adapter_config.json")
