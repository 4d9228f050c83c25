"""Turns the labels of a data set into what the model's head predicts."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._errors import KilnError, listing, usage_error


class Classes:
    def __init__(
        self, names: Sequence[str], choices: Choices, problem: str | None = None, is_per_token: bool = False
    ) -> None:
        if choices.classes and len(choices.classes) != len(names):
            raise usage_error(f"`--classes` has {len(choices.classes)} names, and the model {len(names)} classes")
        self.names, self._choices, self.is_per_token = list(choices.classes or names), choices, is_per_token
        self.is_regression = problem == "regression" or len(names) == 1
        self.is_multiple = problem == "multi_label_classification"
        self.are_named = self.names != self.unnamed(len(names))
        # ImageNet's names list synonyms, as in "tench, Tinca tinca".
        spellings = [{_loose(part) for part in (name, *name.split(", "))} for name in self.names]
        uses = Counter(spelling for own in spellings for spelling in own)
        self._loose = {each: index for index, own in enumerate(spellings) for each in own if uses[each] == 1}
        self._exact = {name: self.names.index(name) for name, count in Counter(self.names).items() if count == 1}

    @staticmethod
    def unnamed(count: int) -> list[str]:
        return [f"LABEL_{index}" for index in range(count)]

    def by_name(self, label: Any) -> int | None:
        return self._exact.get(str(label), self._loose.get(_loose(str(label))))

    def find(self, label: Any) -> int | None:
        """By its name, or else as the number of a class. Where the names are numbers, only they count."""
        number = as_number(label)
        whole = int(number) if number is not None and number.is_integer() else None
        index = self.by_name(label if whole is None else whole)
        if index is None and whole is not None and not all(name.isdigit() for name in self.names):
            return whole if 0 <= whole < len(self.names) else None
        return index

    def stored_names(self, names: Sequence[str], path: Path) -> dict[int, str]:
        """What the numbers of a file stand for, where it says so and that can matter."""
        if all(self.by_name(name) is not None for name in names):
            return dict(enumerate(names))
        if self.are_named:
            raise self._unknown(
                f"{path} calls its classes {listing(names)}, and the model {listing(self.names)}",
                "list the file's names in the model's order with `--classes`",
            )
        return {}

    def could_be(self, label: Any) -> bool:
        return (as_number(label) if self.is_regression else self.find(label)) is not None

    def target(self, label: Any, place: str) -> int | float | list[float]:
        """What the data holds for one row. `place` says where the label stands."""
        if self.is_multiple and isinstance(label, list):
            if len(label) == len(self.names) and all(each in (0, 1) for each in label):
                return [float(each) for each in label]
            present = {self.index(each, place) for each in label}
            return [float(index in present) for index in range(len(self.names))]
        if not self.is_regression:
            return self.target([label], place) if self.is_multiple else self.index(label, place)
        numbers = [as_number(each) for each in (label if isinstance(label, list) else [label])]
        if len(numbers) != len(self.names) or None in numbers:
            raise self._unknown(
                f"{place}: the model predicts a number, and the label is `{label}`", "write it as 1234.5"
            )
        return [number or 0.0 for number in numbers]

    def index(self, label: Any, place: str) -> int:
        if (index := self.find(label)) is not None:
            return index
        if label is None or not str(label).strip():
            raise self._unknown(f"{place} has no label", "fill it in")
        raise self._unknown(
            f"{place}: `{label}` is none of the model's labels, which are {listing(self.names)}",
            "correct it, or give the data's names for them, in that order, with `--classes`",
        )

    def _unknown(self, cause: str, way_out: str) -> KilnError:
        return self._choices.needed(cause, f"{way_out}; `--label none` leaves the labels out")


def as_number(value: Any) -> float | None:
    """A decimal comma counts, unless it could stand between thousands."""
    text = str(value).strip()
    if re.fullmatch(r"-?\d+,\d+", text) and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        text = text.replace(",", ".")
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    return None


def _loose(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
