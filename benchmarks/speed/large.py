"""Exports a Llama of 3 billion random bfloat16 weights in 4 bits, beside onnxruntime-genai's builder."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from generation import builder
from jobs import BUILD, HERE
from timing import Command, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", default="28")
    layers = parser.parse_args().layers
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        folder = Path(name)
        os.environ.update(KILN_PYTHON=sys.executable, TMPDIR=name, ORT_DISABLE_TELEMETRY="1")
        subprocess.run([sys.executable, HERE / "write_llama.py", folder / "llama", layers], check=True)
        stored = sum(file.stat().st_size for file in folder.glob("llama/*.safetensors"))
        print(f"The checkpoint has {stored / 2**20:.0f} MiB.", flush=True)
        commands: dict[str, Command] = {
            "kiln export": [BUILD / "bin/kiln", "export", "hf:llama", "-o", "ours", "--int4", "--max-error", "2"],
            "The builder": builder(str(folder / "llama"), "int4", folder / "theirs"),
        }
        for owner, command in commands.items():
            print(f"{owner}: {measure(command, folder, keeps_files=True)}", flush=True)


if __name__ == "__main__":
    main()
