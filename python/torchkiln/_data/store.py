"""Writes columns that are too long for memory, by way of a temporary file for each."""

import json
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import IO, Any

import numpy
import torch

from torchkiln._errors import usage_error
from torchkiln._files import write_all

# Tells a file that may be replaced from any other, such as a model's weights.
_MARK = "kiln data"
_SAFETENSORS_TYPES = {"uint8": "U8", "bool": "BOOL", "int32": "I32", "int64": "I64", "float32": "F32", "float64": "F64"}


def require_writable(path: Path) -> None:
    if path.suffix not in (".npz", ".safetensors", ".pt", ".pth"):
        raise usage_error(f"the name {path} tells no format", "end it in .npz, .safetensors or .pt")
    if path.exists() and not _is_ours(path):
        raise usage_error(f"{path} exists, and `kiln data` did not write it", "choose another name, or remove it")


def _is_ours(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        if path.suffix == ".safetensors":
            return _MARK.encode() in file.read(64)
        return zipfile.ZipFile(file).comment == _MARK.encode()
    return False


@dataclass
class _Part:
    file: IO[bytes]
    dtype: Any
    shape: tuple[int, ...]

    def copy_to(self, destination: IO[bytes]) -> None:
        self.file.seek(0)
        shutil.copyfileobj(self.file, destination)


class Store:
    """The file appears when the `with` block ends, unless that is by an error."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts: dict[str, _Part] = {}

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: type | None, _error: BaseException | None, _trace: TracebackType | None) -> None:
        try:
            if kind is None:
                writers = {".npz": self._write_npz, ".safetensors": self._write_safetensors}
                write_all({self._path: writers.get(self._path.suffix, self._write_torch)})
        finally:
            self.clear()

    def clear(self) -> None:
        while self._parts:
            self._parts.popitem()[1].file.close()

    def add(self, name: str, rows: Any) -> None:
        array = torch.as_tensor(rows).numpy()
        if name not in self._parts:
            # On the disk of the result, since the usual temporary folder may be in memory.
            folder = next(each for each in self._path.absolute().parents if each.is_dir())
            self._parts[name] = _Part(tempfile.TemporaryFile(dir=folder), array.dtype, ())  # noqa: SIM115
        part = self._parts[name]
        part.file.write(array.tobytes())
        part.shape = (sum(part.shape[:1]) + len(array), *array.shape[1:]) if array.ndim else ()

    def add_ragged(self, name: str, rows: Sequence[Sequence[int]], padding: int, *, pads_left: bool) -> None:
        if f"{name}:values" not in self._parts:
            start = 0
            self.add(f"{name}:padding", padding)
            self.add(f"{name}:pads_left", pads_left)
        else:
            (start,) = self._parts[f"{name}:values"].shape
        dtype = torch.uint8 if name.endswith("_mask") else torch.int32
        self.add(f"{name}:values", torch.tensor([value for row in rows for value in row], dtype=dtype))
        self.add(f"{name}:ends", start + torch.tensor([len(row) for row in rows]).cumsum(0))

    def add_shaped(self, name: str, row: torch.Tensor) -> None:
        """One row of a column whose rows differ in shape."""
        self.add(f"{name}:items", row.flatten())
        self.add(f"{name}:shapes", [row.shape])

    def _write_npz(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _MARK.encode()
            for name, part in self._parts.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                    header = {"descr": part.dtype.str, "fortran_order": False, "shape": part.shape}
                    numpy.lib.format.write_array_header_1_0(entry, header)
                    part.copy_to(entry)

    def _write_safetensors(self, file: IO[bytes]) -> None:
        parts = dict(sorted(self._parts.items(), key=lambda item: -item[1].dtype.itemsize))  # So each is aligned.
        header: dict[str, Any] = {"__metadata__": {"writer": _MARK}}
        end = 0
        for name, part in parts.items():
            start, end = end, end + part.file.tell()
            header[name] = {
                "dtype": _SAFETENSORS_TYPES[part.dtype.name],
                "shape": part.shape,
                "data_offsets": [start, end],
            }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        file.write(struct.pack("<Q", len(text)) + text)
        for part in parts.values():
            part.copy_to(file)

    def _write_torch(self, file: IO[bytes]) -> None:
        """PyTorch writes the archive with holes for the data, and the copy fills them."""
        outline = {
            name: torch.empty(part.shape, dtype=getattr(torch, part.dtype.name)) for name, part in self._parts.items()
        }
        by_entry = {f"data/{index}": part for index, part in enumerate(self._parts.values())}
        with tempfile.TemporaryFile(dir=self._path.parent) as hollow, zipfile.ZipFile(file, "w") as archive:
            with torch.serialization.skip_data():
                torch.save(outline, hollow)
            archive.comment, source = _MARK.encode(), zipfile.ZipFile(hollow)
            for name in source.namelist():
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                    part = by_entry.get(name.partition("/")[2])
                    part.copy_to(entry) if part else entry.write(source.read(name))
