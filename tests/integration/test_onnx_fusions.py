"""The operators of opset 23 are used where they are exact, and only there."""

import pytest
import torch
import torchkiln
from harness import Function, load, save, stage
from onnx_harness import Served, assert_serves
from torch.nn.functional import scaled_dot_product_attention as attention


def rotated(x, angles):
    halves = torch.cat([-x[..., 4:], x[..., :4]], -1)
    return x * angles.cos().unsqueeze(1) + halves * angles.sin().unsqueeze(1)


def scores(q, k):
    return q @ k.transpose(2, 3) / 3


# Each takes queries, keys and a mask, and says which operator it must or must not become.
CASES = {
    "holes": (lambda q, k, seen: attention(q, k, k + 1, seen[:, None, None], enable_gqa=True), "Attention", 1),
    "causal": (lambda q, k, seen: attention(q, k, k[..., :4], is_causal=True, enable_gqa=True), "Attention", 1),
    "bias": (lambda q, k, seen: (scores(q, q) + seen[0] * 2.0).softmax(-1) @ q, "Attention", 1),
    "one_key_head": (lambda q, k, seen: scores(q, k[:, :1]).softmax(-1) @ k[:, :1], "Attention", 0),
    "other_axis": (lambda q, k, seen: scores(q, q).softmax(2) @ q, "Attention", 0),
    "negated": (lambda q, k, seen: (q @ q.transpose(2, 3) * -0.3).softmax(-1) @ q, "Attention", 0),
    "capped": (lambda q, k, seen: (scores(q, q).tanh() * 2 + seen[0] * -9.0).softmax(-1) @ q, "Attention", 0),
    "tiled_heads": (lambda q, k, seen: attention(q, k.repeat(1, 2, 1, 1), k.repeat(1, 2, 1, 1)), "Attention", 1),
    "paired_angles": (lambda q, k, seen: rotated(q, torch.cat([k[:, 0, :, :4]] * 2, -1)), "RotaryEmbedding", 1),
    "free_angles": (lambda q, k, seen: rotated(q, k[:, 0]), "RotaryEmbedding", 0),
    "norm": (lambda q, k, seen: q * (q.pow(2).mean(-1, True) + 0.1).rsqrt() * k[0, 0, 0], "RMSNormalization", 1),
    "norm_of_heads": (
        lambda q, k, seen: q * (q.pow(2).mean(1, True) + 0.1).rsqrt() * k[0, 0, 0],
        "RMSNormalization",
        0,
    ),
}


def inputs(batch, length):
    seen = torch.rand(batch, length) < 0.6
    seen[-1] = False
    return torch.randn(batch, 4, length, 8), torch.randn(batch, 2, length, 8), seen


@pytest.mark.parametrize("case", CASES)
def test_a_fusion(kiln, case):
    function, operator, count = CASES[case]
    model = Function(lambda _, *given: function(*given))
    dynamic = {f"inputs_{place}": {0: "batch", axis: "length"} for place, axis in enumerate((2, 2, 1))}
    torchkiln.capture(model, inputs(2, 5), "model", kind="trace", dynamic=dynamic)
    kiln.run(load(), stage("onnx", opset_version=23), save("out.onnx"))
    served = Served("out.onnx")
    assert served.operators.count(operator) == count
    for sizes in ((1, 1), (3, 9)):
        assert_serves(served, model, *inputs(*sizes), tolerance=1e-5)
