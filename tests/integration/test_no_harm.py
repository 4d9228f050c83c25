"""Publishing writes over nothing that it reads, and lets nothing private out."""

import json
import os
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
import torchkiln
from harness import IMAGE, Function, Net, assert_agrees, images, load, save, stage, target
from safetensors.torch import save_file


def spares(kiln, file, *stages, flags=(), **top):
    pipeline = kiln.write(*stages, **top)
    before = Path(file).read_bytes()
    result = kiln.call("run", pipeline, *flags)
    assert (result.status, Path(file).read_bytes()) == (2, before), result.stderr
    return result


@pytest.fixture
def folders(net):
    """The weights as one file in `single`, as a shard in `sharded`, and with the model in the log folder `logs`."""
    for folder in ("single", "sharded", "logs/checkpoints"):
        os.makedirs(folder)
    save_file(net.state_dict(), "single/model.safetensors")
    save_file(net.state_dict(), "sharded/part.safetensors")
    places = dict.fromkeys(net.state_dict(), "part.safetensors")
    Path("sharded/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    os.link("best.pth", "logs/checkpoints/best.pth")
    os.link("model", "logs/architecture.pt")
    os.symlink("single", "linked")


def test_save_spares_every_source(kiln, folders):
    torch.save({"inputs": images(2), "outputs": images(2)}, "expect.pt")
    harms = {
        "single/model.safetensors": load(checkpoint="linked"),
        "sharded/part.safetensors": load(checkpoint="sharded"),
        "logs/architecture.pt": stage("load-checkpoint", logdir="logs"),
        "logs/checkpoints/best.pth": stage("load-checkpoint", logdir="logs"),
        "expect.pt": load(expect="expect.pt"),
        "pipeline.toml": load(),
    }
    targets = [target(path, loading, save(path, format="safetensors")) for path, loading in harms.items()]
    result = spares(kiln, "single/model.safetensors", target=targets)
    assert f"has {len(harms)} mistakes" in result.stderr
    assert all(f"{path} is " in result.stderr for path in harms)


def test_a_folder_that_is_read_may_get_other_files_but_none_that_would_be_read_next(kiln, folders):
    kiln.refuse(load(checkpoint="sharded"), save("sharded/model.safetensors"), status=2, saying="is also read")
    kiln.run(load(checkpoint="sharded"), save("sharded/model.ckpt", compatible=True))
    kiln.run(load(checkpoint="sharded"), save("sharded/model.ckpt", compatible=True), flags=["--force"])


@pytest.mark.parametrize("shard", ["0/2", "1/2"])
def test_a_job_spares_the_sources_of_the_others(kiln, net, shard):
    for name in ("a", "b", "c", "d", "a-final"):
        torch.save(net.state_dict(), f"{name}.ckpt")
    stages = load(checkpoint="${matrix.source}"), save("${matrix.source.stem}-final.ckpt")
    result = spares(kiln, "a-final.ckpt", *stages, matrix={"source": {"glob": "*.ckpt"}}, flags=["--shard", shard])
    assert "would write over a-final.ckpt" in result.stderr


def test_reports_spare_sources_and_artifacts(kiln, folders):
    stages = load(checkpoint="sharded"), save("out.ckpt")
    os.symlink("model", "link")
    spares(kiln, "model", *stages, flags=["--report", "link", "--metrics", "pipeline.toml", "--report", "out.ckpt"])
    assert not Path("out.ckpt").exists() and "stage" in Path("pipeline.toml").read_text()
    Path("notes.json").write_text("{}")
    assert kiln.call("run", "pipeline.toml", "--report", "notes.json").status == 0
    spares(kiln, "sharded/part.safetensors", *stages, flags=["--report", "sharded/part.safetensors"])  # Up to date.
    spares(kiln, "best.pth", load(checkpoint="best.pth", amuont=1), flags=["--report", "best.pth"])
    assert kiln.call("report", "merge", "notes.json", "-o", "notes.json").status == 2


def test_a_report_spares_a_pipeline_on_standard_input(kiln, net):
    pipeline = Path(kiln.write(load(), save("out.ckpt")))
    before = pipeline.read_text()
    with pipeline.open() as stream:
        result = kiln.call("run", "-", "--report", pipeline, stdin=stream)
    assert (result.status, pipeline.read_text()) == (2, before)


def test_a_capture_replaces_only_a_capture(net):
    numpy.savez("data.npz", x=images(9).numpy())
    torch.save(images(1), "own.expect.pt")
    for path, options in [("best.pth", {}), ("model", {}), ("own", {}), ("new.pt", {"batch_out": "data.npz"})]:
        with pytest.raises(torchkiln.KilnError, match="exists, and is no"):
            torchkiln.capture(net, images(2), path, **options)
    assert len(numpy.load("data.npz")["x"]) == 9
    torchkiln.capture(net, images(2), "new.pt", batch_out="batch.npz")
    os.chmod("new.pt", 0o600)
    torchkiln.capture(net, images(3), "new.pt", batch_out="batch.npz")
    assert (len(numpy.load("batch.npz")["x"]), os.stat("new.pt").st_mode & 0o777) == (3, 0o600)


def test_extra_files_survive(kiln):
    torch.jit.trace(Net(), images(2)).save("model", _extra_files={"labels.json": "[1]", "note": "old"})
    kiln.run(load(), stage("trace"), stage("quantize"), save(metadata={"note": "new"}))
    found = {"labels.json": "", "note": ""}
    torch.jit.load("out.pt", _extra_files=found)
    assert found == {"labels.json": b"[1]", "note": b"new"}


@pytest.mark.parametrize("how", ["script", "trace", "export"])
def test_no_artifact_holds_the_batch_or_a_path(kiln, how):
    model, batch = Net(), images(2)
    torchkiln.capture(model, batch, "model", kind=how)
    targets = [target("native", save("native.pt")), target("traced", stage("trace"), save("traced.pt"))]
    targets += [target("pt2", save("out.pt2"))] * (how == "export")
    private = [batch[0].numpy().tobytes(), bytes(Path(__file__).parent), bytes(Path(torch.__file__).parent)]
    for artifact in kiln.run(load(), target=targets).report["artifacts"]:
        with zipfile.ZipFile(artifact["path"]) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        assert b"harness.py" in content
        assert not [secret for secret in private if secret in content]
    if how == "export":
        assert_agrees(torch.export.load("out.pt2").module(), model, images(5))
        assert_agrees(kiln.export(load("out.pt2")), model, images(5))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_view_does_not_bring_the_rest_of_its_batch(kiln, freeze):
    batch = torch.randn(4, 8)
    constant = batch[1]
    model = Function(lambda m, x: (x - m.mean) * constant)
    model.register_buffer("mean", batch[0])
    torch.jit.trace(model.eval(), batch).save("model")
    kiln.run(load(), save(freeze=freeze))
    assert batch[3].numpy().tobytes() not in Path("out.pt").read_bytes()
    assert_agrees(torch.jit.load("out.pt"), model, batch)


def test_replacing_keeps_permissions(kiln, net):
    stages = load(checkpoint="best.pth"), save("out.ckpt"), save("repo/net/model.ckpt", versioned=True)
    kiln.run(*stages, flags=["--metrics", "kiln.prom"])
    for path, mode in {
        "out.ckpt": 0o600,
        "kiln.prom": 0o640,
        "repo/net/1": 0o750,
        "repo/net/1/model.ckpt": 0o440,
    }.items():
        os.chmod(path, mode)
    torch.save(Net().state_dict(), "best.pth")
    kiln.run(*stages, flags=["--metrics", "kiln.prom"])
    paths = "out.ckpt", "kiln.prom", "repo/net/2", "repo/net/2/model.ckpt"
    assert [os.stat(path).st_mode & 0o777 for path in paths] == [0o600, 0o640, 0o750, 0o440]


def test_the_environment_shows_only_in_paths(kiln, net):
    env = {"TOKEN": 'made-up "token"', "PIN": "42", "OUT": "published"}
    saving = save("${env.OUT}/m.pt", metadata={"licence": "key ${token}", "pin": "x${env.PIN}x", "m": "${matrix.m}"})
    top = {"name": "${env.TOKEN}", "vars": {"token": "${env.TOKEN}"}, "matrix": {"m": ["${env.TOKEN}"]}, "input": IMAGE}
    results = [kiln.run(load(), target=[target("${token}", saving)], env=env, flags=["-v"], **top)]
    results.append(kiln.call("check", "pipeline.toml", env=env))
    results.append(kiln.refuse(load(checkpoint="best.pth", key="${token}"), env=env, **top))
    results.append(kiln.refuse(load(), stage("set-mode", mode="${token}"), env=env, status=2, **top))
    shown = "".join(f"{result.stdout}{result.stderr}{result.report}" for result in results)
    shown += "".join(state.read_text() for state in Path(".kiln").rglob("*") if state.is_file())
    assert "made-up" not in shown and "x42x" not in shown
    assert "published/m.pt" in results[1].stdout and "key ${env.TOKEN}" in results[1].stdout
    found = {"licence": ""}
    torch.jit.load("published/m.pt", _extra_files=found)
    assert found["licence"] == b'key made-up "token"'


def test_the_environment_does_not_show_as_a_key_or_a_name(kiln, net):
    batch = images(2)
    torch.save({"model": net.state_dict(), "made-up-key": {"inputs": batch, "outputs": net(batch)}}, "last.pth")
    env = {"KEY": "made-up-key", "AXIS": "made_up_axis"}
    inputs = [{**IMAGE[0], "shape": ["${env.AXIS}", *IMAGE[0]["shape"][1:]]}]
    ran = kiln.run(load(checkpoint="last.pth", expect="${env.KEY}"), save(), input=inputs, env=env, flags=["-v"])
    shown = f"{ran.stdout}{ran.stderr}{ran.report}{kiln.call('check', 'pipeline.toml', env=env).stdout}"
    shown += "".join(state.read_text() for state in Path(".kiln").rglob("*") if state.is_file())
    assert "${env.KEY}" in shown and "${env.AXIS}" in shown
    assert not [value for value in env.values() if value in shown]
