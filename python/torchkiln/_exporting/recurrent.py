"""Export unrolls a recurrent layer only to learn the sizes of its results, and so fixes its length."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

_OPERATORS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@contextmanager
def recurrent_layers_by_shape() -> Iterator[None]:
    """Tells export the sizes. The program still holds the operator itself."""
    with ExitStack() as stack:
        for operator in (getattr(torch.ops.aten, name).input for name in _OPERATORS):
            keys = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd
            operator._dispatch_cache.clear()
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(
                patch.dict(operator.py_kernels, {key: _results for key in keys if key in operator.py_kernels})
            )
        yield


def _results(input: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, _batch_first = options
    states = [hx] if isinstance(hx, Tensor) else hx
    output = input.new_empty(*input.shape[:2], states[0].size(2) * (2 if bidirectional else 1))
    if _batch_first:  # The operator computes with time first, and transposes its result.
        output = input.new_empty(input.size(1), input.size(0), output.size(2)).transpose(0, 1)
    return output, *(state.new_empty(state.shape) for state in states)
