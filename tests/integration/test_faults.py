"""Overlapping runs, signals, full disks, and sources that change under a run."""

import ctypes
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from harness import (
    IMAGE,
    KILN,
    TEST_PLUGINS,
    Function,
    Net,
    assert_same_weights,
    capture,
    images,
    load,
    save,
    stage,
    target,
    wait_for,
)
from torch import nn

MISCHIEF = {"plugins": [TEST_PLUGINS / "mischief.so"], "input": IMAGE}


def start(pipeline, *flags):
    return subprocess.Popen([KILN, "run", pipeline, *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_plugin_may_free_aligned_memory(kiln, net):
    kiln.run(load(), stage("misbehave", how="align"), save(), **MISCHIEF)
    assert Path("out.pt").exists()


@pytest.mark.parametrize(("how", "status"), [("crash", 1), ("throw", 3)])
def test_a_failure_while_saving_leaves_the_old_artifact(kiln, net, how, status):
    Path("out.pt").write_text("old")
    kiln.refuse(
        load(), stage("misbehave", how=how, in_check=True), save(), status=status, saying="error: save: ", **MISCHIEF
    )
    assert Path("out.pt").read_text() == "old"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_stopped_while_saving_leaves_the_old_artifact_and_no_worker(kiln, net, stop):
    Path("out.pt").write_text("old")
    pipeline = kiln.write(load(), stage("misbehave", how="hang", in_check=True), save(), **MISCHIEF)
    with subprocess.Popen([KILN, "run", pipeline], stdout=subprocess.PIPE) as run:
        wait_for(lambda: list(Path().glob(".kiln-*/*/out.pt")))
        run.send_signal(stop)
        run.communicate(timeout=30)  # It returns once the worker has closed the pipe too.
    assert run.returncode == -stop
    assert Path("out.pt").read_text() == "old"
    assert bool(list(Path().glob(".kiln-*"))) == (stop == signal.SIGKILL)
    kiln.run(load(), save(), input=IMAGE)  # It finds the lock free, and clears what was left.


@pytest.mark.parametrize("name", ["out.pt", "out.ckpt", "out.safetensors", "out.pt2", "out.onnx"])
def test_a_full_disk_leaves_the_old_artifact(kiln, name):
    Path(name).write_text("old")
    capture(Net(), images(2), "pt2")
    pipeline = kiln.write(load(), stage("onnx", enabled=name == "out.onnx"), save(name), input=IMAGE)
    result = kiln.call("run", pipeline, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1100, 1100)))
    assert result.status == 1 and f"cannot write {name}" in result.stderr
    assert Path(name).read_text() == "old" and not list(Path().glob(".kiln-*"))


def test_an_unwritable_folder(kiln, net):
    Path("taken").write_text("a file")
    kiln.refuse(load(), save("taken/out.ckpt"), saying="cannot create the folder taken")


def test_a_read_only_folder(kiln, net):
    def obey_permissions():  # Even as root.
        drop_from_bounding_set, override_permissions = 24, 1
        ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)

    Path("locked").mkdir(0o555)
    result = kiln.call("run", kiln.write(load(), save("locked/out.ckpt")), preexec_fn=obey_permissions)
    assert (result.status, os.listdir("locked")) == (1, []) and "Permission denied" in result.stderr


def test_an_unwritable_folder_fails_only_its_own_target(kiln, net):
    Path("taken").write_text("a file")
    result = kiln.attempt(load(), target=[target("a", save("taken/a.ckpt")), target("b", save("b.ckpt"))])
    assert (result.status, [artifact["path"] for artifact in result.report["artifacts"]]) == (1, ["b.ckpt"])


def test_a_failure_leaves_no_empty_folder(kiln, net):
    kiln.refuse(load(), stage("misbehave"), save("new/deep/out.pt"), **MISCHIEF)
    assert not Path("new").exists()


def test_the_loser_of_a_lock_runs_no_stage(kiln, net):
    os.rename(kiln.write(load(), stage("misbehave", how="wait"), save("out/a.pt"), **MISCHIEF), "slow.toml")
    with start("slow.toml") as first:
        wait_for(Path("waiting").exists)
        os.symlink("out", "alias")
        loser = kiln.call("run", kiln.write(load(), save("alias/a.pt"), input=IMAGE), "--report", "report.json")
        assert (loser.status, loser.report["stages"], "another run is writing" in loser.stderr) == (75, [], True)
        assert kiln.call("run", kiln.write(load(), save("out/b.pt"), input=IMAGE)).status == 0
        os.remove("waiting")
    assert (first.returncode, sorted(os.listdir("out"))) == (0, ["a.pt", "b.pt"])


