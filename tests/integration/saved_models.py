"""Tiny models in the folders that Hugging Face's libraries save."""

import json
import shutil
import string
from pathlib import Path

import onnxruntime
import torch
import transformers
from torchkiln._commands import capture as capture_command
from torchkiln._commands import export as export_command

BERT = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "good",
    "bad",
    "film",
    "kiln",
    *string.ascii_lowercase,
    *'.,;:"é',
]
TEXTS = ["a good film", "bad", "a b c d e f g , good . kiln", "é film ; x"]


def scrambled(model):
    """Fresh weights are so small, or so regular, that a wrong one would hardly show."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    return model.eval()


def tokenizer(words=WORDS):
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}, model_max_length=32)


def bert(folder, head="ForSequenceClassification", labels=("neg", "pos"), words=WORDS, **settings):
    names = {"id2label": dict(enumerate(labels)), "label2id": {name: index for index, name in enumerate(labels)}}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=160, **{**BERT, **names, **settings}
    )
    model = scrambled(getattr(transformers, f"Bert{head}")(config))
    model.save_pretrained(folder)
    if words:
        tokenizer(words).save_pretrained(folder)
    return model


def resnet(folder, labels=("cat", "dog", "fish"), **processing):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(labels)))
    model = scrambled(transformers.ResNetForImageClassification(config))
    model.save_pretrained(folder)
    transformers.ConvNextImageProcessor(**{"size": {"shortest_edge": 24}, **processing}).save_pretrained(folder)
    return model


def encoded(texts=TEXTS):
    return dict(tokenizer()(texts, padding=True, return_tensors="pt"))


def served(path, batch):
    """ONNX Runtime's outputs by name."""
    session = onnxruntime.InferenceSession(path)
    values = session.run(None, {each.name: batch[each.name].numpy() for each in session.get_inputs()})
    return {each.name: torch.from_numpy(value) for each, value in zip(session.get_outputs(), values, strict=True)}


def kiln_capture(source, *flags):
    """Writes `model.pt`. In this process, which has imported the libraries already."""
    capture_command.main([source, "-o", "model.pt", *flags])


def edit_json(path, **changes):
    Path(path).write_text(json.dumps({**json.loads(Path(path).read_text()), **changes}))


def export_here(kiln, source, *flags):
    """What `kiln export` does, with the libraries that this process has imported already."""
    shutil.rmtree("out.kiln", ignore_errors=True)
    Path("out.kiln").mkdir()
    export_command.main(["--output=out.kiln/model.pt", "--quiet", *flags, source])
    data = ["--data", "data.npz"] if Path("out.kiln/data.npz").exists() else []
    init = "init", "model.pt", "--format=onnx", "--folder=../out", "--side-files=side-files", *data
    init += ("--raw-images",) * ("--raw-images" in flags)
    Path("out.kiln/kiln.toml").write_text(kiln.call(*init, cwd="out.kiln").stdout)
    result = kiln.call("run", "out.kiln")
    assert result.status == 0, result.stderr
