"""Times `kiln export` of DistilBERT, and the checkpoint after it, beside `optimum-cli`."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import environment
from jobs import BUILD
from timing import Command, medians

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DOWNLOAD = f"""import huggingface_hub
files = ["config.json", "tokenizer_config.json", "vocab.txt", "model.safetensors"]
huggingface_hub.snapshot_download("{MODEL}", local_dir="saved", allow_patterns=files)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    kiln, optimum = BUILD / "bin/kiln", environment("peers") / "bin/optimum-cli"
    commands: dict[str, Command] = {
        "optimum-cli": [optimum, "export", "onnx", "--model", "saved", "--task", "text-classification", "optimum"],
        "kiln export": [kiln, "export", "hf:saved", "-o", "served"],
        "the next checkpoint": [kiln, "run", "served.kiln/kiln.toml", "--set", "checkpoint=next"],
    }
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        folder = Path(name)
        subprocess.run([sys.executable, "-c", DOWNLOAD], cwd=folder, check=True)
        shutil.copytree(folder / "saved", folder / "next")
        os.environ.update(KILN_PYTHON=sys.executable, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
        costs = medians(commands, folder, runs)
    peer = costs["optimum-cli"]
    print("| command | cost | its time over Optimum's | its memory over Optimum's |\n" + "| --- " * 4 + "|")
    for name, cost in costs.items():
        print(f"| {name} | {cost} | {cost.seconds / peer.seconds:.2f} | {cost.mebibytes / peer.mebibytes:.2f} |")


if __name__ == "__main__":
    main()
