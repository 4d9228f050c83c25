"""Times generation from kiln's folders beside those of onnxruntime-genai's builder and of Optimum."""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from compare import environment
from jobs import BUILD, HERE
from timing import Command

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER_DECODERS = ["google-t5/t5-small", "openai/whisper-tiny"]
FOLDERS = BUILD / "generation"


def made(folder: Path, command: Command) -> Path:
    """The peers' folders are kept from run to run."""
    if not folder.exists():
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=FOLDERS)
    return folder


def by_kiln(model: str, *flags: str) -> Path:
    folder = FOLDERS / f"kiln{''.join(flags)}-{Path(model.removeprefix('timm:')).name}"
    source = model if model.startswith("timm:") else f"hf:{model}"
    if folder.exists():
        subprocess.run([BUILD / "bin/kiln", "run", f"{folder}.kiln", "-q"], check=True)
    return made(folder, [BUILD / "bin/kiln", "export", source, "-o", folder, "-q", *flags])


def by_optimum(model: str) -> Path:
    folder = FOLDERS / f"optimum-{Path(model).name}"
    return made(folder, [environment("peers") / "bin/optimum-cli", "export", "onnx", "--model", model, folder])


def builder(model: str, precision: str, folder: Path) -> Command:
    # Its wheel would load the system's C++ library, which is too old for the PyTorch beside it.
    own = environment("genai")
    program: Command = [
        "env",
        f"LD_LIBRARY_PATH={own}/lib",
        own / "bin/python",
        "-m",
        "onnxruntime_genai.models.builder",
    ]
    return [*program, "-m", model, "-o", folder, "-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]


def by_builder(model: str, precision: str) -> Path:
    folder = FOLDERS / f"builder-{precision}-{Path(model).name}"
    return made(folder, builder(model, precision, folder))


def print_medians(title: str, python: Path, script: str, folders: dict[str, Path], runs: int) -> None:
    """The script prints lines of `NAME: FIGURE`. The folders take turns, each in a process of its own."""
    figures: dict[str, dict[str, list[float]]] = {}
    for _ in range(runs):
        for owner, folder in folders.items():
            for line in subprocess.check_output([python, HERE / script, folder], text=True).splitlines():
                name, _, figure = line.rpartition(": ")
                figures.setdefault(name, {}).setdefault(owner, []).append(float(figure))
    print(f"\n| {title} | {' | '.join(folders)} |\n" + "| --- " * (1 + len(folders)) + "|")
    for name, own in figures.items():
        cells = (f"{statistics.median(own[owner]):.4g}" if owner in own else "" for owner in folders)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def prepare() -> None:
    os.environ.update(KILN_PYTHON=sys.executable, ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    FOLDERS.mkdir(exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[DECODER, *ENCODER_DECODERS])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    prepare()
    for model in options.models:
        folders = {"kiln": by_kiln(model), "Optimum": by_optimum(model)}
        if model in ENCODER_DECODERS:
            print_medians(model, environment("peers") / "bin/python", "time_encoder_decoder.py", folders, options.runs)
        else:
            folders["the builder"] = by_builder(model, "fp32")
            print_medians(model, environment("genai") / "bin/python", "time_decoder.py", folders, options.runs)


if __name__ == "__main__":
    main()
