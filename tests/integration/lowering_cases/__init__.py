"""Small programs that together reach every ONNX lowering, with arguments off their defaults.

A program's parameters name its inputs, from `common.INPUTS`. `net` is a module with the layers of `common.layers()`.
"""

import torch
from torch.nn import functional as F

from .complex_numbers import COMPLEX
from .layers import LAYERS
from .mathematics import MATH
from .tensors import TENSORS

CASES = MATH | COMPLEX | LAYERS | TENSORS

# What these give is compared with PyTorch's in mean and deviation.
RANDOM = {
    "uniform": lambda x: torch.empty_like(x).uniform_(-1, 3),
    "normal": lambda x: torch.empty_like(x).normal_(2, 0.5),
    "integers": lambda x: torch.randint_like(x, -2, 5),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "exponential": lambda x: torch.empty_like(x).exponential_(2),
    "permutation": lambda x: torch.randperm(x.numel()) / x.numel(),
    "multinomial": lambda x: torch.multinomial(x[:, :4].cumsum(1), 50, True),
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout of channels": lambda x: F.dropout1d(x[..., None], 0.3),
}