def test_four_runs_started_together_leave_one_whole_artifact(kiln, net):
    pipeline = kiln.write(load(checkpoint="best.pth"), stage("trace"), save("out/model.pt"), input=IMAGE)
    runs = [start(pipeline, "--report", "report.json") for _ in range(4)]
    seen = set()
    while any(run.poll() is None for run in runs):
        with suppress(FileNotFoundError):
            seen.add(Path("out/model.pt").read_bytes())
        time.sleep(0.002)
    statuses = {run.wait() for run in runs}
    assert seen <= {Path("out/model.pt").read_bytes()}
    assert 0 in statuses and statuses <= {0, 75}
    assert os.listdir("out") == ["model.pt"]
    assert_same_weights(torch.jit.load("out/model.pt").state_dict(), net.state_dict())
    assert json.loads(Path("report.json").read_text())["version"] == 1


def overwrite_in_place(path):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"\1\2\3\4")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 0),
        overwrite_in_place,
        lambda path: os.replace(shutil.copy(path, "new"), path),
        os.remove,
    ],
    ids=["truncated", "overwritten", "replaced", "removed"],
)
def test_a_checkpoint_that_changes_during_the_run(kiln, net, change):
    Path("out.pt").write_text("old")
    with start(kiln.write(load(checkpoint="best.pth"), stage("misbehave", how="wait"), save(), **MISCHIEF)) as run:
        wait_for(Path("waiting").exists)
        change("best.pth")
        os.remove("waiting")
        assert "best.pth changed during the run" in run.communicate()[1]
    assert (run.returncode, Path("out.pt").read_text(), list(Path().glob(".kiln-*"))) == (75, "old", [])


def test_a_timeout_ends_one_job_and_the_sweep_goes_on(kiln, net):
    stages = load(), stage("misbehave", how="hang", enabled="${matrix.hangs}"), save("${matrix.hangs}.pt")
    result = kiln.attempt(*stages, matrix={"hangs": [True, False]}, flags=["--timeout", "5"], **MISCHIEF)
    assert (result.status, [job["status"] for job in result.report["jobs"]]) == (1, ["failed", "ok"])
    assert "misbehave: timed out after 5 s" in result.report["jobs"][0]["error"]


def test_a_stopped_sweep_reports_what_it_did_and_did_not(kiln, net):
    stages = load(), stage("misbehave", how="wait", enabled="${matrix.job.waits}"), save("${matrix.job.name}.pt")
    jobs = [{"name": name, "waits": name == "b"} for name in "abc"]
    with start(kiln.write(*stages, matrix={"job": jobs}, **MISCHIEF), "--report", "report.json") as run:
        wait_for(Path("waiting").exists)
        run.terminate()
    errors = [job["error"] for job in json.loads(Path("report.json").read_text())["jobs"]]
    assert (run.returncode, errors) == (-15, [None, "misbehave: stopped by signal 15 (Terminated)", "it was not run"])


@pytest.mark.parametrize("kills", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing(kiln, kills, record_property):
    models = [Function(lambda m, x: m.layer(x), layer=nn.Linear(2048, 2048)) for _ in range(2)]
    capture(models[0], torch.ones(2, 2048), "traced")
    stages = load(checkpoint="best.pth"), save("out/model.pt"), save("repository/model.safetensors", versioned=True)
    pipeline, wholes, rolls, interrupted = kiln.write(*stages), [], random.Random(0), 0

    def train(index):
        torch.save(models[index % 2].state_dict(), "best.pth")

    for index in range(2):
        train(index)
        report = kiln.call("run", pipeline, "--report", "report.json").report
        wholes += [Path(artifact["path"]).read_bytes() for artifact in report["artifacts"]]
    for index in range(kills):
        train(index)
        with start(pipeline, "--report", "report.json") as run:
            time.sleep(rolls.uniform(0.3, 1.1) * report["seconds"])
            workers = psutil.Process(run.pid).children()
            with suppress(ProcessLookupError):
                os.kill(rolls.choice([run.pid, *(worker.pid for worker in workers)]), signal.SIGKILL)
            run.communicate()
        interrupted += run.returncode != 0
        versions = sorted(Path("repository").glob("[0-9]*"), key=lambda path: int(path.name))
        assert Path("out/model.pt").read_bytes() in wholes[0::2]
        assert all((version / "model.safetensors").read_bytes() in wholes[1::2] for version in versions[-2:])
        json.loads(Path("report.json").read_text())
        for version in versions[:-2]:
            shutil.rmtree(version)
        if index % 4 == 3:  # No kill may make a stale artifact pass for current.
            kiln.run(*stages)
            assert Path("out/model.pt").read_bytes() == wholes[2]
    record_property("interrupted", interrupted)
