"""Captures a recurrent model with decisions for test_older_releases.py, with whichever PyTorch runs it."""

import torch
import torchkiln
from torch import nn


class Tagger(nn.Module):
    def __init__(self, rescales):
        super().__init__()
        self.rnn, self.rescales = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), rescales
        self.eval()

    def forward(self, x):
        if self.rescales and x.abs().max() > 16:
            x = x / 255
        states = self.rnn(x)[0]
        return states if x.size(1) <= 50 else states[:, -50:] / len(x)


torch.manual_seed(0)
cases = {}
for path, model in {"model.pt2": Tagger(rescales=False), "model.pt": Tagger(rescales=True)}.items():
    captured = torchkiln.capture(model, torch.randn(2, 5, 3), path, dynamic={"x": {0: "batch", 1: "length"}})
    with torch.no_grad():
        inputs = torch.randn(4, 9, 3), torch.randn(1, 1, 3) * 99, torch.randn(3, 60, 3)
        cases[captured.kind] = [(x, model(x)) for x in inputs]
torch.save(cases, "cases.pt")
