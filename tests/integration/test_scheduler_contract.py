"""What a scheduler, and a server that watches the artifacts, may rely on."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from harness import IMAGE, KILN, Net, assert_agrees, assert_same_weights, capture, load, save, stage, target
from safetensors.torch import load_file, save_file
from torch import nn


def test_a_folder_that_is_still_being_written(kiln, net):
    for folder in ("empty", "configured", "unlisted", "listed", "abandoned"):
        os.mkdir(folder)
    Path("configured/config.json").write_text("{}")
    save_file(net.state_dict(), "unlisted/model-00001-of-00002.safetensors")
    Path("listed/model.safetensors.index.json").write_text(json.dumps({"weight_map": {"conv.bias": "absent"}}))
    os.utime("abandoned", (1e9, 1e9))
    folders = ["empty", "configured", "unlisted", "listed", "abandoned"]
    result = kiln.attempt(load(checkpoint="${matrix.folder}"), matrix={"folder": folders})
    assert [job["exit_status"] for job in result.report["jobs"]] == [75, 75, 75, 75, 1]


def test_what_has_been_unfinished_for_an_hour_is_an_error(kiln, net):
    index = json.dumps({"weight_map": {"conv.bias": "absent"}}).encode()
    files = {
        "unlisted/model-00001-of-00002.safetensors": b"",
        "listed/model.safetensors.index.json": index,
        "cut/pytorch_model.bin": Path("best.pth").read_bytes()[:999],
        "growing/model.safetensors.index.json": index,
        "growing/first-shard": b"",
        "copied/.model.safetensors.x7Kq2a": b"",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
        for path in (name, Path(name).parent):
            os.utime(path, (1e9, 1e9))
    Path("growing/first-shard").touch()
    Path("copied/.model.safetensors.x7Kq2a").touch()
    folders = ["unlisted", "listed", "cut", "growing", "copied"]
    result = kiln.attempt(load(checkpoint="${matrix.folder}"), matrix={"folder": folders})
    assert [job["exit_status"] for job in result.report["jobs"]] == [1, 1, 1, 75, 75]


def test_a_model_folder_only_ever_holds_versions(kiln, net):
    os.makedirs("repo/net")
    seen = set()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(kiln.run, load(), save("repo/net/model.pt", versioned=True), input=IMAGE)
        while not running.done():
            seen.update(os.listdir("repo/net"))
            time.sleep(0.002)
    running.result()
    assert seen | set(os.listdir("repo/net")) == {"1"}


def test_sigterm_as_the_first_process(kiln, net):
    if subprocess.run(["unshare", "-pf", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a PID namespace")
    pipeline = kiln.write(load(), stage("benchmark", runs=1_000_000), input=IMAGE)
    with subprocess.Popen(["unshare", "-pf", "--kill-child", KILN, "run", pipeline], stderr=subprocess.PIPE) as outer:
        outer.stderr.readline()
        psutil.Process(outer.pid).children()[0].send_signal(signal.SIGTERM)
        outer.communicate(timeout=60)
    assert outer.returncode == 143


def test_an_up_to_date_run_repeats_the_warnings(kiln, net):
    targets = [target("plain", stage("remove-reparam"), save("out.ckpt"))]
    first, second = (kiln.run(load(), target=targets, flags=["-q"]) for _ in range(2))
    assert second.report["status"] == "up-to-date"
    assert "nothing to remove" in first.stderr
    assert (second.stderr, second.report["warnings"]) == (first.stderr, first.report["warnings"])


@pytest.mark.parametrize(
    ("earlier", "later", "steps"),
    [
        ("b.pth", "a.pth", ({"global_step": 900}, {"global_step": 1000})),
        ("b.pth", "a.pth", ({"meta": {"epoch": torch.tensor(9)}}, {"meta": {"epoch": torch.tensor(10)}})),
        ("step-900-0.75.pth", "step-1000-0.5.pth", ({}, {})),
        ("step900-ab3f.pth", "step1000-77c0.pth", ({}, {})),
    ],
    ids=["by step", "by nested epoch", "by name", "by name with a hash"],
)
def test_a_touched_checkpoint_does_not_roll_back(kiln, net, earlier, later, steps):
    os.mkdir("run")
    weights = {earlier: Net().state_dict(), later: Net().state_dict()}
    for index, (name, state) in enumerate(weights.items()):
        torch.save({"model": state, **steps[index]}, f"run/{name}")
        os.utime(f"run/{name}", (1e9 + index, 1e9 + index))
    stages, top = (load(checkpoint="${c}"), save("o.safetensors")), {"vars": {"c": {"glob": "run/*", "pick": "newest"}}}
    kiln.run(*stages, vars={"c": f"run/{later}"})
    kiln.run(*stages, **top)
    Path("run", earlier).touch()
    kiln.refuse(*stages, saying=["an earlier checkpoint", "--force"], **top)
    kiln.refuse(*stages, saying="an earlier checkpoint", flags=["--set=x=1"], vars={**top["vars"], "x": 0})
    assert_same_weights(load_file("o.safetensors"), weights[later])
    kiln.run(*stages, flags=["--force"], **top)
    assert_same_weights(load_file("o.safetensors"), weights[earlier])


@pytest.mark.slow
def test_a_chain_of_5000_layers(kiln):
    model, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5000))).eval(), torch.randn(2, 4)
    capture(model, x, "traced")
    onnx = target("onnx", stage("onnx"), save("out.onnx"))
    kiln.run(load(), stage("trace"), stage("quantize"), target=[target("script", save()), onnx])
    assert_agrees(torch.jit.load("out.pt"), model, x, tolerance=0.1)
