"""The pipeline language and its diagnostics."""

from pathlib import Path

import pytest
import torch
from harness import IMAGE, TEST_PLUGINS, assert_agrees, images, load, save, stage, target

HERE = Path(__file__).parent
SCALE = {"plugins": [TEST_PLUGINS / "mischief.so"], "input": IMAGE}

PIPELINE = """\
[vars]
run = "."
quick = false

[[input]]
name = "x"
shape = ["batch", 3, 6, 6]

[[stage]]
use = "load-checkpoint"
model = "model"
checkpoint = "${run}/best.pth"

[[stage]]
use = "set-mode"

[[stage]]
use = "trace"
enabled = "${quick}"

[[stage]]
use = "save"
path = "résultat/模型.pt"
"""


@pytest.mark.parametrize("name", sorted(path.stem for path in (HERE / "diagnostics").glob("*.toml")))
@pytest.mark.parametrize("command", ["check", "run"])
def test_pinned_diagnostics(kiln, net, name, command):
    Path("p.toml").write_text((HERE / "diagnostics" / f"{name}.toml").read_text())
    result = kiln.call(command, "p.toml")
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr == (HERE / "diagnostics" / f"{name}.stderr").read_text()
    assert not Path("out").exists()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_files_as_editors_save_them(kiln, net, encoding, newline):
    Path("é p.toml").write_text(PIPELINE, encoding, newline=newline)
    assert kiln.call("run", "é p.toml").status == 0
    assert_agrees(torch.jit.load("résultat/模型.pt"), net, images(3))

    Path("p.toml").write_text('nme = "é"\n' + PIPELINE, encoding, newline=newline)
    assert '1 | nme = "é"\n  | ^^^ did you mean `name`?\n' in kiln.call("check", "p.toml").stderr


def test_utf16_is_refused_with_the_remedy(kiln, net):
    Path("p.toml").write_text(PIPELINE, "utf-16")
    result = kiln.call("check", "p.toml")
    assert result.status == 2 and "save the file as UTF-8" in result.stderr


def test_check_prints_the_plan_and_writes_nothing(kiln, net):
    Path("p.toml").write_text(PIPELINE)
    before = set(Path().iterdir())
    assert "trace" not in kiln.call("check", "p.toml").stdout
    assert "trace" in kiln.call("check", "p.toml", "--set", "quick=true").stdout
    assert set(Path().iterdir()) == before


def test_where_relative_paths_start(kiln, net):
    Path("p.toml").write_text(PIPELINE)
    Path("elsewhere/logs").mkdir(parents=True)
    assert kiln.call("run", "../p.toml", cwd="elsewhere").status == 0
    Path("best.pth").rename("elsewhere/logs/best.pth")
    assert kiln.call("run", "../p.toml", "--set", "run=logs", cwd="elsewhere").status == 0
    assert Path("résultat/模型.pt").exists() and not Path("elsewhere/résultat").exists()


def test_environment_variables(kiln, net):
    stages = load(), save("${env.OUT}/a$$.safetensors")
    kiln.run(*stages, env={"OUT": "there"})
    assert Path("there/a$.safetensors").exists()
    kiln.refuse(*stages, status=2, saying="`OUT` is not set")


def test_each_target_has_its_own_copy(kiln, net):
    targets = [
        target("doubled", stage("scale-on-purpose", weight="head.2.weight"), save("doubled.pt")),
        target("plain", save("plain.pt")),
        target("off", load("absent"), save("off.pt"), enabled=False),
    ]
    shared = load(checkpoint="best.pth"), stage("set-mode")
    kiln.run(*shared, target=targets, flags=["--target", "plain"], **SCALE)
    assert not Path("doubled.pt").exists()
    result = kiln.run(*shared, target=targets, **SCALE)
    assert [entry["target"] for entry in result.report["stages"]] == [None, None, "doubled", "doubled", "plain"]
    assert_agrees(torch.jit.load("plain.pt"), net, images(3))
    net.head[2].weight.data *= 2
    assert_agrees(torch.jit.load("doubled.pt"), net, images(3))
    kiln.refuse(*shared, target=targets, flags=["--target", "plian"], status=2, saying="did you mean `plain`", **SCALE)


def test_a_failed_target_does_not_stop_the_next(kiln, net):
    targets = [target("bad", stage("misbehave"), save("bad.pt")), target("good", save("good.pt"))]
    result = kiln.attempt(load(), target=targets, **SCALE)
    assert result.status == 1
    assert [artifact["path"] for artifact in result.report["artifacts"]] == ["good.pt"]


@pytest.mark.parametrize("text", ["", "[[[", "a" + ".a" * 5000 + " = 1", "a = " + "[" * 5000, "\0"])
def test_degenerate_files_are_invalid(kiln, text):
    Path("p.toml").write_text(text)
    result = kiln.call("check", "p.toml")
    assert result.status == 2, result.stderr
