"""What the code that loaded a model knows of it, and the model itself does not show."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from torchkiln._calls import Call
from torchkiln._stand_ins import Pool


@dataclass
class Origin:
    """docs/python.md describes the entries of the record that have these names."""

    untrained: list[str] | None = None  # If it is not known, the capture looks for signs.
    unneeded: list[str] = field(default_factory=list)  # Missing too, but never read. The record counts them as unsaved.
    unread: list[str] = field(default_factory=list)
    other_settings: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    processor_settings: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    subfolders: list[str] = field(default_factory=list)
    base_name: str = ""
    awaited_adapter: str = ""
    awaited_checkpoint: str = ""
    awaited_files: dict[str, str] = field(default_factory=dict)
    pool: Pool | None = None  # That of the stand-ins, for which the awaited checkpoint has the weights.
    has_merged_adapter: bool = False
    quantization: dict[str, Any] = field(default_factory=dict)
    # Gives the model whose outputs are the ones to expect, as with the awaited adapter in place, if that is another.
    load_expected: Callable[[], nn.Module] | None = None
    # Compares the capture, which it is given a way to call, with what the model does beyond its captured methods.
    check: Callable[[Callable[[Call], Any]], None] | None = None
