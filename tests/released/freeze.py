"""Runs a release's pipeline and keeps what it stored: ./dev python tests/released/freeze.py VERSION"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import safetensors.torch
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))

import torchkiln  # noqa: E402


def drop_local_paths(archive):
    with zipfile.ZipFile(archive) as file:
        entries = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(archive, "w") as file:
        for name, content in entries.items():
            file.writestr(name, content.replace(str(Path(torch.__file__).parents[1]).encode(), b""))


def main(version):
    folder = ROOT / "tests/released" / version
    with tempfile.TemporaryDirectory() as scratch:
        work = shutil.copytree(folder, Path(scratch) / version)
        torch.manual_seed(0)
        torchkiln.capture(torch.nn.Linear(4, 2), {"input": torch.randn(3, 4)}, work / "captured.pt2")
        drop_local_paths(work / "captured.pt2")
        safetensors.torch.save_file(torch.nn.Linear(4, 2).state_dict(), work / "best.safetensors")
        flags = ["--report", "report.json", "--plugin-path", ROOT / "build/tests/released" / version]
        subprocess.run([ROOT / "build/bin/kiln", "run", "pipeline.toml", *flags], cwd=work, check=True)
        next(work.glob(".kiln/*.json")).rename(work / "state.json")
        shutil.copytree(work, folder, ignore=shutil.ignore_patterns(".kiln", "*.pt2.*"), dirs_exist_ok=True)


if __name__ == "__main__":
    main(sys.argv[1])
