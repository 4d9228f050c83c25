"""Finds the options with which the stage `preprocess` does to an image what a library does.

A processor's settings only suggest them, since each class reads its settings in its own way. So each suggestion is
compared with the processor on some images, and none is recorded unless one agrees.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

Steps = dict[str, Any]

# Wide, tall and very wide, with margins that are odd.
_PROBE_SIZES = ((131, 197), (419, 301), (97, 353), (260, 275))
_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}


def steps_of_timm(model: nn.Module, input_size: Sequence[int]) -> Steps:
    """Nothing where timm does what `preprocess` cannot."""
    import timm

    with suppress(Exception):
        config = {**timm.data.resolve_model_data_config(model), "input_size": tuple(input_size)}
        channels, *crop = input_size
        scaled = [math.floor(side / config["crop_pct"]) for side in crop]
        common = {"interpolation": config["interpolation"], "crop": crop, **_normalising(config["mean"], config["std"])}
        suggestions = [{"resize": resize, **common} for resize in (scaled[0], scaled)]
        return _nearest(suggestions, timm.data.create_transform(**config), channels)
    return {}


def steps_of_processor(processor: Any, channels: int) -> Steps:
    """The same for an image processor of transformers."""
    with suppress(Exception):
        return _nearest(
            _suggested_by(processor), lambda image: processor(image, return_tensors="pt")["pixel_values"][0], channels
        )
    return {}


def _suggested_by(processor: Any) -> Iterator[Steps]:
    def setting(name: str, otherwise: Any = None) -> Any:
        return getattr(processor, name, None) or otherwise

    values = {"scale": setting("rescale_factor") if setting("do_rescale") else 1}
    values |= _normalising(processor.image_mean, processor.image_std) if setting("do_normalize") else {}
    values |= {"model_channels": "BGR"} if setting("do_flip_channel_order") else {}
    size, kept = (
        {key: each for key, each in dict(setting(name, {})).items() if each} for name in ("size", "crop_size")
    )
    crop = {"crop": [kept["height"], kept["width"]]} if setting("do_center_crop") and "height" in kept else {}

    frames: list[Steps] = [{"resize": [size["height"], size["width"]], **crop}] if "height" in size else []
    if shorter := size.get("shortest_edge"):
        frames += [
            {"resize": shorter, **({"max_size": size["longest_edge"]} if "longest_edge" in size else {}), **crop},
            {"resize": int(shorter / setting("crop_pct", 224 / 256)), "crop": shorter, **crop},
            {"resize": [shorter, shorter]},
        ]
    for frame, resizer in product(frames if setting("do_resize") else [crop], ("torchvision", "pillow")):
        resizing = {"interpolation": _FILTERS[int(processor.resample)], "resizer": resizer} if "resize" in frame else {}
        yield {**frame, **resizing, **({"crop_rounding": "down"} if "crop" in frame else {}), **values}


def _normalising(mean: Any, deviation: Any) -> Steps:
    return {
        name: torch.tensor(each, dtype=torch.float64).flatten().tolist()
        for name, each in (("mean", mean), ("std", deviation))
    }


def _nearest(suggestions: Iterable[Steps], process: Callable[[Any], Tensor], channels: int) -> Steps:
    """A library may round in another way on another processor, so up to one level counts as agreeing."""
    from PIL import Image

    generator = torch.Generator().manual_seed(0)
    noise = [torch.randint(256, (*size, channels), dtype=torch.uint8, generator=generator) for size in _PROBE_SIZES]
    probes = [(image, process(image)) for image in (Image.fromarray(each.squeeze(2).numpy()) for each in noise)]
    best: tuple[float, Steps] = (1.5, {})
    for steps in suggestions:
        levels = max(_levels_apart(steps, image, processed) for image, processed in probes)
        best = min(best, (levels, steps), key=lambda each: each[0])
        if levels < 0.5:
            break
    return best[1]


def _levels_apart(steps: Steps, image: Any, processed: Tensor) -> float:
    mean, deviation = (torch.tensor(steps.get(key, usual)).view(-1, 1, 1) for key, usual in (("mean", 0), ("std", 1)))
    levels = (processed * deviation + mean) / steps.get("scale", 1 / 255)
    framed = _framed(steps, image)
    framed = framed.flip(0) if steps.get("model_channels") == "BGR" else framed
    return float((levels - framed).abs().max()) if framed.shape == levels.shape else math.inf


def _framed(steps: Steps, image: Any) -> Tensor:
    """What the stage makes of an image, by the libraries whose arithmetic it follows."""
    import numpy
    from PIL import Image

    def as_tensor(picture: Any) -> Tensor:
        return torch.from_numpy(numpy.atleast_3d(numpy.array(picture))).permute(2, 0, 1)

    pixels = as_tensor(image)
    if "resize" in steps:
        size, mode = _new_size(steps, image.height, image.width), steps["interpolation"]
        if steps.get("resizer") == "torchvision":
            pixels = nn.functional.interpolate(pixels[None], size, mode=mode, antialias=True)[0]
        else:
            pixels = as_tensor(image.resize(size[::-1], Image.Resampling[mode.upper()]))
    crop = steps.get("crop", pixels.shape[1:])
    for axis, kept in enumerate([crop, crop] if isinstance(crop, int) else crop, start=1):
        margin = (pixels.size(axis) - kept) / 2
        start = max(math.floor(margin) if steps.get("crop_rounding") == "down" else round(margin), 0)
        pixels = pixels.narrow(axis, start, min(kept, pixels.size(axis)))
    return pixels


def _new_size(steps: Steps, height: int, width: int) -> list[int]:
    if isinstance(steps["resize"], list):
        return steps["resize"]
    shorter, longer = sorted((height, width))
    wanted = min(steps["resize"], steps.get("max_size", math.inf) * shorter / longer)
    sides = [round(wanted), longer if round(wanted) == shorter else int(wanted * longer / shorter)]
    return sides if height <= width else sides[::-1]
