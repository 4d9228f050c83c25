"""Reads COCO's annotations of objects, with their images."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from torchkiln._data.choices import Choices
from torchkiln._data.classes import Classes
from torchkiln._data.pixels import Picture, opened, store_pixels
from torchkiln._data.store import Store
from torchkiln._errors import KilnError, listing, usage_error
from torchkiln._progress import Progress

_ORIENTATION = 0x0112
_FIELDS = {"images": ("id", "file_name"), "annotations": ("image_id", "category_id", "bbox"), "categories": ("id",)}
_COLUMNS = 8


def store_annotated(
    encoder: Any, classes: Classes | None, path: Path, output: Path, choices: Choices, progress: Progress
) -> str:
    coco = _read(path, choices)
    images = sorted(coco["images"], key=lambda image: image["id"])  # The order decides between equal scores.
    images = _by_bare_names(images, choices.images) if choices.images else images
    folder = _folder_of(images, path, choices)
    numbers, how = _class_numbers(coco, classes, path, choices)
    objects = _objects_by_image(coco, numbers, path)
    pictures, sizes = zip(*(_picture(image, folder, path) for image in images), strict=True)
    with Store(output) as store:
        store_pixels(encoder, pictures, store, progress)
        for image, size in zip(images, sizes, strict=True) if choices.label != "none" else ():
            rows = [[*row, *size] for row in objects[image["id"]]]
            store.add_shaped("labels", torch.tensor(rows, dtype=torch.float64).view(len(rows), _COLUMNS))
    labelled = (
        "no labels" if choices.label == "none" else f"{len(coco['annotations'])} objects, whose classes are {how}"
    )
    return f"{len(images)} images from {folder}, with {labelled}"


def _read(path: Path, choices: Choices) -> dict[str, list[dict[str, Any]]]:
    try:
        coco = json.loads(
            path.read_text(choices.encoding) if choices.encoding else path.read_bytes(), parse_float=_number
        )
    except (UnicodeError, LookupError) as error:
        raise choices.needed(f"{path} cannot be decoded: {error}", "name its encoding with `--encoding`") from error
    except (ValueError, RecursionError) as error:
        raise KilnError(f"{path} is not valid JSON: {error}", "correct it, or export the annotations again") from error
    way_out = "export the annotations in COCO's format for object detection"
    for section, fields in _FIELDS.items():
        if not isinstance(coco, dict) or not isinstance(coco.get(section), list):
            raise usage_error(f"{path} has no list of `{section}`", way_out)
        for position, entry in enumerate(coco[section]):
            for field in fields:
                kinds = {"bbox": list, "file_name": str}.get(field, int | str)
                if not isinstance(entry, dict) or not isinstance(entry.get(field), kinds):
                    raise usage_error(f"entry {position + 1} of the `{section}` in {path} has no `{field}`", way_out)
    for section in ("images", "categories"):
        ids = [entry["id"] for entry in coco[section]]
        if len(set(ids)) < len(ids) or len(set(map(type, ids))) > 1:
            raise usage_error(f"the `{section}` of {path} do not each have a number of their own as `id`", way_out)
    if not coco["images"]:
        raise usage_error(f"{path} lists no images")
    return dict(coco)


def _number(text: str) -> float:
    """A table that went through pandas has 3.0 for the id 3."""
    return int(float(text)) if float(text).is_integer() else float(text)


def _file_in(folder: Path, image: Mapping[str, Any]) -> Path:
    return folder / PurePosixPath(image["file_name"].replace("\\", "/"))


def _by_bare_names(images: Sequence[dict[str, Any]], folder: Path) -> list[dict[str, Any]]:
    """Some tools note the path that an image had on their own machine. Its name alone may still tell which it is."""
    bare = [{**image, "file_name": _file_in(folder, image).name} for image in images]
    is_clear = len({each["file_name"] for each in bare}) == len(bare) and _file_in(folder, bare[0]).is_file()
    return bare if is_clear and not _file_in(folder, images[0]).is_file() else list(images)


def _folder_of(images: Sequence[Mapping[str, Any]], path: Path, choices: Choices) -> Path:
    """Where the tools that write this format put them. `instances_val2017.json` has its images in `val2017`."""
    here, split = path.resolve().parent, path.stem.rpartition("_")[2]
    usual = [
        parent / name for parent in (here, here.parent) for name in (split, f"images/{split}", "images", "data", "")
    ]
    found = [each for each in ([choices.images] if choices.images else usual) if _file_in(each, images[0]).is_file()]
    if len({_file_in(each, images[0]).resolve() for each in found}) == 1:
        return found[0]
    where = (
        f"is in each of {listing(list(map(str, found)))}" if found else f"is not in or beside {choices.images or here}"
    )
    raise choices.needed(f"the image {images[0]['file_name']} of {path} {where}", "name its folder with `--images`")


def _class_numbers(
    coco: Mapping[str, Any], classes: Classes | None, path: Path, choices: Choices
) -> tuple[dict[Any, int], str]:
    """The model's number for each category that is used, and words for how that was found."""
    used = {each["category_id"] for each in coco["annotations"]}
    names = {each["id"]: str(each.get("name", each["id"])) for each in coco["categories"] if each["id"] in used}
    if classes and classes.are_named and choices.label != "none":
        numbers = {key: number for key, name in names.items() if (number := classes.by_name(name)) is not None}
        if unknown := [name for key, name in names.items() if key not in numbers]:
            raise choices.needed(
                f"{path} has the categories {listing(unknown)}, and the model's classes are {listing(classes.names)}",
                "list the file's names in the model's order with `--classes`",
            )
        return numbers, "found by their names"
    count = len(classes.names) if classes else math.inf
    if choices.label != "none" and not all(isinstance(key, int) and 0 <= key < count for key in names):
        raise choices.needed(
            f"the `id`s of the categories in {path} are not the numbers of the model's classes",
            "list their names in the model's order with `--classes`",
        )
    return {key: key if isinstance(key, int) else 0 for key in names}, "their `category_id`"


