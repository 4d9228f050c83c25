"""What makes a job run again, and that a rerun gives the same bytes."""

import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
from harness import (
    BUILD,
    IMAGE,
    TEST_PLUGINS,
    Net,
    assert_same_weights,
    capture,
    images,
    load,
    save,
    save_pruned,
    stage,
    target,
)

STAGES = load(checkpoint="best.pth"), stage("set-mode"), save("out/model.pt")


def rerun(kiln, *flags, **options):
    """Runs the last pipeline again. Returns why it was not up to date, or None."""
    result = kiln.call(
        "run", kiln.folder / "pipeline.toml", "-v", "--report", kiln.folder / "report.json", *flags, **options
    )
    assert result.status == 0, result.stderr
    assert (
        (result.report["status"] == "up-to-date") == (result.report["stages"] == []) == ("running" not in result.stderr)
    )
    return result.stderr.partition("running, since ")[2].partition("\n")[0] or None


def replace_keeping_size_and_time(path, write):
    before = os.stat(path)
    write(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(path).st_size == before.st_size


def test_nothing_changed(kiln, net):
    first = kiln.run(*STAGES, input=IMAGE).report
    published = os.stat("out/model.pt")
    Path("best.pth").touch()
    Path("pipeline.toml").write_text("# A comment.\n" + Path("pipeline.toml").read_text())
    second = kiln.call("run", "pipeline.toml", "--report", "report.json")
    assert (second.report["status"], second.stdout) == ("up-to-date", "out/model.pt: up to date\n")
    assert [second.report[key] for key in ("sources", "artifacts")] == [first["sources"], first["artifacts"]]
    assert (os.stat("out/model.pt").st_ino, os.listdir("out")) == (published.st_ino, ["model.pt"])
    assert rerun(kiln, "--force") == "`--force` says so"


def test_a_report_gives_the_digest_that_a_run_without_one_left_out(kiln, net):
    assert kiln.call("run", kiln.write(*STAGES, input=IMAGE)).status == 0
    for _ in range(2):
        assert rerun(kiln) is None
        (artifact,) = json.loads(Path("report.json").read_text())["artifacts"]
        assert artifact["sha256"] == hashlib.sha256(Path("out/model.pt").read_bytes()).hexdigest()


def test_the_answer_needs_no_libtorch(kiln, net):
    kiln.run(*STAGES, input=IMAGE)
    loaded = kiln.call("run", "pipeline.toml", env={"LD_DEBUG": "files"}).stderr
    assert "libspdlog" in loaded and "libtorch" not in loaded


def test_paths_in_the_report_follow_the_working_directory(kiln, net):
    kiln.run(*STAGES, input=IMAGE)
    assert rerun(kiln, cwd="out") is None
    report = json.loads(Path("report.json").read_text())
    assert [report["artifacts"][0]["path"], report["sources"][0]["path"]] == ["model.pt", str(kiln.folder / "model")]


def test_new_bytes_with_the_old_size_and_time(kiln, net):
    kiln.run(*STAGES, input=IMAGE)
    later = Net()
    replace_keeping_size_and_time("best.pth", lambda path: torch.save(later.state_dict(), path))
    assert rerun(kiln) == "the source best.pth has changed"
    assert_same_weights(torch.jit.load("out/model.pt").state_dict(), later.state_dict())
    assert rerun(kiln) is None


def test_another_model_or_an_edited_option(kiln, net):
    kiln.run(*STAGES, input=IMAGE)
    capture(Net(), images(2), "traced")
    assert rerun(kiln) == "the source model has changed"
    kiln.write(*STAGES[:2], save("out/model.pt", tolerance=1e-5), input=IMAGE)
    assert rerun(kiln) == "its options have changed"


def test_a_damaged_or_missing_artifact(kiln, net):
    kiln.run(*STAGES, input=IMAGE)
    whole = Path("out/model.pt").read_bytes()
    replace_keeping_size_and_time("out/model.pt", lambda path: Path(path).write_bytes(whole[::-1]))
    assert rerun(kiln) == "the artifact out/model.pt has changed"
    shutil.rmtree("out")
    assert rerun(kiln) == "the artifact out/model.pt is missing"
    assert Path("out/model.pt").read_bytes() == whole


def test_options_variables_and_the_environment(kiln, net):
    kiln.write(load(), save("${name}.safetensors", metadata={"by": "${env.WHO}"}), vars={"name": "a"})
    us, them = {"WHO": "us"}, {"WHO": "them"}
    assert "no success" in rerun(kiln, env=us)
    assert "no success" in rerun(kiln, "--set=name=b", env=us)
    assert rerun(kiln, env=us) is rerun(kiln, "--set=name=b", env=us) is None
    assert rerun(kiln, env=them) == "its options have changed"
    Path("there").mkdir()
    assert rerun(kiln, "--set=name=b", env=us, cwd="there") == "its options have changed"
    assert Path("there/b.safetensors").exists()


def test_a_plugin(kiln, net):
    shutil.copy(TEST_PLUGINS / "mischief.so", "mine.so")
    kiln.run(*STAGES, input=IMAGE, plugins=["mine.so"])
    with open("mine.so", "ab") as file:
        file.write(b"\0")
    assert rerun(kiln) == "kiln or a plugin has changed: mine.so"
    [record] = Path(".kiln").glob("*.json")
    programs = json.loads(record.read_text())["record"]["fingerprint"]["programs"]
    assert {path.name for path in BUILD.glob("lib/kiln/plugins/*.so")} | {"libkiln_sdk.so"} <= set(programs)
    assert all(programs.values())


def test_a_batch_file(kiln, net):
    torch.save(images(2), "batch.pt")
    kiln.run(*STAGES, input=[{"name": "x", "file": "batch.pt"}])
    torch.save(images(2), "batch.pt")
    assert rerun(kiln) == "the source batch.pt has changed"


@pytest.mark.parametrize(
    ("source", "first", "preferred"),
    [
        ({"logdir": "logs"}, "logs/model.best.pth", "logs/best.pth"),
        ({"logdir": "logs"}, "logs/best.pth", "logs/checkpoints/best.pth"),
        ({"checkpoint": "logs"}, "logs/pytorch_model.bin", "logs/model.safetensors"),
    ],
)
def test_a_file_that_was_absent(kiln, net, source, first, preferred):
    Path("logs").mkdir()
    torch.save(net.state_dict(), first)
    kiln.run(load(**source), save("out.safetensors"))
    Path("logs/events.log").touch()
    assert rerun(kiln) is None
    Path(preferred).parent.mkdir(exist_ok=True)
    later = Net().state_dict()
    torch.save(later, preferred)
    assert "has appeared" in rerun(kiln)
    assert_same_weights(safetensors.torch.load_file("out.safetensors"), later)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:50], "is damaged"),
        (lambda text: text.replace("best.pth", "model"), "is damaged"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "another version"),
    ],
)
def test_damaged_state_costs_only_a_rerun(kiln, net, damage, reason):
    kiln.run(*STAGES, input=IMAGE)
    [record] = Path(".kiln").glob("*.json")
    record.write_text(damage(record.read_text()))
    assert reason in rerun(kiln)
    assert rerun(kiln) is None


