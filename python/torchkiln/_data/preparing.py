"""Decides what kind of data a model takes, and has it read, encoded and stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._data.images import store_images
from torchkiln._data.models import HubModel, TimmModel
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
    if scheme not in ("hf", "timm"):
        raise usage_error(
            f"only an hf: or a timm: model has a tokenizer or an image processor, and {source} is neither",
            "save its inputs by name, with `numpy.savez` or `torch.save`, and use that file as the data",
        )
    with loading(source):
        model = HubModel(name, arguments, task, choices) if scheme == "hf" else TimmModel(name, arguments, choices)
        encoder = model.image_encoder() if data.is_dir() else model.text_encoder()
    if encoder is None:
        lacks, other = ("image processor", "a file of text") if data.is_dir() else ("tokenizer", "a folder of images")
        raise usage_error(
            f"{source} has no {lacks} to prepare {data} with",
            f"give it {other} if that is what it takes, or save its {lacks} into its folder",
        )
    store = store_images if data.is_dir() else store_texts
    return store(encoder, model.classes, data, output, choices, progress)
