"""Which files a capture may write over: only those of an earlier capture."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from torchkiln._errors import usage_error
from torchkiln._values import tensors


def require_replaceable(model: Path, batch: Path, expect: Path, inputs: Mapping[str, Tensor]) -> None:
    """Raises if a file of the capture would replace what cannot be made again. `inputs` are the new batch."""
    if _has_content(model) and not _is_capture(model):
        raise usage_error(f"{model} exists, and is no earlier capture", "choose another path, or remove that file")
    if _has_content(expect) and not _has_content(model) and not _has_content(batch):
        raise usage_error(f"{expect} exists, and is no part of a capture", "choose another path, or remove that file")
    if batch == Path(f"{model}.batch.pt") or not _has_content(batch):
        return
    held = _tensors_in(batch)
    if not held or not any(_are_equal(held, own) for own in (list(inputs.values()), _expected_inputs(expect))):
        raise usage_error(
            f"{batch} exists, and is not the batch of an earlier capture", "choose another path, or remove that file"
        )


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_capture(path: Path) -> bool:
    """A .pt2 that `save` published has a record too, but also the mark of its blanked samples or its signature."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        return False
    is_published = names & {".data/kiln-blank-samples", "extra/kiln-signature.json"}
    return bool(names & {"extra/kiln.json", "extra_files/kiln.json"}) and not is_published


def _tensors_in(path: Path) -> list[Tensor]:
    """Nothing if the file is not what `batch_writer` writes."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return list(load_file(path).values())
        if path.suffix in (".npy", ".npz"):
            import numpy

            stored = numpy.load(path)
            return [torch.from_numpy(array) for array in (stored.values() if path.suffix == ".npz" else [stored])]
        values = list(torch.load(path, weights_only=True).values())
        return values if all(isinstance(value, Tensor) for value in values) else []
    except Exception:
        return []


def _expected_inputs(expect: Path) -> list[Tensor]:
    try:
        return list(tensors(torch.load(expect, weights_only=True)["inputs"]).values())
    except Exception:
        return []


def _are_equal(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) == len(second) and all(any(one.equal(other.cpu()) for other in second) for one in first)
