"""Language models are exported with their cache, and generate as transformers does."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import peft
import pytest
import torch
import transformers
from decoders import DECODERS, ENCODER_DECODERS, Server, generation_error, saved_decoder, saved_encoder_decoder
from harness import TEST_PLUGINS, distance, load, save, stage
from saved_models import export_here, served
from torchkiln import KilnError
from torchkiln._commands import capture as capture_command


def some_quick(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def graph_of(path="out/model.onnx"):
    return onnx.load(path, load_external_data=False).graph


def shapes_of(ports):
    return {each.name: [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim] for each in ports}


@pytest.mark.parametrize("name", some_quick(DECODERS, "gemma2", "bloom"))
def test_a_decoder_generates_as_transformers_does(kiln, name):
    saved_decoder(name)
    export_here(kiln, "hf:saved")
    assert generation_error("out/model.onnx", transformers.AutoModelForCausalLM.from_pretrained("saved")) < 1e-5


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The folder of a Llama, with its capture in `model.pt2`."""
    folder = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    saved_decoder("llama", folder)
    capture_command.main([f"hf:{folder}", "--task", "text-generation", "-o", f"{folder}/model.pt2"])
    return folder


def to_folder(**options):
    return stage("onnx", opset_version=23, **options), save("out", format="folder")


@pytest.mark.xdist_group("llama")
def test_the_signature_the_operators_and_a_later_checkpoint(kiln, captured):
    later = saved_decoder("llama", "later")
    transformers.GenerationConfig(eos_token_id=[2, 7]).save_pretrained("later")
    kiln.run(load(captured / "model.pt2", "later"), *to_folder())
    assert generation_error("out/model.onnx", later) < 1e-5

    graph = graph_of()
    cache = [f"{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]
    assert list(shapes_of(graph.input).items()) == [
        ("input_ids", ["batch", "new"]),
        ("attention_mask", ["batch", "past + new"]),
        ("position_ids", ["batch", "new"]),
        *((f"past_key_values.{name}", ["batch", 2, "past", 8]) for name in cache),
    ]
    outputs = shapes_of(graph.output)
    assert list(outputs) == ["logits", *(f"present.{name}" for name in cache)]
    assert (outputs["logits"], outputs["present.1.key"][1::2]) == (["batch", "new", 64], [2, 8])
    counts = Counter(node.op_type for node in graph.node)
    assert [counts[name] for name in ("Attention", "RotaryEmbedding", "RMSNormalization", "Softmax")] == [2, 4, 5, 0]

    settings = json.loads(Path("out/genai_config.json").read_text())["model"]
    assert (settings["eos_token_id"], settings["context_length"], settings["decoder"]["num_key_value_heads"]) == (
        [2, 7],
        64,
        2,
    )


@pytest.mark.xdist_group("llama")
def test_an_adapter_and_an_older_opset(kiln, captured):
    base = transformers.AutoModelForCausalLM.from_pretrained(captured)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    model.save_pretrained("adapter")
    result = kiln.run(load(captured / "model.pt2", "adapter"), stage("onnx"), save("out", format="folder"))
    assert generation_error("out/model.onnx", model.get_base_model()) < 1e-5
    assert "no config names a stop token" in result.stderr  # An adapter's folder has no config.
    assert not Path("out/genai_config.json").exists()
    saving = save("out", format="folder", side_files=captured)
    kiln.run(load(captured / "model.pt2", "adapter"), stage("onnx"), saving)
    assert json.loads(Path("out/genai_config.json").read_text())["model"]["eos_token_id"] == [2]


@pytest.mark.xdist_group("llama")
def test_perplexity_divergence_and_speed(kiln, captured):
    model = transformers.AutoModelForCausalLM.from_pretrained(captured)
    ids, mask = torch.randint(3, 64, (5, 9)), (torch.arange(9) < torch.tensor([[9], [4], [7], [2], [9]])).long()
    mask[2] = mask[2].flip(0)
    np.savez("text.npz", input_ids=ids, attention_mask=mask)
    gates = [stage("evaluate", data="text.npz", metric=metric, batch_size=2) for metric in ("perplexity", "kl")]
    stages = load(captured / "model.pt2"), stage("quantize"), *gates, stage("benchmark", runs=2)
    measured = kiln.run(*stages, *to_folder()).metrics("save")

    texts = [row[own.bool()].unsqueeze(0) for row, own in zip(ids, mask, strict=True)]
    with torch.no_grad():
        loss = sum(model(text, labels=text).loss * (text.numel() - 1) for text in texts) / (mask.sum() - len(texts))
        expected = torch.cat([model(text).logits[0] for text in texts]).log_softmax(1)
    assert measured["reference_perplexity"] == pytest.approx(loss.exp().item(), 1e-5)
    server = Server("out/model.onnx")
    actual = torch.cat([server.step(ids[at : at + 2], mask[at : at + 2])[mask[at : at + 2].bool()] for at in (0, 2, 4)])
    divergence = torch.nn.functional.kl_div(actual.log_softmax(1), expected, reduction="batchmean", log_target=True)
    assert measured["kl"] == pytest.approx(divergence.item(), 0.02) and measured["reference_kl"] == 0
    assert measured["prompt_tokens_per_second"] > 0 and measured["decode_tokens_per_second"] > 0

    strict = stage("evaluate", data="text.npz", metric="kl", max=divergence.item() / 2)
    kiln.refuse(*stages[:2], strict, *to_folder(), status=3, saying="`max` of `evaluate`")


@pytest.mark.xdist_group("llama")
def test_a_file_that_goes_wrong_only_in_generation_is_stopped(kiln, captured):
    stages = load(captured / "model.pt2"), *to_folder()
    kiln.refuse(*stages, plugins=[TEST_PLUGINS / "late_fault.so"], status=3, saying=["new = 1", "past = 12"])


@pytest.mark.parametrize(("name", "words"), [("mamba", "LinearAttentionLayer"), ("openai-gpt", "returns no cache")])
def test_another_kind_of_cache_is_refused_by_name(kiln, name, words):
    saved_decoder(name)
    with pytest.raises(KilnError, match=words):
        export_here(kiln, "hf:saved")


@pytest.mark.parametrize("name", some_quick(ENCODER_DECODERS, "whisper"))
@torch.no_grad()
def test_an_encoder_and_a_decoder(kiln, name):
    saved_encoder_decoder(name)
    export_here(kiln, "hf:saved")
    model = saved_encoder_decoder(name, "later")
    assert kiln.call("run", "out.kiln", "--set", "checkpoint=later").status == 0

    mask = (torch.arange(6) < torch.tensor([[6], [2], [4]])).long()
    text = {"input_ids": torch.randint(3, 64, (3, 6)), "attention_mask": mask}
    source = {"input_features": torch.randn(3, 8, 24)} if name == "whisper" else text
    targets = torch.randint(3, 64, (3, 6))
    expected = model(**source, decoder_input_ids=targets).logits
    states = served("out/encoder_model.onnx", source)["last_hidden_state"]
    inputs = {"input_ids": targets[:, :2], "encoder_hidden_states": states, "encoder_attention_mask": mask}
    outputs = served("out/decoder_model.onnx", inputs)
    assert distance(outputs["logits"], expected[:, :2]) < 1e-5
    for step in range(2, 6):
        inputs |= {key.replace("present", "past_key_values"): value for key, value in outputs.items()}
        outputs = served("out/decoder_with_past_model.onnx", {**inputs, "input_ids": targets[:, step : step + 1]})
        assert distance(outputs["logits"], expected[:, step : step + 1]) < 1e-5
