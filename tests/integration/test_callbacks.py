"""The callbacks, each in a real training run of its framework."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, assert_agrees, load, save, stage
from onnx_harness import Served, error_of
from training_runs import mlp

TRAINING_RUNS = Path(__file__).with_name("training_runs.py")


def train(python, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([python, TRAINING_RUNS, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def with_weights(path):
    model, stored = mlp().eval(), torch.load(path, weights_only=False)
    model.load_state_dict(stored.get("model_state_dict", stored))
    return model


def catalyst_22():
    folder = subprocess.run([ROOT / "dev", "env", "catalyst-22"], check=True, stdout=subprocess.PIPE, text=True)
    return Path(folder.stdout.strip(), "bin/python")


@pytest.mark.parametrize("release", [21, pytest.param(22, marks=pytest.mark.slow)])
def test_catalyst(kiln, release):
    python, prefix = (sys.executable, "") if release == 21 else (catalyst_22(), "model.")
    assert "traced_model.pth: torchscript" in train(python, "catalyst").stdout
    x = torch.randn(7, 4)
    assert_agrees(torch.jit.load("logs/traced_model.pth"), with_weights(f"logs/checkpoints/{prefix}last.pth"), x)

    shutil.move("logs", "moved")
    files = {name: f"moved/checkpoints/{prefix}{name}.pth" for name in ("best", "last")}
    if release == 22:
        ranking = json.loads(Path("moved/checkpoints/model.storage.json").read_text())
        files["best"] = f"moved/checkpoints/{Path(ranking['storage'][0]['logpath']).name}"
    torch.save(mlp().state_dict(), files["best"])  # Unlike the last, whatever training did.
    result = kiln.call("run", "moved")
    assert result.status == 0, result.stderr
    for name in ("best", "last"):
        trained = with_weights(files[name])
        assert_agrees(torch.jit.load(f"moved/traced_model.{name}.pth"), trained, x)
        assert_agrees(kiln.export(stage("load-checkpoint", logdir="moved", checkpoint_name=name)), trained, x)


@pytest.mark.parametrize("framework", ["catalyst", "lightning", "transformers"])
@pytest.mark.slow
def test_only_the_first_of_two_ranks_exports(framework):
    python = catalyst_22() if framework == "catalyst" else sys.executable
    assert train(python, framework, "2").stdout.count("verified: outputs") == 1


def test_lightning(kiln):
    from lightning.pytorch.callbacks import WeightAveraging
    from torchkiln.lightning import ExportCallback
    from training_runs import fit_with_lightning

    pipeline = kiln.write(load("${model}"), stage("onnx"), save("served.onnx"), vars={"model": ""})
    callbacks = [ExportCallback("out/model.pt"), ExportCallback(pipeline=pipeline)]
    model, x = fit_with_lightning([*callbacks, WeightAveraging()]).eval(), torch.randn(7, 4)
    assert_agrees(torch.jit.load("out/model.pt"), model, x)
    assert error_of(Served("served.onnx")(x), model(x)) < 1e-5
    assert [callback.report["status"] for callback in callbacks] == ["ok", "ok"]


def test_transformers():
    from torchkiln.transformers import ExportCallback
    from training_runs import fit_with_transformers
    from transformers import TrainerCallback

    class Swap(TrainerCallback):
        def on_train_end(self, *_, model, **__):
            torch.nn.init.normal_(next(model.parameters()))

    model = fit_with_transformers([ExportCallback(), ExportCallback("model.onnx"), Swap()]).eval()
    ids, mask = torch.randint(50, (3, 11)), (torch.arange(11) < torch.tensor([[11], [4], [8]])).long()
    expected = model(ids, attention_mask=mask).logits
    assert error_of(torch.jit.load("trainer/model.pt")(ids, mask)["logits"], expected) < 1e-5
    assert error_of(Served("model.onnx")(ids, mask), expected) < 1e-5


@pytest.mark.parametrize("method", ["lora", "prompt"])
@pytest.mark.slow
def test_transformers_with_an_adapter(kiln, method):
    import peft
    from torchkiln.transformers import ExportCallback
    from training_runs import fit_with_transformers

    def adapt(model):
        if method == "lora":
            return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", target_modules=["q_lin", "lin1"]))
        sizes = {"num_layers": 1, "token_dim": 16, "num_attention_heads": 2}
        return peft.get_peft_model(model, peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3, **sizes))

    model = fit_with_transformers([ExportCallback(architecture="architecture.pt")], adapt).eval()
    ids, mask = torch.randint(50, (3, 11)), (torch.arange(11) < torch.tensor([[11], [4], [8]])).long()
    artifact = torch.jit.load("trainer/model.pt")
    assert error_of(artifact(ids, mask)["logits"], model(ids, attention_mask=mask).logits) < 1e-5
    if method == "lora":
        assert not any("lora" in name for name in artifact.state_dict())
        model.save_pretrained("adapter")
        kiln.refuse(load("architecture.pt", adapter="adapter"), save(), saying="merged into them already")
