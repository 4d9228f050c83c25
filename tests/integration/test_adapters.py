"""`load-checkpoint` merges an adapter as PEFT computes it."""

import copy
import json
from pathlib import Path

import peft
import pytest
import torch
import torchkiln
import transformers
from harness import Function, assert_agrees, capture, distance, load, save, target
from saved_models import BERT, bert, edit_json, encoded, kiln_capture, scrambled
from torch import nn


class Mixed(nn.Module):
    """A layer of each kind that LoRA adapts."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 8)
        self.line, self.grouped = nn.Conv1d(8, 8, 3, padding=1), nn.Conv1d(8, 8, 3, padding=1, groups=2)
        self.plane, self.point = nn.Conv2d(1, 4, (3, 2), (1, 2), (1, 0)), nn.Conv2d(4, 2, 1)
        self.blocks = nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 8), nn.LayerNorm(8))
        self.head = nn.Linear(8, 3)

    def forward(self, ids):
        x = self.grouped(self.line(self.words(ids).transpose(1, 2))).transpose(1, 2)
        x = self.point(self.plane(x.unsqueeze(1))).permute(0, 2, 1, 3).flatten(2)
        return self.head(self.blocks(x))


LINEAR = ["blocks.0", "blocks.2"]
EVERY = [*LINEAR, "words", "line", "plane", "point"]
CASES = {
    "plain": {"target_modules": EVERY},
    "rank_one": {"target_modules": EVERY, "r": 1, "lora_alpha": 0.5},
    "rslora": {"target_modules": EVERY, "use_rslora": True},
    "dora": {"target_modules": EVERY, "use_dora": True},
    "patterns": {
        "target_modules": EVERY,
        "rank_pattern": {"0": 2, "^p.*": 3, "point": 5},
        "alpha_pattern": {r"blocks\.\d": 3, "ine": 100},
        "use_rslora": True,
    },
    "all_biases": {"target_modules": LINEAR, "bias": "all"},
    "own_biases": {"target_modules": LINEAR, "bias": "lora_only"},
    "branch_biases": {"target_modules": [*LINEAR, "plane"], "lora_bias": True},
    "saved_modules": {"target_modules": LINEAR, "modules_to_save": ["head", "blocks.3"], "bias": "all"},
    "saved_block": {"target_modules": ["line"], "modules_to_save": ["blocks"], "bias": "all"},
}
IDS = torch.randint(20, (3, 6), generator=torch.Generator().manual_seed(0))


def trained(base, folder, config=peft.LoraConfig, safe=True, **settings):
    """Returns what PEFT loads from the folder."""
    model = peft.get_peft_model(copy.deepcopy(base), config(**{"r": 4, "lora_alpha": 6, **settings}))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2 * parameter.requires_grad)
    model.save_pretrained(folder, safe_serialization=safe)
    return peft.PeftModel.from_pretrained(copy.deepcopy(base), folder).eval()


def test_one_capture_serves_every_adapter(kiln, kind):
    base = Mixed().eval()
    capture(Mixed().eval(), IDS, kind)
    torch.save(base.state_dict(), "base.pth")
    oracles = {name: trained(base, f"adapters/{name}", safe=name != "dora", **case) for name, case in CASES.items()}
    stages = load("model", "base.pth", adapter="${matrix.adapter}"), save("${matrix.adapter.stem}.pt")
    inputs = [{"name": "ids", "shape": [3, 6], "dtype": "int64", "range": [0, 19]}]
    result = kiln.call("run", kiln.write(*stages, matrix={"adapter": {"glob": "adapters/*"}}, input=inputs))
    assert result.status == 0, result.stderr
    for name, oracle in oracles.items():
        assert distance(oracle(IDS), base(IDS)) > 0.01
        assert_agrees(torch.jit.load(f"{name}.pt"), oracle, IDS, tolerance=1e-5)


def gpt2():
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, use_cache=False)
    return scrambled(transformers.GPT2LMHeadModel(config))


def llama():
    config = transformers.LlamaConfig(vocab_size=20, use_cache=False, tie_word_embeddings=True, **BERT)
    return scrambled(transformers.LlamaForCausalLM(config))


TRANSPOSED = {
    "plain": {"target_modules": ["c_attn", "c_proj", "c_fc", "lm_head"]},
    "dora": {"target_modules": ["c_attn", "c_proj", "wpe"], "use_dora": True},
}
TIED = {
    "head_alone": {"target_modules": ["lm_head", "q_proj"]},
    "embedding_alone": {"target_modules": ["embed_tokens"]},
    "both": {"target_modules": ["embed_tokens", "lm_head"]},
    "kept_tied": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "saved_head": {"modules_to_save": ["lm_head"]},
    "saved_embedding": {"modules_to_save": ["embed_tokens"]},
    "saved_tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
}


@pytest.mark.parametrize("kind", ["trace", "export"])
@pytest.mark.parametrize(("make", "cases"), [(gpt2, TRANSPOSED), (llama, TIED)])
@pytest.mark.slow
def test_transposed_and_tied_layers(kiln, make, cases, kind):
    base = make()
    torchkiln.capture(base, {"input_ids": IDS}, "model", kind=kind)
    oracles = {name: trained(base, name, task_type="CAUSAL_LM", **case) for name, case in cases.items()}
    kiln.run(target=[target(name, load(adapter=name), save(f"{name}.pt")) for name in oracles])
    for name, oracle in oracles.items():
        assert distance(torch.jit.load(f"{name}.pt")(IDS)["logits"], oracle(input_ids=IDS).logits) < 1e-5, name


@pytest.mark.slow
def test_attention_of_torch(kiln):
    base = Function(lambda m, x: m.attention(x, x, x)[0], attention=nn.MultiheadAttention(8, 2))
    x = torch.randn(5, 2, 8)
    torchkiln.capture(base, x, "model")
    oracle = trained(base, "adapter", target_modules=["attention"])
    assert_agrees(kiln.export(load(adapter="adapter")), oracle, x, tolerance=1e-5)


def test_the_adapter_brings_the_head_that_its_base_lacks(kiln):
    bert("base", "ForMaskedLM")
    base = transformers.AutoModelForTokenClassification.from_pretrained("base", num_labels=5)
    first, second = (trained(base, name, task_type="TOKEN_CLS", r=rank) for name, rank in (("first", 2), ("second", 7)))
    kiln_capture("hf:first")
    kiln.run(
        target=[
            target("first", load("model.pt", adapter="first", expect="model.pt.expect.pt"), save("first.pt")),
            target("second", load("model.pt", "base", adapter="second"), save("second.pt")),
            target("third", load("model.pt", "second"), save("third.pt")),
        ]
    )
    batch = encoded()
    for name, oracle in {"first": first, "second": second, "third": second}.items():
        assert distance(torch.jit.load(f"{name}.pt")(**batch)["logits"], oracle(**batch).logits) < 1e-5
    kiln.refuse(load("model.pt"), save(), saying="only the base weights")
    edit_json("second/adapter_config.json", base_model_name_or_path=str(Path("base").resolve()))
    kiln.run(load("model.pt", "second"), save())
    bert("base", "ForMaskedLM")  # As a trainer overwrites its best model.
    kiln.refuse(load("model.pt", "second"), save(), saying="has other weights")
    kiln.refuse(load("model.pt", adapter="second"), save(), saying="has other weights")
    edit_json("second/adapter_config.json", base_model_name_or_path="someone/other")
    kiln.refuse(load("model.pt", "second"), save(), saying=["trained on `someone/other`", "`base`"])


@pytest.mark.slow
def test_an_adapter_for_a_grown_vocabulary(kiln):
    gpt2().save_pretrained("base")
    base = transformers.AutoModelForCausalLM.from_pretrained("base")
    base.resize_token_embeddings(23)
    oracle = trained(base, "adapter", task_type="CAUSAL_LM")
    kiln_capture("hf:adapter")
    ids = IDS + 3
    artifact = kiln.export(load("model.pt", adapter="adapter", expect="model.pt.expect.pt"))
    assert distance(artifact(ids, torch.ones_like(ids))["logits"], oracle(input_ids=ids).logits) < 1e-5


def test_the_training_writes_over_the_captured_adapter(kiln):
    gpt2().save_pretrained("base")
    base = transformers.AutoModelForCausalLM.from_pretrained("base")
    trained(base, "adapter", task_type="CAUSAL_LM")
    kiln_capture("hf:adapter")
    loading = load("model.pt", "adapter", expect="model.pt.expect.pt", expect_for="adapter")
    assert "agrees with `expect`" in kiln.run(loading, save()).stderr

    oracle = trained(base, "adapter", task_type="CAUSAL_LM")
    artifact = kiln.export(loading)
    assert "adapter has other weights" in kiln.last.stderr
    assert distance(artifact(IDS, torch.ones_like(IDS))["logits"], oracle(input_ids=IDS).logits) < 1e-5


REFUSALS = {
    "method": ({"peft_type": "LOHA"}, "LOHA"),
    "unknown": ({"use_magic": False}, "`use_magic`"),
    "variant": ({"trainable_token_indices": [1]}, "`trainable_token_indices`"),
    "start": ({"init_lora_weights": "pissa"}, "pissa"),
    "rank": ({"r": 5}, "the rank 5"),
    "type": ({"lora_alpha": "8"}, "`lora_alpha`"),
    "dora": ({"use_dora": True}, "no magnitudes"),
    "pattern": ({"alpha_pattern": {"(": 1}}, "`(`"),
}


def test_what_cannot_be_merged_is_refused_by_name(kiln):
    base = Mixed().eval()
    base.line = nn.Conv1d(8, 8, 3, padding=1, padding_mode="circular")
    torchkiln.capture(base, IDS, "model")
    for name, (changes, _) in REFUSALS.items():
        trained(base, name, target_modules=LINEAR)
        edit_json(f"{name}/adapter_config.json", **changes)
    trained(base, "padding", target_modules=["line"])
    trained(gpt2(), "stranger", target_modules=["c_attn"])
    words = {**{name: words for name, (_, words) in REFUSALS.items()}, "padding": "`line`", "stranger": "c_attn"}
    for name, expected in words.items():
        kiln.refuse(load(adapter=name), save(), saying=expected)


def test_a_weight_that_is_used_without_its_layer_is_not_merged(kiln):
    base = Function(lambda m, x: m.a(x) @ m.a.weight, a=nn.Linear(4, 4))
    torchkiln.capture(base, torch.randn(2, 4), "model")
    trained(base, "adapter", target_modules=["a"])
    kiln.refuse(load(adapter="adapter"), save(), saying="without its layer")


def test_every_setting_of_peft_is_known():
    source = (Path(__file__).parents[2] / "plugins/load-checkpoint/adapter/config.cpp").read_text()
    assert [name for name in peft.LoraConfig().to_dict() if json.dumps(name) not in source] == []
