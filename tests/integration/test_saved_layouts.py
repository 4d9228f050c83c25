"""A capture of a transformers model takes any later checkpoint that `save_pretrained` writes."""

from pathlib import Path

import pytest
import torch
import torchkiln
import transformers
from harness import Function, assert_same_weights, distance, load, save, target
from safetensors.torch import load_file
from torchkiln._commands import capture as capture_command
from torchkiln._sources import build

TEXT = {
    "vocab_size": 60,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODER = {**TEXT, "num_key_value_heads": 2}
EXPERTS = {**DECODER, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
IMAGE = {**VISION, "image_size": 16, "patch_size": 8}
WINDOWS = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2, "image_size": 16, "patch_size": 2}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
SEQ2SEQ = {
    "vocab_size": 60,
    "d_model": 16,
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 16),
}

ARCHITECTURES = {
    "ViTForImageClassification": IMAGE,
    "MixtralForCausalLM": {**DECODER, "num_local_experts": 12},
    "GPTNeoXForCausalLM": TEXT,
    "SwinForImageClassification": WINDOWS,
    "Swinv2ForImageClassification": WINDOWS,
    "DeiTForImageClassification": IMAGE,
    "BeitForImageClassification": IMAGE,
    "ASTForAudioClassification": {**VISION, "max_length": 32, "num_mel_bins": 32},
    "IJepaModel": IMAGE,
    "ViTMSNModel": IMAGE,
    "Dinov2ForImageClassification": IMAGE,
    "ConvNextForImageClassification": {**STAGES, "num_stages": 2, "image_size": 16},
    "ResNetForImageClassification": {**STAGES, "embedding_size": 8},
    "CLIPVisionModel": IMAGE,
    "CLIPTextModel": TEXT,
    "SiglipVisionModel": IMAGE,
    "BertForMaskedLM": TEXT,
    "RobertaForSequenceClassification": TEXT,
    "NomicBertModel": TEXT,
    "JinaEmbeddingsV3Model": TEXT,
    "GPT2LMHeadModel": {"vocab_size": 60, "n_embd": 16, "n_layer": 1, "n_head": 2},
    "LlamaForCausalLM": {**DECODER, "tie_word_embeddings": True},
    "Qwen2MoeForCausalLM": {**EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 8},
    "Qwen3MoeForCausalLM": {**EXPERTS, "num_experts": 4},
    "OlmoeForCausalLM": {**DECODER, "num_experts": 4, "num_experts_per_tok": 2},
    "PhimoeForCausalLM": {**DECODER, "num_local_experts": 4},
    "GraniteMoeForCausalLM": {**DECODER, "num_local_experts": 4},
    "MiniMaxM2ForCausalLM": {**DECODER, "num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8},
    "T5ForConditionalGeneration": {"vocab_size": 60, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1},
    "BartForConditionalGeneration": SEQ2SEQ,
    "MarianMTModel": {**SEQ2SEQ, "pad_token_id": 0, "decoder_start_token_id": 0},
}
QUICK = ["ViTForImageClassification", "MixtralForCausalLM"]


def saved(name, folder, **options):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**ARCHITECTURES[name]))
    for key, parameter in model.named_parameters():
        if key not in (model._keys_to_ignore_on_save or ()):
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, **options)
    return kind.from_pretrained(folder)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ARCHITECTURES]
)
def test_a_later_checkpoint(kiln, name):
    saved(name, "first")
    later = saved(name, "later", max_shard_size="8KB")
    torch.save(later.state_dict(), "later.pth")
    source = build("hf:first", {})
    torchkiln.capture(source.model, source.batch, "model", kind=["export", "trace"], dynamic=source.dynamic)
    targets = [target(each, load(checkpoint=each), save(f"{each}.ckpt", key="")) for each in ("later", "later.pth")]
    kiln.run(target=[*targets, target("program", load(checkpoint="later"), save())])
    for each in ("later", "later.pth"):
        assert_same_weights(torch.load(f"{each}.ckpt"), later.state_dict())
    inputs = [value for value in source.batch.values() if isinstance(value, torch.Tensor)]
    with torch.no_grad():
        outputs, expected = torch.jit.load("out.pt")(*inputs), later(**source.batch)
    assert distance(outputs, {key: expected[key] for key in outputs}) <= 1e-4


def test_a_head_that_loading_left_random_needs_a_checkpoint(kiln):
    trained = saved("RobertaForSequenceClassification", "trained")
    trained.roberta.save_pretrained("body")
    trained.config.architectures = [type(trained).__name__]
    trained.config.save_pretrained("body")
    capture_command.main(["hf:body", "-o", "model"])
    saving = save("out.safetensors")
    kiln.refuse(load(), saving, saying=["left random", "classifier.dense.weight"])
    torch.save({key: value for key, value in trained.state_dict().items() if "classifier" not in key}, "body.pth")
    kiln.refuse(load(checkpoint="body.pth", strict=False), saving, saying="left random")
    torch.save(torch.jit.load("model").state_dict(), "untrained.pth")
    kiln.refuse(load(checkpoint="untrained.pth"), saving, saying="left random")
    kiln.run(load(checkpoint="trained"), saving)
    assert_same_weights(load_file("out.safetensors"), trained.state_dict())


@pytest.mark.slow
def test_a_random_head_is_noticed_in_a_model_that_the_user_loaded(kiln):
    saved("RobertaForSequenceClassification", "trained").roberta.save_pretrained("body")
    ids = torch.randint(3, 10, (2, 5))
    model = transformers.AutoModelForSequenceClassification.from_pretrained("body")
    with pytest.raises(torchkiln.KilnError, match=r"left random.*classifier"):
        torchkiln.export(model, ids, "random.pt")
    model(ids).logits.sum().backward()
    torch.optim.SGD(model.classifier.parameters(), lr=0.1).step()
    torchkiln.export(model, ids, "tuned.pt")
    with_unused_pooler = transformers.AutoModel.from_pretrained("body")
    torchkiln.export(Function(lambda m, x: m.body(x).last_hidden_state, body=with_unused_pooler), ids, "body.pt")
    assert sorted(map(str, Path().glob("*.pt"))) == ["body.pt", "tuned.pt"]


def test_a_later_folder_with_other_settings_needs_a_new_capture(kiln):
    later = saved("RobertaForSequenceClassification", "first")
    source = build("hf:first", {})
    torchkiln.capture(source.model, source.batch, "model", kind="export")
    later.config.update({"use_cache": False, "hidden_dropout_prob": 0.3, "problem_type": "regression"})
    later.save_pretrained("later")
    stages = load(checkpoint="later"), save("out.safetensors")
    kiln.run(*stages)
    later.config.layer_norm_eps = 0.5
    later.save_pretrained("later")
    kiln.refuse(*stages, saying=["`layer_norm_eps` to 0.5", "capture the model from this folder"])


def test_a_model_that_takes_no_generated_batch_asks_for_a_factory():
    config = transformers.LlavaConfig(
        vision_config={**IMAGE, "model_type": "clip_vision_model"},
        text_config={**DECODER, "model_type": "llama"},
        image_token_index=59,
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained("llava")
    with pytest.raises(torchkiln.KilnError, match="write a factory"):
        build("hf:llava", {})
