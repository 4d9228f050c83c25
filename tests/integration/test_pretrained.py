"""Published checkpoints, which these tests download from huggingface.co."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, assert_agrees, capture, distance, load, stage
from zoo import Call

pytestmark = pytest.mark.slow

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "Wonderful.",
    "I want those two hours back.",
    "It is not a bad film, though it takes its time.",
    "The cast does what it can with a script that never decides whether it is a farce or a eulogy.",
    "Against every expectation that the trailer had set, the last act turns out tender, funny and rather wise.",
]


def test_resnet18_example(kiln):
    import timm

    subprocess.run([sys.executable, ROOT / "scripts/prepare_resnet18.py", "work"], check=True)
    pretrained = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    for model in ("resnet18.scripted.pt", "resnet18.traced.pt", "resnet18.pt2"):
        result = kiln.call(
            "run", ROOT / "pipelines/resnet18.toml", "--set", "work=work", "--set", "out=out", "--set", f"model={model}"
        )
        assert result.status == 0, result.stderr
        assert_agrees(torch.jit.load("out/resnet18.pt"), pretrained, torch.randn(5, 3, 224, 224))


@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_distilbert(kiln, kind, record_property):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    def wrapped(model):
        return Call(model, ["input_ids", "attention_mask"], ["logits"]).eval()

    def encoded(sentences):
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    tokenizer = AutoTokenizer.from_pretrained(SST2)
    pretrained = wrapped(AutoModelForSequenceClassification.from_pretrained(SST2))
    example = encoded(SENTENCES[1:3])
    capture(
        wrapped(AutoModelForSequenceClassification.from_config(pretrained.model.config)), example, kind, dynamic=(0, 1)
    )
    torch.save({"ids": example[0], "mask": example[1]}, "batch.pt")
    inputs = [{"name": name, "shape": ["batch", "tokens"], "file": "batch.pt"} for name in ("ids", "mask")]
    stages = load(checkpoint=hf_hub_download(SST2, "model.safetensors")), stage("set-mode"), stage("trace")
    batches = [encoded(SENTENCES), *(encoded([sentence]) for sentence in SENTENCES)]

    artifact = kiln.export(*stages, input=inputs)
    record_property("error", max(distance(artifact(*batch), pretrained(*batch)) for batch in batches))
    for batch in batches:
        assert_agrees(artifact, pretrained, *batch)

    ours = kiln.export(*stages, stage("quantize"), input=inputs)
    theirs = torch.ao.quantization.quantize_dynamic(pretrained, {torch.nn.Linear})
    capture(theirs, example, "traced", "theirs.pt")
    sizes = [Path(name).stat().st_size for name in ("out.pt", "theirs.pt")]
    drifts = [max(distance(model(*batch), pretrained(*batch)) for batch in batches) for model in (ours, theirs)]
    record_property("int8", {"sizes": sizes, "drifts": drifts})
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)
    assert drifts[0] <= drifts[1] * 1.001
