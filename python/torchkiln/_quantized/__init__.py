"""Captures the models of `torch.ao`: those that it has prepared for training in int8, and those it has converted."""

from torchkiln._quantized.converting import is_converted, is_prepared, with_fixed_scales
from torchkiln._quantized.learnt import as_converted, beside_converted

__all__ = ["as_converted", "beside_converted", "is_converted", "is_prepared", "with_fixed_scales"]
