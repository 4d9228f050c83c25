"""[matrix], shards, merged reports and metrics."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
from harness import IMAGE, KILN, TEST_PLUGINS, Net, assert_same_weights, load, save, stage
from prometheus_client.parser import text_string_to_metric_families

RUNS = {"ckpt": {"glob": "runs/*/best.pth"}}
EXPORT = load(checkpoint="${matrix.ckpt}"), save("out/${matrix.ckpt.parent}-${matrix.ckpt.stem}.safetensors")


def train(*names):
    weights = {str(name): Net().state_dict() for name in names}
    for name, state in weights.items():
        Path("runs", name).mkdir(parents=True, exist_ok=True)
        torch.save(state, f"runs/{name}/best.pth")
    return weights


def statuses(report):
    return {Path(job["matrix"]["ckpt"]).parent.name: job["status"] for job in report["jobs"]}


@pytest.mark.parametrize("jobs", [1, 3])
def test_every_combination_is_a_job(kiln, net, jobs):
    weights = train(9, 10)
    pruning = stage("prune", pruning_fn="l1_unstructured", amount="${matrix.amount}", layers_to_prune=["head.0"])
    stages = EXPORT[0], pruning, stage("remove-reparam"), save("${name}")
    variables = {"name": "${matrix.ckpt.parent}-${matrix.amount}.safetensors"}
    report = kiln.run(*stages, vars=variables, matrix=RUNS | {"amount": [0.5, 3]}, flags=[f"--jobs={jobs}"]).report
    combinations = [(run, amount) for run in weights for amount in (0.5, 3)]
    assert [job["matrix"] for job in report["jobs"]] == [
        {"ckpt": f"runs/{r}/best.pth", "amount": a} for r, a in combinations
    ]
    for index, (artifact, (run, amount)) in enumerate(zip(report["artifacts"], combinations, strict=True)):
        stored = safetensors.torch.load_file(artifact["path"])
        assert (artifact["job"], artifact["path"]) == (index, f"{run}-{amount}.safetensors")
        assert torch.equal(stored["conv.weight"], weights[run]["conv.weight"])
        assert (stored["head.0.weight"] == 0).sum() == (32 if amount == 0.5 else 3)


def test_one_worker_serves_every_job(kiln, net):
    train(*range(4))
    loaded = kiln.run(*EXPORT, matrix=RUNS, env={"LD_DEBUG": "files"}).stderr
    assert len([line for line in loaded.splitlines() if "calling init" in line and "libtorch_cpu" in line]) == 1


def test_one_failure_does_not_stop_the_rest_and_only_it_runs_again(kiln, net):
    weights = train(*"abcd")
    os.truncate("runs/a/best.pth", 500)
    result = kiln.attempt(*EXPORT, matrix=RUNS)
    assert (result.status, statuses(result.report)) == (75, {"a": "failed", "b": "ok", "c": "ok", "d": "ok"})
    assert result.report["error"].startswith("ckpt = runs/a/best.pth: load-checkpoint: ")

    torch.save({"other": torch.ones(1)}, "runs/c/best.pth")
    result = kiln.attempt(*EXPORT, matrix=RUNS, flags=["--log-format=json"])
    assert (result.status, [job["exit_status"] for job in result.report["jobs"]]) == (1, [75, 0, 1, 0])
    errors = [line["matrix"] for line in map(json.loads, result.stderr.splitlines()) if line["level"] == "error"]
    assert errors == [{"ckpt": f"runs/{name}/best.pth"} for name in "ac"]

    weights |= train("a", "c")
    report = kiln.run(*EXPORT, matrix=RUNS).report
    assert (report["status"], statuses(report)) == ("ok", {"a": "ok", "b": "up-to-date", "c": "ok", "d": "up-to-date"})
    for artifact, state in zip(report["artifacts"], weights.values(), strict=True):
        assert_same_weights(safetensors.torch.load_file(artifact["path"]), state)


def test_a_crash_ends_one_job(kiln, net):
    stages = load(), stage("misbehave", how="crash", enabled="${matrix.crashes}"), save("${matrix.crashes}.ckpt")
    result = kiln.attempt(*stages, matrix={"crashes": [True, False]}, plugins=[TEST_PLUGINS / "mischief.so"])
    assert [job["status"] for job in result.report["jobs"]] == ["failed", "ok"]


@pytest.mark.parametrize(
    ("matrix", "path", "saying"),
    [
        ({"seed": [1, 2]}, "a.ckpt", "the job seed = 1 writes a.ckpt too"),
        ({"seed": [1, -2]}, "${matrix.seed}.ckpt", "seed = -2: `seed` cannot be -2"),
        ({"seed": []}, "a.ckpt", "must list at least one value"),
        ({"seed": 1}, "a.ckpt", "must list at least one value"),
        ({"seed": [1], "run": {"glob": "none/*"}}, "a.ckpt", "no file matches"),
        ({"seed": [1]}, "${matrix.sead}.ckpt", "did you mean `seed`?"),
        ({"seed": [1]}, "${matrix.seed.stem}.ckpt", "`matrix.seed` has no `stem`"),
        ({"seed": list(range(101)), "b": list(range(100))}, "a.ckpt", "more than 10000 jobs"),
    ],
)
def test_a_mistake_in_any_job_runs_none(kiln, net, matrix, path, saying):
    kiln.refuse(load(), save(path), matrix=matrix, seed="${matrix.seed}", status=2, saying=saying)
    assert kiln.call("check", "pipeline.toml").status == 2


def test_check_lists_the_jobs_of_a_deep_glob(kiln, net):
    train("a/b/c", "d", ".hidden")
    printed = kiln.call("check", kiln.write(*EXPORT, matrix={"ckpt": {"glob": "runs/**/*.pth"}})).stdout
    assert printed.endswith("2 jobs:\n  ckpt = runs/a/b/c/best.pth\n  ckpt = runs/d/best.pth\n")
    assert not Path(".kiln").exists() and not Path("out").exists()


def run_shards(kiln, count, **options):
    for index in range(count):
        flags = "--shard", f"{index}/{count}", "--report", kiln.folder / f"shard-{index}.json"
        kiln.call("run", kiln.folder / "pipeline.toml", *flags, **options)
    return [json.loads(Path(f"shard-{index}.json").read_text()) for index in range(count)]


def test_shards_split_the_jobs_and_new_files_move_none(kiln, net):
    train(*range(0, 24, 2))
    kiln.write(*EXPORT, matrix=RUNS)
    before = [statuses(report) for report in run_shards(kiln, 3)]
    assert sorted(int(name) for shard in before for name in shard) == list(range(0, 24, 2)) and all(before)
    train(*range(1, 12, 2))
    after = [statuses(report) for report in run_shards(kiln, 3, cwd="runs")]
    assert [{name for name in shard if shard[name] == "up-to-date"} for shard in after] == list(map(set, before))
    assert len(os.listdir("out")) == sum(map(len, after)) == 18


@pytest.mark.parametrize("shard", ["3/3", "-1/3", "1", "1/0", "a/b", "1/2/3"])
def test_bad_shards(kiln, shard):
    result = kiln.call("run", "p.toml", f"--shard={shard}")
    assert (result.status, "is no shard" in result.stderr) == (2, True)


def test_merging(kiln, net):
    train("a", "b")
    kiln.write(*EXPORT, matrix=RUNS)
    assert {report["status"] for report in run_shards(kiln, 4)} == {"ok"}, "a shard without jobs is ok"
    files = [f"shard-{index}.json" for index in range(4)]
    merged = json.loads(kiln.call("report", "merge", *files).stdout)
    assert (merged["status"], statuses(merged), len(merged["sources"])) == ("ok", {"a": "ok", "b": "ok"}, 3)
    for artifact in merged["artifacts"]:
        assert Path(merged["jobs"][artifact["job"]]["matrix"]["ckpt"]).parent.name == Path(artifact["path"]).name[0]

    partial = kiln.call("report", "merge", *files[:3], "-o", "report.json")
    assert (partial.status, partial.report["status"], "shard `3/4`" in partial.stderr) == (1, "failed", True)
    assert kiln.call("report", "merge", *files, files[0]).status == kiln.call("report", "merge", "model").status == 2
    os.truncate("runs/a/best.pth", 500)
    run_shards(kiln, 4)
    assert kiln.call("report", "merge", *files).status == 75


@pytest.mark.parametrize(
    ("cpus", "flags", "threads"), [(1, [], 1), (2, [], 2), (2, ["--jobs=2"], 1), (1, ["--threads=2"], 2)]
)
def test_threads_follow_the_usable_cpus(kiln, net, cpus, flags, threads):
    train("a", "b")
    allowed = sorted(os.sched_getaffinity(0))[:cpus]
    command = [KILN, "run", kiln.write(*EXPORT, matrix=RUNS), "-v", *flags]
    done = subprocess.run(
        command, env={}, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    assert f"computing with {threads} thread" in done.stderr


def read_metrics():
    families = text_string_to_metric_families(Path("kiln.prom").read_text())
    return {family.name: family.samples[0] for family in families if family.samples}


def test_metrics_keep_the_last_success_and_text_stays_text(kiln, net):
    name, began = 'a "b"\\\n} 1', time.time()
    stages = load(checkpoint="best.pth"), stage("quantize"), save('"quoted".pt')
    options = {"name": name, "input": IMAGE, "flags": ["--metrics=kiln.prom"]}
    [artifact] = kiln.run(*stages, **options).report["artifacts"]
    first = read_metrics()
    assert first["kiln_artifact_bytes"].labels == {"pipeline": name, "path": '"quoted".pt'}
    assert [first[f"kiln_artifact_{key}"].value for key in ("bytes", "error", "drift")] == [
        artifact[key] for key in ("bytes", "error", "drift")
    ]
    assert 0 < first["kiln_duration_seconds"].value < time.time() - began

    kiln.run(*stages, **options)
    second = read_metrics()
    assert (
        began < first["kiln_last_success_timestamp_seconds"].value < second["kiln_last_success_timestamp_seconds"].value
    )
    assert second["kiln_artifact_drift"] == first["kiln_artifact_drift"]
    Path("best.pth").write_text("<html>")
    kiln.attempt(*stages, **options)
    assert read_metrics()["kiln_exit_status"].value == 1
    assert read_metrics()["kiln_last_success_timestamp_seconds"] == second["kiln_last_success_timestamp_seconds"]
