"""What every source of a model gives."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from torchkiln._axes import Axes
from torchkiln._origin import Origin


@dataclass
class Source:
    model: nn.Module
    batch: Any
    dynamic: Axes | Mapping[str, Axes] | None = None
    origin: Origin = field(default_factory=Origin)
    methods: Sequence[str] = ("forward",)
    # What a later checkpoint must share too, if data that was prepared for this one is to suit it.
    data_settings: dict[str, dict[str, list[str]]] = field(default_factory=dict)


def warn_of_random(name: str, keys: Collection[str]) -> None:
    if keys:
        print(f"warning: {name} lacks {sorted(keys)}, so an export needs a checkpoint that has them", file=sys.stderr)
