"""Processes images, and stores a byte for each value where that loses nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor

from torchkiln._data.store import Store
from torchkiln._errors import KilnError, summary
from torchkiln._progress import Progress

_COLUMN = "pixel_values"
_RAW_COLUMN = "images"


@dataclass(frozen=True)
class ImageEncoder:
    process: Callable[[Any], Tensor] | None  # From an image of Pillow to channels, height and width. None keeps it raw.
    channels: int = 3
    turns_upright: bool = False  # Whether the library's loaders follow the orientation that a camera has noted.
    makes_mask: bool = False

    @property
    def mode(self) -> str:
        return "L" if self.channels == 1 else "RGB"


@dataclass(frozen=True)
class Picture:
    file: Path
    turns_upright: bool


def as_bytes(image: Any) -> Tensor:
    """With the channels last."""
    return torch.from_numpy(numpy.atleast_3d(numpy.array(image)))


@contextmanager
def opened(file: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise KilnError(f"{file} cannot be read as an image: {summary(error)}", "replace or remove it") from error


def store_pixels(encoder: ImageEncoder, pictures: Sequence[Picture], store: Store, progress: Progress) -> None:
    """Into a store that is still empty."""
    if encoder.process is None:
        for pixels in _each(pictures, encoder.mode, as_bytes, progress):
            store.add_shaped(_RAW_COLUMN, pixels)
        return
    writer = _Writer(encoder, encoder.process, store)
    if not writer.add_as_bytes(_each(pictures, encoder.mode, encoder.process, progress)):
        store.clear()
        for pixels in _each(pictures, encoder.mode, encoder.process, progress):
            writer.add(_COLUMN, pixels)


def _each(
    pictures: Sequence[Picture], mode: str, process: Callable[[Any], Tensor], progress: Progress
) -> Iterator[Tensor]:
    from PIL import ImageOps

    for count, picture in enumerate(pictures):
        with opened(picture.file) as image:
            pixels = process((ImageOps.exif_transpose(image) if picture.turns_upright else image).convert(mode))
        progress.detail = f"({count} of {len(pictures)} images)"
        yield pixels


class _Writer:
    def __init__(self, encoder: ImageEncoder, process: Callable[[Any], Tensor], store: Store) -> None:
        self._process, self._mode, self._store, self._makes_mask = process, encoder.mode, store, encoder.makes_mask
        self._is_ragged = self._of_one_level((256, 256), 0).shape != self._of_one_level((320, 256), 0).shape

    def _of_one_level(self, size: tuple[int, int], level: int) -> Tensor:
        from PIL import Image

        return self._process(Image.new("L", size, level).convert(self._mode))

    def _palette(self) -> Tensor:
        """For each channel, what the processor makes of each level. Small tensors would fragment the heap."""
        levels = (self._of_one_level((16, 16), level) for level in range(256))
        return torch.tensor([each[:, each.size(1) // 2, each.size(2) // 2].tolist() for each in levels]).T.contiguous()

    def add(self, name: str, pixels: Tensor) -> None:
        if not self._is_ragged:
            self._store.add(name, pixels.unsqueeze(0))
            return
        self._store.add_shaped(_COLUMN, pixels)
        if self._makes_mask:
            self._store.add_shaped("pixel_mask", torch.ones(pixels.shape[1:], dtype=torch.uint8))

    def add_as_bytes(self, images: Iterator[Tensor]) -> bool:
        """False if the processor makes more values than bytes can stand for, as when it resizes in floating point."""
        palette = self._palette()
        self._store.add(f"{_COLUMN}:palette", palette)
        for pixels in images:
            codes = torch.searchsorted(palette, pixels.flatten(1).contiguous()).clamp_(max=255)
            if not palette.gather(1, codes).equal(pixels.flatten(1)):
                return False
            self.add(f"{_COLUMN}:codes", codes.to(torch.uint8).view(pixels.shape))
        return True