def _objects_by_image(coco: Mapping[str, Any], numbers: Mapping[Any, int], path: Path) -> dict[Any, list[list[float]]]:
    objects: dict[Any, list[list[float]]] = {image["id"]: [] for image in coco["images"]}
    for position, each in enumerate(coco["annotations"]):
        place, box = f"annotation {position + 1} of {path}", each["bbox"]
        for field, known in (("image_id", objects), ("category_id", numbers)):
            if each[field] not in known:
                raise usage_error(
                    f"{place} has the `{field}` {each[field]!r}, which the file does not list", "correct it"
                )
        if len(box) != 4 or not all(type(x) in (int, float) and abs(x) < 1e9 for x in box) or min(box[2:]) < 0:
            raise usage_error(f"{place} has the `bbox` {box}", "write four numbers: left, top, width and height")
        objects[each["image_id"]].append([numbers[each["category_id"]], *box, each.get("iscrowd") in (1, "1")])
    return objects


def _picture(image: Mapping[str, Any], folder: Path, path: Path) -> tuple[Picture, tuple[int, int]]:
    """A tool may have shown a photograph upright or as it is stored. The size that it noted tells which."""
    file = _file_in(folder, image)
    with opened(file) as stored:
        size, orientation = stored.size, stored.getexif().get(_ORIENTATION, 1)
    noted = image.get("width", size[0]), image.get("height", size[1])
    is_sideways = orientation in (5, 6, 7, 8)
    if orientation in range(2, 9) and (not is_sideways or size[0] == size[1] or "width" not in image):
        raise usage_error(
            f"{file} is stored turned, and {path} does not show whether its boxes are for the upright image",
            "save the image without that orientation, as it was shown for labelling",
        )
    if noted != size and not (is_sideways and noted == size[::-1]):
        raise usage_error(
            f"{file} has {size[0]} by {size[1]} pixels, and {path} says {noted[0]!r} by {noted[1]!r}",
            "use the images that were labelled, at that size",
        )
    return Picture(file, turns_upright=noted != size), noted
