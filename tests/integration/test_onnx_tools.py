"""What other tools need of a file: weights that they can find, and axes whose names say what they are."""

import onnx
import pytest
import torch
from harness import Function, capture, load, stage, tensor_input
from onnx_harness import Served, assert_serves, error_of, export, quantized_by_onnx_runtime
from torch import nn
from torch.nn import functional as F


class Language(nn.Module):
    """It has seven products with a weight, in each of the ways that models spell them."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(70, 32), nn.Linear(32, 70, bias=False)
        self.head.weight = self.table.weight
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.up, self.pooler = nn.Linear(32, 32), nn.Linear(32, 5)
        self.down = nn.Parameter(torch.randn(32, 32) / 6)

    def forward(self, ids):
        x = self.table(ids)
        memory = F.silu(self.up(x)) @ self.down.t()
        x = x + self.attention(x, memory, memory)[0]
        return self.head(x), self.pooler(x[:, 0])


IDS = [tensor_input("ids", "batch", "length", dtype="int64", range=[0, 70])]


@torch.no_grad()
def test_onnx_runtimes_quantizers_find_every_weight(kiln, kind):
    model, ids = Language().eval(), torch.randint(70, (3, 6))
    capture(model, ids, kind, dynamic=(0, 1))
    served = export(kiln, load(), input=IDS)
    assert_serves(served, model, torch.randint(70, (2, 9)))
    sizes = [torch.Size(tensor.dims).numel() for tensor in served.proto.graph.initializer]
    assert sum(sizes) == sum(weight.numel() for weight in model.parameters())
    assert "Sigmoid" in served.operators and "Exp" not in served.operators
    for operator, path in quantized_by_onnx_runtime("out.onnx").items():
        assert Served(path).operators.count(operator) == 7
        assert error_of(Served(path)(ids), model(ids)) < 0.15


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_a_transposed_weight_serves_its_other_uses(kiln, dtype):
    def forward(net, x):
        y = F.linear(x.to(dtype)[None], net.weight)[0]
        return y, y @ net.weight, net.weight[:, 3], net.weight[2]

    model = Function(forward, weight=nn.Parameter(torch.randint(-3, 4, (45, 67)).to(dtype)))
    x = torch.randint(-1, 2, (2, 67)).float()
    capture(model, x, "traced")
    torch.save({"x": x}, "batch.pt")
    served = export(kiln, load(), input=[{"name": "x", "file": "batch.pt"}])
    (stored,) = served.proto.graph.initializer
    assert (stored.name, onnx.numpy_helper.to_array(stored).tolist()) == ("weight", model.weight.t().tolist())
    assert_serves(served, model, x, tolerance=0)


def test_large_constants_that_share_memory_stay_apart(kiln):
    table = torch.randn(200, 200)
    model = Function(lambda _, x: (x + table, x + table[:150], x + table.view(400, 100)))
    capture(model, torch.randn(1), "traced")
    assert_serves(export(kiln, load(), input=[tensor_input("x", 1)]), model, torch.randn(1))


def with_many_shapes(net, x, past):
    hits = (x[:, :, 0] > 0).nonzero()
    placed = x + net.positions[: x.size(1)]
    lines = F.conv1d(placed.transpose(1, 2), net.positions[:6, :, None].expand(6, 4, 3), padding=1)
    return placed, torch.cat([past, x], 1), x.view(-1, 2), lines, hits, hits[:, 0]


def test_output_axes_are_named_by_what_they_are(kiln):
    model = Function(with_many_shapes, positions=nn.Parameter(torch.randn(512, 4)))
    capture(model, (torch.randn(2, 5, 4), torch.randn(2, 3, 4)), "traced")
    inputs = [tensor_input("x", "batch", "new", 4), tensor_input("past", "batch", "old", 4)]
    names = ["placed", "present", "pairs", "lines", "hits", "rows"]
    served = export(kiln, load(), stage("trace"), options={"output_names": names}, input=inputs)
    assert {port.name: port.shape for port in served.session.get_outputs()} == {
        "placed": ["batch", "new", 4],
        "present": ["batch", "new+old", 4],
        "pairs": ["2*batch*new", 2],
        "lines": ["batch", 6, "new"],
        "hits": ["hits_0", 2],
        "rows": ["hits_0"],
    }
    assert_serves(served, model, torch.randn(3, 7, 4), torch.randn(3, 1, 4))
