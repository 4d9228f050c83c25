"""Published checkpoints, which these tests download from huggingface.co."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import ROOT, assert_agrees, capture, distance, load, save, shell, stage, tensor_input
from onnx_harness import Served, error_of, export, quantized_by_onnx_runtime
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

    kiln.run(*stages, stage("quantize"), save(max_error=0.5), input=inputs)  # Plain int8 is past the default bound.
    ours = torch.jit.load("out.pt")
    theirs = torch.ao.quantization.quantize_dynamic(pretrained, {torch.nn.Linear})
    capture(theirs, example, "traced", "theirs.pt")
    sizes = [Path(name).stat().st_size for name in ("out.pt", "theirs.pt")]
    drifts = [max(distance(model(*batch), pretrained(*batch)) for batch in batches) for model in (ours, theirs)]
    record_property("int8", {"sizes": sizes, "drifts": drifts})
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)
    assert drifts[0] <= drifts[1] * 1.001


def resnet50(name):
    import timm

    fresh, pretrained = (timm.create_model(name, pretrained=flag).eval() for flag in (False, True))
    batches = [(torch.randn(size),) for size in [(2, 3, 224, 224), (5, 3, 160, 288), (1, 3, 256, 200)]]
    return fresh, pretrained, {"x": ["batch", 3, "height", "width"]}, batches


def with_fresh_twin(pretrained, *ports, **fixed):
    return [Call(model, *ports, **fixed).eval() for model in (type(pretrained)(pretrained.config), pretrained)]


def minilm(name):
    from transformers import AutoModel, AutoTokenizer

    names, tokenizer = ["input_ids", "attention_mask"], AutoTokenizer.from_pretrained(name)
    models = with_fresh_twin(AutoModel.from_pretrained(name), names, ["last_hidden_state", "pooler_output"])
    encoded = [
        tokenizer(text, padding=True, return_tensors="pt") for text in (SENTENCES[1:3], SENTENCES, SENTENCES[:1])
    ]
    return *models, {key: ["batch", "tokens"] for key in names}, [(e[names[0]], e[names[1]]) for e in encoded]


def whisper(name):
    from transformers import AutoFeatureExtractor, WhisperForConditionalGeneration

    def batch(size, tokens):
        sweeps = [(torch.arange(48_000.0) ** 2 * 2e-6 * (i + 1)).sin().numpy() for i in range(size)]
        features = extractor(sweeps, sampling_rate=16_000, return_tensors="pt")["input_features"]
        return features, torch.randint(50_000, (size, tokens))

    shapes = {"input_features": ["batch", 80, 3000], "decoder_input_ids": ["batch", "tokens"]}
    extractor, pretrained = (
        AutoFeatureExtractor.from_pretrained(name),
        WhisperForConditionalGeneration.from_pretrained(name),
    )
    models = with_fresh_twin(pretrained, list(shapes), ["logits"], use_cache=False)
    return *models, shapes, [batch(2, 5), batch(4, 17), batch(1, 1)]


PUBLISHED = {
    "timm/resnet50.a1_in1k": resnet50,
    "sentence-transformers/all-MiniLM-L6-v2": minilm,
    "openai/whisper-tiny": whisper,
}


@pytest.mark.parametrize("kind", ["traced", "pt2"])
@pytest.mark.parametrize("name", PUBLISHED)
@torch.no_grad()
def test_onnx(kiln, name, kind, record_property):
    from huggingface_hub import hf_hub_download

    fresh, pretrained, shapes, (example, *unseen) = PUBLISHED[name](name)
    dynamic = tuple(
        {i: torch.export.Dim.DYNAMIC for i, size in enumerate(shape) if isinstance(size, str)}
        for shape in shapes.values()
    )
    capture(fresh, example, kind, dynamic_shapes=(dynamic,) if isinstance(fresh, Call) else dynamic)
    torch.save(dict(zip(shapes, example, strict=True)), "batch.pt")
    inputs = [{"name": key, "shape": shape, "file": "batch.pt"} for key, shape in shapes.items()]
    served = export(kiln, load(checkpoint=hf_hub_download(name, "model.safetensors")), stage("set-mode"), input=inputs)
    error = max(error_of(served(*batch), pretrained(*batch)) for batch in unseen)
    record_property("error", error)
    assert error <= 1e-4


@torch.no_grad()
def test_onnx_runtimes_quantizers_find_every_weight_of_a_language_model(kiln):
    from transformers import AutoModelForCausalLM

    pretrained = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    model, ids = Call(pretrained, ["input_ids"], ["logits"], use_cache=False).eval(), torch.randint(49_152, (2, 9))
    capture(model, ids, "traced")
    served = export(kiln, load(), input=[tensor_input("ids", "batch", "tokens", dtype="int64", range=[0, 49_152])])
    assert error_of(served(ids), model(ids)) <= 1e-4
    assert served.session.get_outputs()[0].shape == ["batch", "tokens", 49_152]
    assert Path("out.onnx").stat().st_size < 1.01 * 4 * pretrained.num_parameters()
    layers = sum(isinstance(layer, torch.nn.Linear) for layer in pretrained.modules())
    for operator, path in quantized_by_onnx_runtime("out.onnx").items():
        assert Served(path).operators.count(operator) == layers == 211


def test_a_published_classifier_becomes_int8_onnx_in_three_commands(record_property):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(SST2), AutoTokenizer.from_pretrained(SST2)
    model.save_pretrained("sst2")
    tokenizer.save_pretrained("sst2")
    done = shell("kiln capture hf:sst2; kiln init model.pt2 --format onnx --int8 > kiln.toml; kiln run kiln.toml")
    assert done.returncode == 0, done.stderr
    served, batch = Served("out/model.onnx"), tokenizer(SENTENCES, padding=True, return_tensors="pt")
    [logits], expected = served(*(batch[name] for name in served.inputs)), model(**batch).logits
    record_property("error", error_of(logits, expected))
    assert torch.equal(logits.argmax(1), expected.argmax(1))
    assert error_of(logits, expected) < 0.1
    assert Path("out/model.onnx").stat().st_size < 0.27 * Path("sst2/model.safetensors").stat().st_size


@pytest.mark.parametrize("name", ["timm:resnet18.a1_in1k", "hf:google/vit-base-patch16-224"])
@torch.no_grad()
def test_the_int8_pipeline_of_init_keeps_an_image_classifier(name, record_property):
    from sklearn.datasets import load_sample_images
    from torchkiln._sources import build

    model = build(name, {}).model.eval()  # Which downloads it.
    done = shell(f"kiln capture {name}; kiln init model.pt2 --int8 > kiln.toml; kiln run kiln.toml")
    assert done.returncode == 0, done.stderr
    photographs = torch.stack([torch.tensor(image) for image in load_sample_images().images]).permute(0, 3, 1, 2)
    crops = torch.cat([photographs[:, :, 100:324, left : left + 224] for left in range(0, 400, 50)]) / 127.5 - 1
    error = error_of(torch.jit.load("out/model.pt")(crops), model(crops))
    record_property("error", error)
    assert 0 < error < 0.25


def test_distilbert_within_half_the_drift_of_plain_int8(kiln, record_property):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(SST2)
    batch = AutoTokenizer.from_pretrained(SST2)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
    torchkiln.capture(model, inputs, "model", dynamic={name: {0: "batch", 1: "tokens"} for name in inputs})
    [plain] = kiln.run(load(), stage("quantize"), save()).report["artifacts"]
    artifact = kiln.export(load(), stage("quantize", max_error=plain["drift"] / 2))
    [budgeted] = kiln.last.report["artifacts"]
    figures = [(each["bytes"], each["drift"]) for each in (plain, budgeted)]
    record_property("budget", [figures, kiln.last.metrics("quantize")["exclude"], kiln.last.report["seconds"]])
    assert distance(artifact(*inputs.values())["logits"], model(**inputs).logits) <= plain["drift"] / 2
