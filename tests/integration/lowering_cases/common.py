"""The inputs, layers and helpers that the cases share."""

import math

import torch
from torch import nn

aten = torch.ops.aten
INF, NAN = math.inf, math.nan


def drawn_from(*values):
    return lambda shape: torch.tensor(values)[torch.randint(len(values), shape)]


ROWS = ("b", "n")
INPUTS = {
    "x": (ROWS, lambda shape: torch.randn(shape) * 2),
    "y": (ROWS, torch.randn),
    "p": (ROWS, lambda shape: torch.rand(shape) * 0.8 + 0.1),
    "ties": (ROWS, drawn_from(-1.5, 0.0, 0.5, 2.5)),
    "odd": (ROWS, drawn_from(-INF, -2.0, -0.0, 0.0, 1.0, 3.0, INF, NAN)),
    "i": (ROWS, lambda shape: torch.randint(-7, 8, shape)),
    "j": (ROWS, drawn_from(-3, -2, 1, 2, 5)),
    "big": (ROWS, drawn_from(-(2**62) - 1, -(2**31) - 5, 7, 2**31 + 3, 2**53 + 1, 2**53 + 2)),
    "index": (ROWS, lambda shape: torch.randint(3, shape)),
    "m": (ROWS, drawn_from(False, True)),
    "v": (("n",), torch.randn),
    "k": (("n",), lambda shape: torch.randint(3, shape)),
    "square": (("b", 3, 3), lambda shape: torch.randn(shape) + 3 * torch.eye(3).flip(0)),
    "steps": (("b", "n", 4), torch.randn),
    "line": (("b", 4, "w"), torch.randn),
    "image": (("b", 4, "h", "w"), torch.randn),
    "volume": (("b", 2, "n", "h", "w"), torch.randn),
    "tile": (("b", 4, 6, 4), torch.randn),
}


def layers():
    return {
        "lstm": nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        "projected": nn.LSTM(4, 5, proj_size=2, bidirectional=True, bias=False),
        "gru": nn.GRU(4, 3, 2, batch_first=True, bidirectional=True),
        "tanh": nn.RNN(4, 3, batch_first=True),
        "relu": nn.RNN(4, 3, nonlinearity="relu", batch_first=True, bidirectional=True),
        "lstm_cell": nn.LSTMCell(4, 3),
        "gru_cell": nn.GRUCell(4, 3, bias=False),
        "tanh_cell": nn.RNNCell(4, 3),
        "relu_cell": nn.RNNCell(4, 3, nonlinearity="relu"),
        "attention": nn.MultiheadAttention(4, 2, batch_first=True),
        "table": nn.Embedding(3, 4),
    }


def w(*shape):
    """A constant that is the same in every call."""
    return (torch.arange(math.prod(shape)) * 12.9898).sin().reshape(shape)
