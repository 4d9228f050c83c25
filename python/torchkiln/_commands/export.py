"""The part of `kiln export` that needs Python. It fills the folder in which the program then writes the pipeline."""

import argparse
import os
import shutil
from pathlib import Path
from typing import Any

from torchkiln._commands.flags import parse_assignments, parse_dynamic, parser_for, require_pytorch
from torchkiln._errors import usage_error
from torchkiln._progress import Progress

TENSOR_FILES = (".npz", ".npy", ".safetensors", ".pt", ".pth")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = parser_for("export", "Capture a model, with what belongs beside it.")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--dynamic", action="append")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--raw-images", action="store_true")
    parser.add_argument("--quiet", action="store_true")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    flags = parse(arguments)
    dynamic, keywords = parse_dynamic(flags.dynamic), parse_assignments(flags.arg)
    require_pytorch()
    if flags.quiet:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    progress, folder = Progress(is_quiet=flags.quiet), flags.output.parent

    if flags.data:  # First, since a mistake there is found in a moment.
        _add_data(flags, keywords, folder, progress)
    with progress.step(f"loading {flags.source}"):
        from torchkiln._capture import Request, fulfil
        from torchkiln._conventions import knows_preprocessing
        from torchkiln._sources import build

        source = build(flags.source, keywords, task=flags.task, beside=folder)
    if len(source.methods) > 1 and flags.output.suffix == ".pt2":
        raise usage_error(
            "a .pt2 holds one method, and an encoder with a decoder has three",
            "use `--format onnx` or `--format torchscript`",
        )
    if flags.raw_images and not knows_preprocessing(source.model, source.origin):
        raise usage_error(
            f"`--raw-images` needs the model's own preprocessing, and {flags.source} has none that kiln can follow",
            "leave the flag out, and add a `preprocess` stage with the `resize`, `mean` and `std` of the training",
        )
    if flags.data:
        source.origin.other_settings |= source.data_settings
    with progress.step("capturing it, and checking the capture"):
        axes = source.dynamic if dynamic is None else dynamic
        request = Request(methods=source.methods, dynamic=axes, origin=source.origin)
        fulfil(request, source.model, source.batch, flags.output)


def _add_data(flags: argparse.Namespace, keywords: dict[str, Any], folder: Path, progress: Progress) -> None:
    if flags.data.suffix in TENSOR_FILES:
        shutil.copyfile(flags.data, folder / f"data{flags.data.suffix}")
        return
    with progress.step(f"preparing {flags.data}"):
        from torchkiln._data import Choices, prepare

        choices = Choices(takes_raw_images=flags.raw_images, flags_of="`kiln data`, whose file `--data` then takes")
        summary = prepare(flags.source, keywords, flags.task, flags.data, folder / "data.npz", choices, progress)
    progress.say(summary)
