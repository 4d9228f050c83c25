"""Reads a folder of images, whose subfolders are their classes."""

import importlib.util
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._data.classes import Classes
from torchkiln._data.pixels import Picture, store_pixels
from torchkiln._data.store import Store
from torchkiln._errors import listing, usage_error
from torchkiln._progress import Progress

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic")
_SPLITS = {"train", "val", "valid", "validation", "test"}


def store_images(
    encoder: Any, classes: Classes | None, folder: Path, output: Path, choices: Choices, progress: Progress
) -> str:
    files = sorted(file for file in _files_in(folder) if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise usage_error(f"{folder} holds no images", "name a folder with a subfolder of images for each class")
    labels = _labels_of(files, folder, classes, choices) if classes and choices.label != "none" else None
    with Store(output) as store:
        store_pixels(encoder, [Picture(file, encoder.turns_upright) for file in files], store, progress)
        if labels is not None:
            store.add("labels", labels)
    return f"{len(files)} images, with " + ("no labels" if labels is None else "labels from the names of their folders")


def _files_in(folder: Path) -> Iterator[Path]:
    """Without what a desktop leaves behind. It follows links, as data sets are often made of them."""
    for path in folder.iterdir():
        if not path.name.startswith(".") and path.name != "__MACOSX":
            yield from _files_in(path) if path.is_dir() else [path]


def _labels_of(files: Sequence[Path], folder: Path, classes: Classes, choices: Choices) -> list[Any] | None:
    places = [file.relative_to(folder).parts for file in files]
    loose = [file for file, place in zip(files, places, strict=True) if len(place) == 1]
    if len(loose) == len(files):
        return None
    if loose:
        raise choices.needed(f"{loose[0]} is in no folder of a class", "move it into one, or use `--label none`")
    names = sorted({place[0] for place in places})
    if set(names) <= _SPLITS and all(classes.by_name(name) is None for name in names):
        raise usage_error(
            f"{folder} holds the splits {listing(names)}", f"name one of them, such as {folder / names[-1]}"
        )
    labels = _by_convention(names, classes, choices) or {name: name for name in names}
    targets = {name: classes.target(label, str(folder / name)) for name, label in labels.items()}
    return [targets[place[0]] for place in places]


def _by_convention(names: Sequence[str], classes: Classes, choices: Choices) -> dict[str, str] | None:
    """The model's names for folders that are named otherwise, where the training must have read them so."""
    if all(classes.by_name(name) is not None for name in names):
        return None
    if not classes.are_named and len(names) == len(classes.names):
        if all(name.isdigit() for name in names) and list(names) != sorted(names, key=int):
            raise choices.needed(
                f"the folders {listing(names)} may have been numbered by their values, or in this order",
                "list them in the model's order with `--classes`",
            )
        return dict(zip(names, classes.names, strict=True))  # As `ImageFolder` numbers them.
    if all(re.fullmatch(r"n\d{8}", name) for name in names) and importlib.util.find_spec("timm"):
        from timm.data import ImageNetInfo

        synsets = ImageNetInfo().label_names()
        if len(synsets) == len(classes.names) and classes.by_name("tench") == 0 and set(names) <= set(synsets):
            return {name: str(synsets.index(name)) for name in names}
    return None
