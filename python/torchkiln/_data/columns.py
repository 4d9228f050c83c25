"""Finds the text and the labels among the columns of a table, where there is only one way to read it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._data.classes import Classes
from torchkiln._data.tables import Row
from torchkiln._errors import listing

_TEXTS = {"text", "sentence", "tokens", "words"}
_PAIRS = [
    *(("sentence1", "sentence2"), ("question1", "question2"), ("text1", "text2"), ("text_a", "text_b")),
    *(("text", "text_pair"), ("premise", "hypothesis"), ("question", "context"), ("question", "sentence")),
    *(("query", "passage"), ("query", "document")),
]
_LABELS = {"label", "labels", "target", "class", "ner_tags", "tags"}
_ROW_NUMBERS = {"id", "idx", "index"}


@dataclass(frozen=True)
class Columns:
    texts: Sequence[str]
    label: str | None


def is_column_name(cell: str, choices: Choices) -> bool:
    known = {*_TEXTS, *_LABELS, *_ROW_NUMBERS, *(name for pair in _PAIRS for name in pair)}
    return _plain(cell) in known | {_plain(name) for name in (*choices.text, choices.label) if name}


class ColumnFinder:
    def __init__(self, path: Path, sample: Sequence[Row], classes: Classes | None, choices: Choices) -> None:
        self._path, self._classes, self._choices = path, classes, choices
        self._values: dict[str, list[Any]] = {}
        for row in sample:
            for name, value in row.cells.items():
                self._values.setdefault(name, []).extend([] if value in (None, "") else [value])

    def columns(self, *, takes_pairs: bool) -> Columns:
        texts = [self._named(name) for name in self._choices.text]
        label = self._label([name for name in self._values if name not in texts])
        texts = texts or self._texts([name for name in self._values if name != label], takes_pairs)
        if len(texts) > 1 and not takes_pairs:
            raise self._choices.needed("the model embeds one text at a time", "give `--text` once")
        return Columns(texts, label)

    def _named(self, wanted: str) -> str:
        found = (
            [wanted] if wanted in self._values else [name for name in self._values if _plain(name) == _plain(wanted)]
        )
        if len(found) != 1:
            raise self._choices.needed(f"{self._path} has no column `{wanted}`", f"it has {listing(self._values)}")
        return found[0]

    def _label(self, names: list[str]) -> str | None:
        chosen, classes = self._choices.label, self._classes
        if chosen == "none" or (classes is None and chosen is None):
            return None
        if classes is None:
            raise self._choices.needed("the model has no head that predicts labels", "leave `--label` out")
        if chosen:
            return self._named(chosen)
        names = [name for name in names if _plain(name) not in _ROW_NUMBERS]
        # One wrong label must lead to its error, and not to data without labels.
        found = [name for name in names if _plain(name) in _LABELS] or [
            name for name in names if self._share(name, classes.could_be) > 0.5
        ]
        if len(found) == 1 and not classes.is_regression:
            found += [name for name in names if self._contradicts(name, found[0], classes)]
        if len(found) > 1:
            raise self._choices.needed(
                f"the labels of {self._path} could be in {listing(found)}",
                "choose with `--label COLUMN`, or `--label none`",
            )
        return found[0] if found else None

    def _contradicts(self, name: str, numbers: str, classes: Classes) -> bool:
        """Whether a column names the labels whose numbers another has, and has them in another order than the model."""
        if self._share(numbers, lambda each: classes.by_name(each) is None) < 1 or len(self._values[name]) != len(
            self._values[numbers]
        ):
            return False
        pairs = {
            (classes.find(a), classes.by_name(b))
            for a, b in zip(self._values[numbers], self._values[name], strict=True)
        }
        is_renaming = len(pairs) == len(dict(pairs)) and all(None not in pair for pair in pairs)
        return is_renaming and any(own != other for own, other in pairs)

    def _texts(self, names: list[str], takes_pairs: bool) -> list[str]:
        worded = [name for name in names if self._share(name, _has_letters) > 0.5]
        found = [name for name in worded if _plain(name) in _TEXTS or self._is_prose(name)] or worded
        by_plain_name = {_plain(name): name for name in found}
        if takes_pairs and (pair := next((each for each in _PAIRS if set(each) == set(by_plain_name)), None)):
            return [by_plain_name[name] for name in pair]
        if len(found) == 1:
            return found
        raise self._choices.needed(
            f"the text of {self._path} could be in {listing(found)}"
            if found
            else f"none of the columns of {self._path} holds text: it has {listing(self._values)}",
            "choose with `--text COLUMN`" + (", twice for a pair" if takes_pairs else ""),
        )

    def _is_prose(self, name: str) -> bool:
        """Some scripts have no spaces."""
        return any(len(str(value).split()) > 2 or not str(value).isascii() for value in self._values[name])

    def _share(self, name: str, test: Callable[[Any], bool]) -> float:
        items = [item for value in self._values[name] for item in (value if isinstance(value, list) else [value])]
        return sum(map(test, items)) / (len(items) or 1)


def _has_letters(value: Any) -> bool:
    return isinstance(value, str) and re.search(r"[^\W\d_]", value) is not None


def _plain(name: str) -> str:
    return name.strip().casefold()
