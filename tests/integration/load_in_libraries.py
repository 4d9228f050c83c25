"""Runs a pretrained model, and its exported folder, through the same library. Fails if the results differ.

It runs in the environment of Optimum, with the arguments KIND, NAME and FOLDER.
"""

import sys

import numpy as np
import sentence_transformers
import torch
import transformers
from optimum import onnxruntime as optimum
from PIL import Image
from sklearn.datasets import load_sample_images

TEXTS = ["Wonderful.", "Ada Lovelace met Charles Babbage in London, and was not at all bored by his engine."]
PAIRS = [("Who met Babbage?", text) for text in TEXTS]
SOUND = (np.sin(np.arange(30_000) ** 1.3 / 300) * np.hanning(30_000)).astype("float32")

# The class of Optimum, and what its pipeline is called with.
PIPELINES = {
    "text-classification": ("SequenceClassification", [TEXTS], {"batch_size": 2, "top_k": None}),
    "zero-shot-classification": ("SequenceClassification", [TEXTS], {"candidate_labels": ["history", "food"]}),
    "token-classification": ("TokenClassification", [TEXTS], {"batch_size": 2}),
    "question-answering": ("QuestionAnswering", [], {"question": PAIRS[1][0], "context": TEXTS[1]}),
    "fill-mask": ("MaskedLM", ["Paris is the [MASK] of France."], {}),
    "feature-extraction": ("FeatureExtraction", [TEXTS], {}),
    "image-classification": ("ImageClassification", [[*map(Image.fromarray, load_sample_images().images)]], {}),
    "automatic-speech-recognition": ("CTC", [SOUND], {"return_timestamps": "char"}),
}


def assert_same(actual, expected):
    for got, wanted in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        assert got == wanted if isinstance(wanted, str) else np.allclose(got, wanted, 1e-4, 1e-4), (got, wanted)


def through_pipeline(task, name, folder):
    head, arguments, keywords = PIPELINES[task]
    model = getattr(optimum, f"ORTModelFor{head}").from_pretrained(folder, export=False)
    # Given only the folder, the pipeline must find the tokenizer or the processor there.
    served, original = optimum.pipeline(task, folder), transformers.pipeline(task, name)
    assert type(served.model) is type(model)
    served.model.main_input_name = original.model.main_input_name  # Optimum 2.1 forgets it for CTC, in any folder.
    assert_same(served(*arguments, **keywords), original(*arguments, **keywords))
    if head == "CTC":  # No words come of this sound.
        sound = torch.from_numpy(SOUND).expand(3, -1).contiguous()
        logits, expected = model(sound).logits, original.model(sound).logits
        assert (logits - expected).norm() / expected.norm() < 1e-4


def through_sentence_transformers(kind, name, folder):
    served, original = (
        getattr(sentence_transformers, kind)(folder, backend="onnx", model_kwargs={"export": False}),
        getattr(sentence_transformers, kind)(name),
    )
    if kind == "CrossEncoder":
        assert_same(served.predict(PAIRS), original.predict(PAIRS))
        return
    assert_same(served.encode(TEXTS), original.encode(TEXTS))
    session = optimum.ORTModelForFeatureExtraction.from_pretrained(folder).session
    batch = served.tokenizer(TEXTS, padding=True, return_tensors="np")
    [embedding] = session.run(["sentence_embedding"], {each.name: batch[each.name] for each in session.get_inputs()})
    assert_same(embedding, original.encode(TEXTS))


def through_generate(head, name, folder):
    served = getattr(optimum, f"ORTModelFor{head}").from_pretrained(folder, export=False)
    original = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    if head == "SpeechSeq2Seq":
        inputs = {**processor([SOUND, SOUND[::-1]], sampling_rate=16_000, return_tensors="pt"), "language": "en"}
    else:
        processor.pad_token = processor.pad_token or processor.eos_token
        texts = [f"translate English to German: {text}" for text in TEXTS]
        inputs = processor(
            texts, padding=True, padding_side="left" if head == "CausalLM" else "right", return_tensors="pt"
        )
    for beams in (1, 2):
        options = {"max_new_tokens": 20, "do_sample": False, "num_beams": beams}
        assert served.generate(**inputs, **options).equal(original.generate(**inputs, **options))


def through_timm(name, folder):
    import timm

    images = torch.randn(3, 3, 224, 224)
    served = optimum.ORTModelForImageClassification.from_pretrained(folder, export=False)
    assert_same(served(images).logits, timm.create_model(name, pretrained=True).eval()(images))


if __name__ == "__main__":
    kind, name, folder = sys.argv[1:]
    with torch.no_grad():
        if kind == "timm":
            through_timm(name, folder)
        elif kind in ("CausalLM", "Seq2SeqLM", "SpeechSeq2Seq"):
            through_generate(kind, name, folder)
        else:
            (through_pipeline if kind in PIPELINES else through_sentence_transformers)(kind, name, folder)
