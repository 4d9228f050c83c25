"""Runs a release's pipeline and keeps what it stored: ./dev python tests/released/freeze.py VERSION"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import safetensors.torch
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))

import torchkiln  # noqa: E402


def blank_local_paths(archive):
    """They keep their length, which a pickle has written before them."""
    with zipfile.ZipFile(archive) as file:
        entries = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(archive, "w") as file:
        for name, content in entries.items():
            for path in map(os.fsencode, (sys.prefix, ROOT)):
                content = content.replace(path, b"_" * len(path))
            file.writestr(name, content, zipfile.ZIP_DEFLATED)


def kiln(*arguments, folder):
    environment = {**os.environ, "KILN_PYTHON": sys.executable}
    subprocess.run([ROOT / "build/bin/kiln", *arguments], cwd=folder, env=environment, check=True)


def export_a_classifier(work):
    """Leaves the two folders of `kiln export`, with a traced capture and prepared data, and their source."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "max_position_embeddings": 128}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, initializer_range=0.5, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(work / "classifier")
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(work / "classifier")
    (work / "reviews.csv").write_text("text,label\ngood film,1\nbad bad film,0\n")
    kiln("export", "hf:classifier", "-o", "exported", "--data", "reviews.csv", folder=work)
    blank_local_paths(work / "exported.kiln/architecture.pt")


def main(version):
    folder = ROOT / "tests/released" / version
    with tempfile.TemporaryDirectory() as scratch:
        work = shutil.copytree(folder, Path(scratch) / version)
        torch.manual_seed(0)
        batch = {"input": torch.randn(3, 4)}
        torchkiln.capture(torch.nn.Linear(4, 2), batch, work / "captured.pt2", batch_out=work / "batch.pt")
        blank_local_paths(work / "captured.pt2")
        safetensors.torch.save_file(torch.nn.Linear(4, 2).state_dict(), work / "best.safetensors")
        flags = ["--report", "report.json", "--plugin-path", ROOT / "build/tests/released" / version]
        kiln("run", "pipeline.toml", *flags, folder=work)
        next(work.glob(".kiln/*.json")).rename(work / "state.json")
        export_a_classifier(work)
        shutil.copytree(work, folder, ignore=shutil.ignore_patterns(".kiln", "*.pt2.*"), dirs_exist_ok=True)


if __name__ == "__main__":
    main(sys.argv[1])
