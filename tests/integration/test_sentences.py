"""`sentence_embedding` is what `SentenceTransformer.encode` gives."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from harness import distance, load, save, stage
from saved_models import TEXTS, WORDS, bert, edit_json, encoded, export_here, kiln_capture, scrambled, served, tokenizer
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import nn
from torchkiln import KilnError

MODES = ("lasttoken", "mean", "cls", "max", "weightedmean", "mean_sqrt_len_tokens")


def saved(folder, *later, **options):
    bert(f"{folder}-base", "Model")
    model = scrambled(SentenceTransformer(modules=[modules.Transformer(f"{folder}-base"), *later], **options))
    model.save(folder, create_model_card=False)
    return SentenceTransformer(folder)


def with_every_module():
    return [
        modules.Pooling(16, MODES),
        modules.Dense(96, 12, use_residual=True),
        modules.Dropout(0.5),
        modules.LayerNorm(12),
        modules.Dense(12, 12, bias=False, activation_function=nn.GELU(), use_residual=True),
        modules.Normalize(),
    ]


def embedding_error(model, batch, **options):
    return distance(
        served("out.onnx", batch)["sentence_embedding"], model.encode(TEXTS, convert_to_tensor=True, **options)
    )


def export(kiln, *source):
    kiln.run(load("model.pt", *source), stage("onnx"), save("out.onnx"))


def test_every_module_and_a_later_checkpoint(kiln):
    first, later = (saved(name, *with_every_module(), truncate_dim=10) for name in ("first", "later"))
    kiln_capture("hf:first")
    export(kiln)
    assert embedding_error(first, encoded()) < 1e-5
    export(kiln, "later")
    assert embedding_error(later, encoded()) < 1e-5

    edit_json("later/2_Dense/config.json", activation_function="torch.nn.modules.linear.Identity")
    kiln.refuse(load("model.pt", "later"), save(), saying="`activation_function`")
    Path("first/2_Dense/model.safetensors").unlink()
    kiln.refuse(load("model.pt", "first"), save(), saying="2_Dense.linear.weight")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.slow
def test_a_prompt_that_the_pooling_leaves_out(kiln, side):
    options = {"prompts": {"query": "kiln : "}, "default_prompt_name": "query"}
    model = saved("st", modules.Pooling(16, MODES, include_prompt=False), **options)
    model.tokenizer.padding_side = side
    kiln_capture("hf:st")
    export(kiln)
    batch = tokenizer()([f"kiln : {text}" for text in TEXTS], padding=True, padding_side=side, return_tensors="pt")
    assert embedding_error(model, batch) < 1e-5


def test_either_spelling_of_the_pooling_is_compared(kiln):
    saved("new", modules.Pooling(16, "cls"))
    saved("old", modules.Pooling(16, "cls"))
    saved("longer", modules.Pooling(16, "cls"), modules.Normalize())
    flags = {"word_embedding_dimension": 16, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    Path("old/1_Pooling/config.json").write_text(json.dumps(flags))
    kiln_capture("hf:new")
    export(kiln, "old")
    assert embedding_error(SentenceTransformer("old"), encoded()) < 1e-5
    edit_json("old/1_Pooling/config.json", pooling_mode_cls_token=False, pooling_mode_mean_tokens=True)
    kiln.refuse(load("model.pt", "old"), save(), saying="pooling_mode_")
    kiln.refuse(load("model.pt", "longer"), save(), saying="2_Normalize")


def test_a_module_that_is_not_known_is_refused_by_name():
    saved("st", modules.WeightedLayerPooling(16, 1, 0), modules.Pooling(16))
    with pytest.raises(KilnError, match="WeightedLayerPooling"):
        kiln_capture("hf:st")
    assert not Path("model.pt").exists()


@pytest.mark.slow
def test_an_adapter_of_a_sentence_model(kiln):
    import peft

    model = saved("st", modules.Pooling(16), modules.Dense(16, 4))
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", init_lora_weights=False))
    with torch.no_grad():
        model[2].linear.weight.mul_(-2)
    model.save("adapted", create_model_card=False)
    kiln_capture("hf:adapted")
    kiln.run(load("model.pt", adapter="adapted", expect="model.pt.expect.pt"), stage("onnx"), save("out.onnx"))
    assert embedding_error(SentenceTransformer("adapted"), encoded()) < 1e-5


@pytest.mark.slow
def test_the_encoder_of_t5(kiln):
    config = transformers.T5Config(vocab_size=len(WORDS), d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained("t5")
    tokenizer().save_pretrained("t5")
    model = SentenceTransformer(modules=[modules.Transformer("t5"), modules.Pooling(16), modules.Normalize()])
    model.save("st", create_model_card=False)
    export_here(kiln, "hf:st")
    assert (
        distance(served("out/model.onnx", encoded())["sentence_embedding"], model.encode(TEXTS, convert_to_tensor=True))
        < 1e-5
    )
    assert json.loads(Path("out/modules.json").read_text())[2]["type"] == "sentence_transformers.models.Normalize"
