"""The command line, the report, plugins, and what the supervisor does when things go wrong."""

import hashlib
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from harness import BUILD, IMAGE, KILN, ROOT, TEST_PLUGINS, load, save, stage

MISCHIEF = {"plugins": [TEST_PLUGINS / "mischief.so"], "input": IMAGE}


def linked_by(path):
    return subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("name", "artifacts"), [("quickstart", 1), ("compress", 3)])
def test_the_examples_classify_real_digits(kiln, name, artifacts):
    from sklearn.datasets import load_digits

    done = subprocess.run([KILN, "run", ROOT / f"pipelines/{name}.toml", "--set", "out=here"], env={})
    assert done.returncode == 0
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    predictions = [torch.jit.load(path)(images).argmax(1).numpy() for path in Path("here").iterdir()]
    assert [(each == digits.target).mean() > 0.97 for each in predictions] == [True] * artifacts


def test_nothing_links_python_and_the_supervisor_links_no_libtorch():
    assert "libtorch" not in linked_by(KILN)
    for path in [BUILD / "lib/kiln/kiln-worker", *(BUILD / "lib/kiln/plugins").glob("*.so")]:
        assert "libkiln_core" in linked_by(path) and "libpython" not in linked_by(path)
    assert "libtorch" not in linked_by(BUILD / "lib/kiln/plugins/s3.so")


def test_dev_says_how_to_get_an_installer(tmp_path):
    for tool in ("bash", "dirname", "grep", "sha256sum", "cut", "cat", "mkdir", "flock"):
        os.symlink(shutil.which(tool), tool)
    done = subprocess.run(
        [ROOT / "dev", "build"], env={"PATH": tmp_path, "HOME": tmp_path}, capture_output=True, text=True
    )
    assert done.returncode == 2 and "needs micromamba, mamba or conda" in done.stderr


@pytest.mark.parametrize("arguments", [[], ["fly"], ["run"], ["run", "absent.toml"], ["run", "."], ["stages", "trase"]])
def test_bad_usage(kiln, arguments):
    result = kiln.call(*arguments)
    assert (result.status, result.stdout) == (2, "") and result.stderr


def test_version_and_stages(kiln):
    assert kiln.call("--version").stdout.startswith("kiln 0.")
    assert {"load-checkpoint", "set-mode", "trace", "save"} <= {
        line.split()[0] for line in kiln.call("stages").stdout.splitlines()
    }
    assert 'mode (a string, default "eval")' in kiln.call("stages", "set-mode").stdout


def test_report(kiln, net):
    result = kiln.run(load(checkpoint="best.pth"), stage("set-mode"), save(), input=IMAGE)
    report, content = result.report, Path("out.pt").read_bytes()
    assert (report["status"], report["exit_status"], report["error"]) == ("ok", 0, None)
    assert 0 < report["jobs"][0].pop("seconds") < report["seconds"]
    assert report["jobs"] == [{"matrix": {}, "status": "ok", "error": None, "exit_status": 0}]
    assert [source["path"] for source in report["sources"]] == ["model", "best.pth"]
    assert len({source["hash"] for source in report["sources"]}) == 2
    assert [entry["use"] for entry in report["stages"]] == ["load-checkpoint", "set-mode", "save"]
    assert result.metrics("load-checkpoint")["parameters"] == sum(p.numel() for p in net.parameters())
    [artifact] = report["artifacts"]
    assert artifact.pop("verified_on").startswith("LibTorch")
    assert artifact == {
        "path": "out.pt",
        "target": None,
        "job": 0,
        "format": "torchscript",
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
        "verified": "outputs",
        "proof": "full",
        "accepts": ["x: [batch, 3, 6, 6]"],
        "error": 0,
        "drift": 0,
    }
    assert result.stdout.startswith("out.pt: torchscript")


def test_quiet_and_json_logs(kiln, net):
    stages = load(checkpoint="best.pth"), save("out.ckpt")
    quiet = kiln.run(*stages, flags=["-q"])
    assert quiet.stdout == quiet.stderr == ""
    lines = [
        json.loads(line)
        for line in kiln.run(*stages, flags=["--log-format", "json", "-v", "--force"]).stderr.splitlines()
    ]
    assert {(line["level"], line.get("stage")) for line in lines} >= {("debug", "load-checkpoint"), ("info", "save")}


def test_progress_shows_on_a_terminal(kiln):
    ours, theirs = pty.openpty()
    with subprocess.Popen([KILN, "run", kiln.write(stage("misbehave", how="hang"), **MISCHIEF)], stderr=theirs) as run:
        os.close(theirs)
        shown = b""
        while b"1/2" not in shown:
            shown += os.read(ours, 1000)
        run.terminate()
    assert b"misbehave: misbehaving [==========          ] 1/2" in shown


@pytest.mark.parametrize(
    ("how", "saying"), [("crash", "Segmentation fault"), ("throw", "on request"), ("exit", "exited")]
)
def test_a_broken_stage_is_named(kiln, net, how, saying):
    result = kiln.refuse(load(), stage("misbehave", how=how), save(), saying=["error: misbehave: ", saying], **MISCHIEF)
    assert result.report["error"].startswith("misbehave: ")


def test_plugin_paths(kiln):
    Path("mine").mkdir()
    shutil.copy(TEST_PLUGINS / "mischief.so", "mine")
    shutil.copy(TEST_PLUGINS / "operators.so", "mine")
    assert "misbehave" not in kiln.call("stages").stdout
    assert "misbehave" in kiln.call("stages", "--plugin-path", "mine").stdout
    assert "misbehave" in kiln.call("stages", env={"KILN_PLUGIN_PATH": "mine"}).stdout
    twice = kiln.call("stages", "--plugin-path", "mine", "--plugin-path", TEST_PLUGINS / "mischief.so")
    assert twice.status == 2 and "two plugins provide" in twice.stderr


@pytest.mark.parametrize(
    ("name", "saying"), [("foreign_stamp.so", ["libtorch=1.0.0", "rebuild"]), ("operators.so", "not a kiln plugin")]
)
def test_a_plugin_is_refused_before_its_code_runs(kiln, name, saying):
    kiln.refuse(stage("foreign"), plugins=[TEST_PLUGINS / name], status=2, saying=saying)


@pytest.mark.parametrize(
    ("name", "status", "saying"),
    [
        ("missing_symbol", 2, ["missing_symbol.so: it needs the symbol `never_defined(int)`"]),
        ("crash_on_load", 1, ["crashed with signal 6", "while loading", "crash_on_load.so"]),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_named(kiln, name, status, saying):
    kiln.refuse(stage(name), plugins=[TEST_PLUGINS / f"{name}.so"], status=status, saying=saying)
