"""What a large model gets, on one small enough to test: stand-ins in the capture, and weights in scratch files."""

from pathlib import Path

import onnxruntime
import pytest
import torch
import transformers
from harness import distance, load, save, shell


@pytest.mark.parametrize("is_tied", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_capture_with_stand_ins_exports_the_real_weights(kiln, is_tied):
    sizes = {"vocab_size": 600, "hidden_size": 512, "intermediate_size": 512, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, tie_word_embeddings=is_tied)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained("llama")
    done = shell("KILN_LARGE_MODEL=1 kiln export hf:llama -o served")
    assert done.returncode == 0, done.stderr
    assert Path("served.kiln/architecture.pt").stat().st_size < Path("llama/model.safetensors").stat().st_size / 2

    ids, past = torch.randint(600, (2, 7)), torch.zeros(2, 4, 0, 128)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "position_ids": torch.arange(7).repeat(2, 1)}
    inputs |= {"past_key_values.0.key": past, "past_key_values.0.value": past}
    session = onnxruntime.InferenceSession("served/model.onnx")
    [logits] = session.run(["logits"], {name: value.numpy() for name, value in inputs.items()})
    eager = transformers.LlamaForCausalLM.from_pretrained("llama", dtype=torch.float32)
    assert distance(torch.from_numpy(logits), eager(ids).logits.detach()) < 1e-5

    kiln.refuse(load("served.kiln/architecture.pt"), save(), saying="only stand-ins")
    again = kiln.call("run", "served.kiln", "--report", "report.json")
    assert again.report["artifacts"][0]["proof"] == "known graph"
    assert "agrees with `expect`" in again.stderr

    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained("llama")  # As a training does.
    overwritten = kiln.call("run", "served.kiln")
    assert (overwritten.status, "llama has other weights" in overwritten.stderr) == (0, True), overwritten.stderr
