"""Captures PyTorch models as files, and has the `kiln` program export them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchkiln._errors import CaptureError, KilnError
from torchkiln._run import Report, run

if TYPE_CHECKING:
    from torchkiln._capture import Captured, capture
    from torchkiln._export import export

__all__ = ["CaptureError", "Captured", "KilnError", "Report", "capture", "export", "run"]

# These need PyTorch, which a scheduler that only calls `run` should neither install nor wait for.
_LAZY = {"Captured": "_capture", "capture": "_capture", "export": "_export"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'torchkiln' has no attribute {name!r}")
    return getattr(import_module(f"torchkiln.{_LAZY[name]}"), name)
