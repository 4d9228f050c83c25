"""Decides what kind of data a model takes, and has it read, encoded and stored."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._data.coco import store_annotated
from torchkiln._data.images import store_images
from torchkiln._data.models import FactoryModel, HubModel, TimmModel
from torchkiln._data.pixels import ImageEncoder
from torchkiln._data.store import require_writable
from torchkiln._data.texts import store_texts
from torchkiln._errors import usage_error
from torchkiln._progress import Progress
from torchkiln._sources import loading


def prepare(
    source: str,
    arguments: Mapping[str, Any],
    task: str | None,
    data: Path,
    output: Path,
    choices: Choices,
    progress: Progress,
) -> str:
    """Writes `output`, and returns a line that says what it holds."""
    require_writable(output)
    scheme, _, name = source.partition(":")
    is_json = data.suffix.lower() == ".json" and not data.is_dir()
    model: HubModel | TimmModel | FactoryModel
    if scheme not in ("hf", "timm"):
        model = FactoryModel(source, arguments, is_json, choices)
    with loading(source):
        if scheme in ("hf", "timm"):
            model = HubModel(name, arguments, task, choices) if scheme == "hf" else TimmModel(name, arguments, choices)
        has_images = data.is_dir() or (is_json and model.detects)
        encoder = model.image_encoder() if has_images else model.text_encoder()
    if encoder is None:
        lacks, other = ("image processor", "a file of text") if has_images else ("tokenizer", "a folder of images")
        raise usage_error(
            f"{source} has no {lacks} to prepare {data} with",
            f"give it {other} if that is what it takes, or save its {lacks} into its folder",
        )
    if not isinstance(encoder, ImageEncoder):
        if choices.takes_raw_images:
            raise usage_error(f"`--raw-images` is for images, and {data} is a file of text", "leave it out")
        return store_texts(encoder, model.classes, data, output, choices, progress)
    if choices.takes_raw_images:
        encoder = replace(encoder, process=None)
    if is_json:
        return store_annotated(encoder, model.classes, data, output, choices, progress)
    return store_images(encoder, None if model.detects else model.classes, data, output, choices, progress)