def test_state_that_cannot_be_kept_is_a_warning(kiln, net):
    Path(".kiln").write_text("a file")
    assert "--state-dir" in kiln.run(*STAGES, input=IMAGE).report["warnings"][0]
    assert [rerun(kiln, "--state-dir", "state") is None for _ in range(2)] == [False, True]


def test_a_failure_or_a_job_without_artifacts_is_never_up_to_date(kiln, net):
    failing = [target("good", save("a.ckpt")), target("bad", stage("misbehave"))]
    for _ in range(2):
        assert kiln.attempt(load(), target=failing, plugins=[TEST_PLUGINS / "mischief.so"]).status == 1
    assert [kiln.run(load()).report["status"] for _ in range(2)] == ["ok", "ok"]


def test_max_age_fails_even_a_job_that_is_otherwise_up_to_date(kiln, net):
    stages = load(checkpoint="best.pth", max_age="1d12h"), save("out.ckpt")
    kiln.run(*stages)
    os.utime("best.pth", (0, time.time() - 35 * 3600))
    assert rerun(kiln) is None
    os.utime("best.pth", (0, time.time() - 37 * 3600))
    kiln.refuse(*stages, saying="best.pth is 37.0 h old, and `max_age` is 1d12h")
    kiln.refuse(load(max_age="36"), status=2, saying="is no duration")


def test_the_same_sources_give_the_same_bytes(kiln, kind):
    """Alone or late in a sweep, in any folder, with any number of threads."""
    capture(Net(), images(2), kind)
    torch.save({"model": Net().state_dict(), "epoch": 1}, "best.pth")
    extensions = ["pt", "onnx", "safetensors", "ckpt", *(["pt2"] if kind == "pt2" else [])]
    saves = [save_pruned(f"${{matrix.n}}/a.{extension}") for extension in extensions]
    compressed = stage("amp-init", dtype="bfloat16"), stage("quantize"), stage("onnx")
    targets = [
        target("plain", stage("onnx"), *saves),
        target("frozen", save_pruned("${matrix.n}/frozen.pt", freeze=True)),
        target(
            "small", stage("trace"), *compressed, save_pruned("${matrix.n}/b.pt"), save_pruned("${matrix.n}/b.onnx")
        ),
    ]
    pruning = stage("prune", pruning_fn="random_unstructured", amount=0.3), stage("remove-reparam")
    stages = load(checkpoint="best.pth"), stage("set-mode"), *pruning
    first = kiln.run(*stages, target=targets, matrix={"n": [0, 1]}, input=IMAGE).report["artifacts"]

    Path("other folder").mkdir()
    for name in ("model", "best.pth", kiln.write(*stages, target=targets, matrix={"n": [2]}, input=IMAGE)):
        shutil.copy(name, "other folder")
    second = kiln.call("run", "other folder/pipeline.toml", "--threads=2", "--report=report.json").report["artifacts"]
    hashes = [(Path(artifact["path"]).name, artifact["sha256"]) for artifact in first + second]
    assert hashes == hashes[: len(second)] * 3
