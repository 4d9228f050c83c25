"""`kiln data`."""

import argparse
from pathlib import Path

from torchkiln._commands.flags import parse_assignments, parser_for, require_pytorch
from torchkiln._errors import usage_error
from torchkiln._progress import Progress


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = parser_for("data", "Prepare text or images for calibration and validation, as the model was trained.")
    add = parser.add_argument
    add("data", type=Path, help="a CSV, JSONL, Parquet or text file, COCO annotations, or a folder of images")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a .npz, .safetensors or .pt file")
    add("--text", action="append", default=[], metavar="COLUMN", help="the text; twice for a pair of texts")
    add("--label", metavar="COLUMN", help="the labels, or `none`")
    add("--classes", nargs="+", metavar="NAME", help="the data's names for the model's classes, in the model's order")
    add("--max-length", type=int, metavar="TOKENS", help="where a text is cut (default: the model's limit)")
    add("--encoding", help="that of a text file which is not Unicode, such as cp1252")
    add("--images", type=Path, metavar="FOLDER", help="the images of COCO annotations (default: beside them)")
    add("--raw-images", action="store_true", help="store images as they are, for a pipeline that has `preprocess`")
    add("-q", "--quiet", action="store_true", help="show no progress")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    flags = parse(arguments)
    keywords = parse_assignments(flags.arg)
    if not flags.data.exists():
        raise usage_error(f"{flags.data} does not exist")
    if len(flags.text) > 2:
        raise usage_error("a tokenizer takes one text or a pair", "give `--text` once or twice")
    if flags.max_length is not None and flags.max_length < 1:
        raise usage_error("`--max-length` must be at least 1")
    require_pytorch()

    progress = Progress(is_quiet=flags.quiet)
    with progress.step(f"preparing {flags.data}"):
        from torchkiln._data import Choices, prepare

        choices = Choices(
            flags.text, flags.label, flags.classes, flags.max_length, flags.encoding, flags.images, flags.raw_images
        )
        summary = prepare(flags.source, keywords, flags.task, flags.data, flags.output, choices, progress)
    print(f"{flags.output}: {summary}")
