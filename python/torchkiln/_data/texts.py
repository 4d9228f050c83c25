"""Tokenizes the rows of a table, and stores each at its own length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from torchkiln._data import tables
from torchkiln._data.choices import Choices
from torchkiln._data.classes import Classes
from torchkiln._data.columns import ColumnFinder, Columns
from torchkiln._data.spreadsheets import csv_rows
from torchkiln._data.store import Store
from torchkiln._data.tables import Row
from torchkiln._errors import listing, usage_error
from torchkiln._progress import Progress

_ROWS_AT_ONCE = 256
# What transformers gives a token that has no label.
_UNLABELLED = -100


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: Any
    limit: int
    takes_pairs: bool
    prompt: str
    lowers_case: bool

    def encode(self, texts: Sequence[Sequence[Any]]) -> Any:
        """`texts` has one list for each column. A text may be split into words already."""
        are_words = isinstance(texts[0][0], list)
        if not are_words:
            texts = [[self._as_trained(text) for text in column] for column in texts]
        return self.tokenizer(*texts, truncation=True, max_length=self.limit, is_split_into_words=are_words)

    def _as_trained(self, text: str) -> str:
        return (self.prompt + text).lower() if self.lowers_case else self.prompt + text


def store_texts(
    encoder: Any, classes: Classes | None, path: Path, output: Path, choices: Choices, progress: Progress
) -> str:
    rows = _rows_of(path, classes, choices)
    sample = list(islice(rows, 1000))
    if not sample:
        raise usage_error(f"{path} has no rows")
    columns = ColumnFinder(path, sample, classes, choices).columns(takes_pairs=encoder.takes_pairs)
    rows = chain(sample, rows)
    names = classes.stored_names(tables.stored_class_names(path, columns.label or ""), path) if classes else {}
    with Store(output) as store:
        writer = _Writer(encoder, classes, columns, store, names)
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            writer.add(batch)
            progress.detail = f"({writer.rows} rows)"
    labels = f"labels from `{columns.label}`" if columns.label else "no labels"
    cut = f"; {writer.at_limit} reach the limit of {encoder.limit} tokens, and are cut there" if writer.at_limit else ""
    return f"{writer.rows} rows, with text from {listing(columns.texts)} and {labels}{cut}"


def _rows_of(path: Path, classes: Classes | None, choices: Choices) -> Iterator[Row]:
    match path.suffix.lower():
        case ".csv" | ".tsv":
            return csv_rows(path, choices, lambda cell: classes is not None and classes.could_be(cell))
        case ".jsonl" | ".ndjson" | ".json":
            return tables.json_rows(path, choices)
        case ".parquet":
            return tables.parquet_rows(path, choices)
        case ".txt" | ".text" | ".raw" | ".md" | "":
            return tables.plain_rows(path, choices)
    raise usage_error(f"{path} is of no kind that can be read", "save it as .csv, .tsv, .jsonl, .parquet or .txt")


class _Writer:
    def __init__(
        self, encoder: TextEncoder, classes: Classes | None, columns: Columns, store: Store, names: dict[int, str]
    ) -> None:
        self._encoder, self._classes, self._columns, self._store = encoder, classes, columns, store
        self._names = names
        self.rows = self.at_limit = 0

    def add(self, rows: Sequence[Row]) -> None:
        tokenizer = self._encoder.tokenizer
        encoded = self._encoder.encode([[self._text(row, name) for row in rows] for name in self._columns.texts])
        padding = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else tokenizer.eos_token_id
        paddings = {"input_ids": padding or 0, "token_type_ids": tokenizer.pad_token_type_id}
        pads_left = tokenizer.padding_side == "left"
        for name, values in encoded.items():
            self._store.add_ragged(name, values, paddings.get(name, 0), pads_left=pads_left)
        if self._columns.label and self._classes and self._classes.is_per_token:
            labels = [self._token_labels(self._classes, row, encoded.word_ids(index)) for index, row in enumerate(rows)]
            self._store.add_ragged("labels", labels, _UNLABELLED, pads_left=pads_left)
        elif self._columns.label and self._classes:
            self._store.add("labels", [self._classes.target(self._label(row), row.place) for row in rows])
        self.rows += len(rows)
        self.at_limit += sum(len(ids) == self._encoder.limit for ids in encoded["input_ids"])

    def _text(self, row: Row, column: str) -> str | list[str]:
        text = row.cells.get(column)
        if self._columns.label and self._classes and self._classes.is_per_token:
            text = text.split() if isinstance(text, str) else text
        if isinstance(text, int | float) and text == text:
            return str(text)
        if isinstance(text, list) and text and all(isinstance(word, str) for word in text):
            return text
        if not isinstance(text, str) or not text.strip():
            raise usage_error(f"{row.place} has no text in `{column}`", "fill it in, or remove the row")
        return text.replace("\r\n", "\n")

    def _label(self, row: Row) -> Any:
        label: Any = row.cells.get(self._columns.label or "")
        return (
            [self._names.get(each, each) for each in label]
            if isinstance(label, list)
            else self._names.get(label, label)
        )

    def _token_labels(self, classes: Classes, row: Row, words: Sequence[int | None]) -> list[int]:
        """A word's label goes to its first token."""
        labels = self._label(row)
        labels = labels.split() if isinstance(labels, str) else labels
        count = len(self._text(row, self._columns.texts[0]))
        if not isinstance(labels, list) or len(labels) != count:
            raise usage_error(f"{row.place} has {count} words, and not as many labels", "give each word its label")
        indices = [classes.index(label, row.place) for label in labels]
        return [
            _UNLABELLED if word is None or word == before else indices[word]
            for before, word in zip([None, *words], words, strict=False)
        ]
