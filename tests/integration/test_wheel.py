"""One `pip install` gives the program and the package."""

import re
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, assert_agrees, images
from outside import run, with_compiler

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packages")]

EXPORT = """import torch, torchkiln
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(64, 2), torch.nn.Tanh())
assert torchkiln.export(model, torch.randn(2, 3, 6, 6), "live.onnx")["artifacts"][0]["verified"] == "outputs"
def build():
    return model, torch.randn(2, 3, 6, 6)
"""


def installed(requirement, python=sys.executable, *flags):
    run(python, "-m", "venv", *flags, "venv")
    run("venv/bin/pip", "install", "--quiet", requirement)
    return Path("venv").resolve()


def assert_runs_without_pytorch(venv):
    run("kiln", "run", ROOT / "pipelines/quickstart.toml", "--set", "out=first", env={"PATH": f"{venv}/bin"})
    code = "import sys, torchkiln; torchkiln.run(sys.argv[1], out='second')"
    run(venv / "bin/python", "-c", code, ROOT / "pipelines/quickstart.toml", env={})
    assert Path("first/digits.pt").exists() and Path("second/digits.pt").exists()


def test_the_wheel_needs_nothing_outside_itself(packages, net):
    venv = installed(next(packages.glob("*manylinux_2_28*.whl")))
    assert_runs_without_pytorch(venv)
    binaries = [venv / "bin/kiln", venv / "lib/kiln/kiln-worker", *venv.glob("lib/kiln/*/*.so*")]
    linked = re.findall(r"=> (\S+)", run("ldd", *binaries, env={}))
    assert all(path.startswith(str(venv)) or re.search(r"/lib(c|m|dl|rt|pthread|resolv)\.so", path) for path in linked)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", with_compiler("objdump", "-T", *binaries)))) <= 28
    assert all(path.name.startswith("libkiln_") for path in venv.glob("lib/*.so*"))
    assert any((venv / "share/kiln/licences/libtorch").iterdir())

    Path("kiln.toml").write_text(
        run(venv / "bin/kiln", "init", "model", "best.pth")
        .replace("# shape = [", "shape = [")
        .replace("224, 224", "6, 6")
    )
    for instructions in ("AVX2", "SSE4_2"):
        run(venv / "bin/kiln", "run", "kiln.toml", "--force", env={"MKL_ENABLE_INSTRUCTIONS": instructions})
        assert_agrees(torch.jit.load("out/model.pt"), net, images(3))

    run("venv/bin/pip", "uninstall", "--yes", "torchkiln")
    assert not [path for path in venv.glob("lib/kiln/**/*") if path.is_file()]


@pytest.mark.parametrize("environment", ["torch-2.6", "python"])
def test_the_wheel_beside_a_pytorch(packages, environment):
    python = Path(run(ROOT / "dev", "env", environment).strip(), "bin/python")
    venv = installed(next(packages.glob("*manylinux*.whl")), python, "--system-site-packages")
    Path("net.py").write_text(EXPORT)
    run(venv / "bin/python", "net.py", env={})
    run("kiln", "export", "net.py:build", "-o", "out", env={"PATH": f"{venv}/bin"})
    assert Path("out/model.onnx").exists()


def test_installing_from_a_git_url():
    assert_runs_without_pytorch(installed(f"git+{ROOT.as_uri()}"))
