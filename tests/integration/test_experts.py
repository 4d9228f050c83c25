"""Mixtures of experts, whose grouped products are ATen's operator or a custom one of transformers."""

import zipfile

import pytest
import torch
import transformers
from harness import Function, assert_agrees, capture, load, save, stage, target, tensor_input
from onnx_harness import assert_serves, serve
from torch import nn
from transformers.integrations import moe  # noqa: F401  It defines the custom operator.

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "use_cache": False}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3, "num_experts_per_tok": 2}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 8},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
    "olmoe": {"num_experts": 4, "eos_token_id": 2},
    "gpt_oss": {"num_local_experts": 4, "head_dim": 8},
    "granitemoe": {"num_local_experts": 4},
    "glm4_moe": {"n_routed_experts": 4, "moe_intermediate_size": 8, "first_k_dense_replace": 0},
}


def export_both(kiln, **top):
    targets = [target("script", save("out.pt")), target("onnx", stage("onnx"), save("out.onnx"))]
    kiln.run(load(), stage("trace"), target=targets, **top)
    with zipfile.ZipFile("out.pt") as archive:
        assert not any(b"ops.transformers" in archive.read(name) for name in archive.namelist() if name.endswith(".py"))
    return torch.jit.load("out.pt"), serve("out.onnx")


@pytest.mark.parametrize(
    "family", [name if name == "mixtral" else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES]
)
@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_a_language_model(kiln, kind, family):
    config = transformers.AutoConfig.for_model(family, **SIZES, **HEADS, **FAMILIES[family])
    model = Function(lambda m, ids: m.body(ids).last_hidden_state, body=transformers.AutoModel.from_config(config))
    capture(model, torch.randint(50, (2, 6)), kind, dynamic=(0, 1))
    script, served = export_both(kiln, input=[tensor_input("inputs_0", "batch", "length", dtype="int64")])
    for shape in [(1, 2), (5, 9)]:
        assert_agrees(script, model, torch.randint(50, shape))
        assert_serves(served, model, torch.randint(50, shape))


@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_the_custom_operator_with_idle_experts_and_rows_of_none(kiln, kind):
    def route(m, x):
        ends = (x[:, :1] > torch.tensor([9.0, 0.5, 0.5, -0.5])).sum(0).int()
        return torch.ops.transformers.grouped_mm_fallback(x, m.experts, ends)

    model = Function(route, experts=nn.Parameter(torch.randn(4, 3, 5)))
    capture(model, torch.randn(6, 3), kind)
    script, served = export_both(kiln, input=[tensor_input("inputs_0", "rows", 3)])
    for rows in (1, 20):
        assert_agrees(script, model, torch.randn(rows, 3))
        assert_serves(served, model, torch.randn(rows, 3))
