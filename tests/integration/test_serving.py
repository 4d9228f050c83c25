"""What `kiln export` makes of pretrained models loads in Optimum, sentence-transformers and onnxruntime-genai."""

import os
import sys
from pathlib import Path

import pytest
from harness import KILN, ROOT
from outside import run

pytestmark = pytest.mark.slow

MODELS = [
    ("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    ("token-classification", "dslim/bert-base-NER"),
    ("question-answering", "distilbert/distilbert-base-cased-distilled-squad"),
    ("fill-mask", "distilbert/distilbert-base-uncased"),
    ("CrossEncoder", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    ("SentenceTransformer", "sentence-transformers/all-MiniLM-L6-v2"),
    ("SentenceTransformer", "sentence-transformers/all-mpnet-base-v2"),
    ("feature-extraction", "intfloat/e5-small-v2"),
    ("image-classification", "google/vit-base-patch16-224"),
    ("image-classification", "microsoft/resnet-50"),
    ("timm", "resnet18.a1_in1k"),
    ("automatic-speech-recognition", "facebook/wav2vec2-base-960h"),
    ("Seq2SeqLM", "google-t5/t5-small"),
    ("SpeechSeq2Seq", "openai/whisper-tiny"),
]


def assert_loads(kind, name):
    peers = run(ROOT / "dev", "env", "peers").strip()
    environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
    run(f"{peers}/bin/python", Path(__file__).with_name("load_in_libraries.py"), kind, name, "out", env=environment)


def export(source):
    run(KILN, "export", source, "-o", "out", env={**os.environ, "KILN_PYTHON": sys.executable})


@pytest.mark.parametrize(("kind", "name"), MODELS)
def test_a_pretrained_model(kind, name):
    export(f"timm:{name}" if kind == "timm" else f"hf:{name}")
    assert_loads(kind, name)


@pytest.mark.parametrize(("kind", "name"), [MODELS[4], MODELS[5]])
def test_a_folder_that_the_newest_libraries_saved(kind, name):
    """They are newer than those that Optimum works with."""
    import sentence_transformers

    getattr(sentence_transformers, kind)(name).save("saved")
    export("hf:saved")
    assert_loads(kind, name)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_decoder_in_both_runtimes(name):
    export(f"hf:{name}")
    assert_loads("CausalLM", name)
    prefix = run(ROOT / "dev", "env", "genai").strip()
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    run(f"{prefix}/bin/python", Path(__file__).with_name("generate_in_genai.py"), name, "out", env=environment)
