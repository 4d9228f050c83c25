"""Prepares text or images with a model's own tokenizer or processor. docs/data.md describes the result."""

from torchkiln._data.choices import Choices
from torchkiln._data.preparing import prepare

__all__ = ["Choices", "prepare"]
