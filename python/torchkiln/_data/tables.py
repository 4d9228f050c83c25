"""Reads a file of samples row by row, whatever its format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._errors import KilnError, summary, usage_error


@dataclass(frozen=True)
class Row:
    place: str  # For messages, as "reviews.csv, line 3".
    cells: dict[str, Any]


def text_lines(path: Path, choices: Choices) -> Iterator[str]:
    """With their ends, as the csv module wants them."""
    with path.open("rb") as file:
        encoding = choices.encoding or json.detect_encoding(file.read(4))
    try:
        with path.open(encoding=encoding, newline="") as lines:
            yield from lines
    except LookupError as error:
        raise usage_error(f"there is no encoding `{encoding}`", "name one of Python's, such as cp1252") from error
    except UnicodeError as error:
        raise choices.needed(
            f"{path} is not text in the encoding {encoding}",
            "save it as UTF-8, or name its encoding, as in `--encoding cp1252`",
        ) from error


def plain_rows(path: Path, choices: Choices) -> Iterator[Row]:
    for number, line in enumerate(text_lines(path, choices), 1):
        if line.strip():
            yield Row(f"{path}, line {number}", {"text": line.rstrip("\r\n")})


def json_rows(path: Path, choices: Choices) -> Iterator[Row]:
    for row in plain_rows(path, choices):
        try:
            value = json.loads(row.cells["text"])
        except ValueError as error:
            raise usage_error(
                f"{row.place} is not valid JSON: {error}", "write one whole object on each line"
            ) from error
        if not isinstance(value, dict | str):
            raise usage_error(f"{row.place} holds no object", 'write one on each line, as {"text": "Good", "label": 1}')
        yield Row(row.place, value if isinstance(value, dict) else {"text": value})


def parquet_rows(path: Path, _choices: Choices) -> Iterator[Row]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise usage_error("reading Parquet needs pyarrow", "pip install pyarrow") from error
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=256, use_threads=False)
            for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
                yield Row(f"{path}, row {number}", cells)
    except (pyarrow.ArrowException, OSError) as error:
        raise KilnError(f"{path} cannot be read as Parquet: {summary(error)}", "copy or save it again") from error


def stored_class_names(path: Path, column: str) -> list[str]:
    """The library `datasets` numbers classes in an order of its own, which it notes in a Parquet file."""
    if path.suffix.lower() != ".parquet":
        return []
    import pyarrow.parquet

    notes = json.loads((pyarrow.parquet.read_schema(path).metadata or {}).get(b"huggingface", "{}"))
    feature = notes.get("info", {}).get("features", {}).get(column, {})
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return list(feature.get("names", []))
