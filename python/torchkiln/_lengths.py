"""`len` of a tensor must give a plain integer, which would fix its first dimension in any capture."""

import builtins
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor

from torchkiln._lines import model_line


@contextmanager
def len_as_size() -> Iterator[None]:
    """In the model's own code, `len(x)` is `x.size(0)`, which a capture can follow."""
    plain_len, thread = len, threading.get_ident()

    def size_or_len(value: Any) -> Any:
        is_tensor = isinstance(value, Tensor) and threading.get_ident() == thread
        if is_tensor and type(value).__len__ is Tensor.__len__ and model_line([sys._getframe(1)]) and value.shape:
            return value.size(0)
        return plain_len(value)

    with patch.object(builtins, "len", size_or_len):
        yield
