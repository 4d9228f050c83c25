"""Writes a .pt2, a checkpoint and the eager outputs for test_older_releases.py, with whichever PyTorch runs it."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3, padding=1)
        self.norm = nn.BatchNorm1d(4)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("scale", torch.arange(4.0), persistent=False)
        self.shift = torch.tensor([1.0, -2.0, 3.0, 0.5])
        self.norm.running_mean.normal_()
        self.eval()

    def forward(self, x):
        y = self.norm(self.conv(x)).relu_().transpose(1, 2).reshape(x.size(0) * x.size(2), 4)
        with torch.no_grad():
            y = self.second(self.first(y)) * self.scale + self.shift
        y = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (y,))
        return {"soft": y.masked_fill(self.shift < 0, float("-inf")).softmax(1), "best": y.argmax(1)}


torch.manual_seed(0)
shapes = ({0: torch.export.Dim("batch"), 2: torch.export.Dim("length")},)
torch.export.save(torch.export.export(Model(), (torch.randn(2, 3, 5),), dynamic_shapes=shapes), "model.pt2")
trained = Model()
torch.save(trained.state_dict(), "best.pth")
with torch.no_grad():
    calls = [(x, trained(x)) for x in (torch.rand(4, 3, 9), -torch.rand(7, 3, 2))]
torch.save({"version": str(torch.__version__), "calls": calls}, "cases.pt")
