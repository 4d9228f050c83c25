"""Reads a CSV file as spreadsheets save it: with any delimiter, a title above the table, and empty rows."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._data.columns import is_column_name
from torchkiln._data.tables import Row, text_lines
from torchkiln._errors import usage_error

_SAMPLE = 200

Record = tuple[int, list[str]]  # The line on which it starts, and its cells.


def csv_rows(path: Path, choices: Choices, is_label: Callable[[str], bool]) -> Iterator[Row]:
    csv.field_size_limit(1 << 30)
    sheet = _Sheet(path, choices)
    first_line, names, has_header = _heading(list(islice(sheet.records(), _SAMPLE)), choices, is_label)
    columns = _distinct(names)
    for line, cells in sheet.records():
        if line < first_line + has_header or (has_header and [cell.strip() for cell in cells] == names):
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise usage_error(
                f"{path}, line {line} has more cells than the table has columns ({len(names)})",
                f"put a text that contains {sheet.delimiter!r} in double quotes",
            )
        yield Row(f"{path}, line {line}", dict(zip(columns, cells, strict=False)))


class _Sheet:
    def __init__(self, path: Path, choices: Choices) -> None:
        self._path, self._choices = path, choices
        self.delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=self._evenness)
        # Tabs need no quoting, so many such files have none, and their quotation marks are part of the text.
        self._has_quoting = self.delimiter != "\t" or self._is_well_quoted()

    def records(self) -> Iterator[Record]:
        """Without the empty ones."""
        reader, line = self._reader(self.delimiter, self._has_quoting), 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise usage_error(
                f"{self._path}, line {line} is not valid CSV: {error}",
                "put the whole cell in double quotes, and write each quotation mark inside it twice",
            ) from error

    def _reader(self, delimiter: str, has_quoting: bool, *, strict: bool = True) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
        lines = text_lines(self._path, self._choices)
        return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True)

    def _evenness(self, delimiter: str) -> float:
        """The share of the rows that it splits into the usual number of cells, if that is most of them."""
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(map(len, islice(filter(None, self._reader(delimiter, True, strict=False)), _SAMPLE)))
        share = max((count for width, count in widths.items() if width > 1), default=0) / (widths.total() or 1)
        return share if share >= 0.5 else 0

    def _is_well_quoted(self) -> bool:
        """A quotation mark that opens one text may also find a partner some rows further down."""
        try:
            cells = (cell for record in self._reader(self.delimiter, True) for cell in record)
            swallowed = sum("\t" in cell and "\n" in cell for cell in cells)
        except csv.Error:
            return False
        return not swallowed or len({len(record) for record in self._reader(self.delimiter, False) if record}) > 1


def _heading(sample: list[Record], choices: Choices, is_label: Callable[[str], bool]) -> tuple[int, list[str], bool]:
    """The line on which the table starts, the names of its columns, and whether that line holds them."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    usual = Counter(filled).most_common(1)[0][0] if sample else 0
    full = [record for record, count in zip(sample, filled, strict=True) if count >= min(usual, 2)]
    for line, cells in full[:10]:
        if any(is_column_name(cell, choices) for cell in cells) and not any(map(is_label, cells)):
            return line, [cell.strip() for cell in cells], True
    line, cells = full[0] if full else (1, [])
    if any(is_label(cell) or len(cell.split()) > 4 for cell in cells):
        return line, [""] * len(cells), False
    return line, [cell.strip() for cell in cells], True


def _distinct(names: list[str]) -> list[str]:
    """A column without a name of its own goes by its number."""
    return [name if name and names.count(name) == 1 else str(number) for number, name in enumerate(names, 1)]
