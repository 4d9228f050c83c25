"""The wrap stage, against the same wrapper around the eager model."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, TEST_PLUGINS, assert_agrees, capture, distance, load, save, stage, tensor_input
from onnx_harness import error_of, export
from torch import Tensor, nn

EXAMPLE = ROOT / "examples/text-wrapper"
sys.path.append(str(EXAMPLE))
encoders, wrappers = (importlib.import_module(name) for name in ("encoders", "wrappers"))

QUERIES = ["what bakes bread", "the kiln is hot", "how", "an unknown word or two in the oven is hot", "clay"]
ANSWERS = ["the oven", "a kiln fires clay", "hot", "bread", "what is a kiln"]
TOKENS = [tensor_input("tokens", "batch", "length", dtype="int64", range=[0, 14])]
TEXTS = {"texts": ["what fires clay", "the oven"]}


def wrap(**options):
    return stage("wrap", **{"wrapper": "wrapper.pt", "slot": "model", "inputs": TEXTS, **options})


def write_wrapper(module):
    torch.jit.script(module).save("wrapper.pt")


def encoder(kind="scripted"):
    """A trained encoder, whose architecture and checkpoint are written beside a wrapper for it."""
    capture(encoders.Encoder().eval(), torch.randint(14, (3, 5)), kind, dynamic=(0, 1))
    trained = encoders.Encoder().eval()
    torch.save(trained.state_dict(), "best.pth")
    write_wrapper(wrappers.TextEncoder(encoders.WORDS, wrappers.OneInput()))
    return trained


def around(model):
    return wrappers.TextEncoder(encoders.WORDS, model).eval()


@pytest.mark.parametrize("quantize", [False, True])
def test_the_pytext_example(kiln, quantize):
    environment = {"PYTHONPATH": str(ROOT / "python")}
    subprocess.run([sys.executable, EXAMPLE / "prepare.py", "work"], check=True, env=environment)
    flags = "--set", "work=work", "--set", f"quantize={str(quantize).lower()}", "--report", "report.json"
    result = kiln.call("run", EXAMPLE / "pipeline.toml", *flags)
    assert result.status == 0, result.stderr

    model = encoders.PairModel().eval()
    model.load_state_dict(torch.load("work/checkpoint.pt")["model_state"])
    served = torch.ao.quantization.quantize_dynamic(model) if quantize else model
    pairs, queries = torch.jit.load("work/out/pairs.pt"), torch.jit.load("work/out/queries.pt")
    assert pairs.tensorizer.ids == {}, "the file is not packed"
    assert pairs.tensorizer.padding == {"sequence_length": [0, 8, 16, 64], "batch_length": [0, 4, 32]}
    for artifact, eager, texts in [
        (pairs, wrappers.TextPairs(encoders.WORDS, served), (QUERIES, ANSWERS)),
        (queries, around(served.encoder1), (QUERIES,)),
    ]:
        eager.tensorizer.padding = pairs.tensorizer.padding
        assert_agrees(artifact, eager, *texts)
    assert not [name for name in queries.state_dict() if "encoder2" in name]
    assert [artifact["drift"] > 0 for artifact in result.report["artifacts"]] == [quantize, quantize]


@pytest.mark.parametrize("before", [[], [stage("trace")]], ids=["whole", "traced"])
def test_the_artifact_takes_text(kiln, kind, before):
    trained = encoder(kind)
    artifact = kiln.export(load(checkpoint="best.pth"), stage("set-mode"), *before, wrap(), input=TOKENS)
    assert_agrees(artifact, around(trained), QUERIES)
    assert sorted(artifact.state_dict()) == sorted(around(trained).state_dict())


def test_a_scripted_model_needs_only_the_wrappers_inputs(kiln):
    trained = encoder()
    inputs = [{"name": "texts", "value": TEXTS["texts"]}]
    artifact = kiln.export(load(checkpoint="best.pth"), wrap(inputs=inputs), stage("set-mode"), stage("trace"))
    assert_agrees(artifact, around(trained), QUERIES)


def test_drift_is_measured_on_the_wrappers_outputs_and_gated(kiln, kind):
    trained = encoder(kind)
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.5)
    stages = load(checkpoint="best.pth"), stage("set-mode"), pruning, stage("trace"), wrap()
    artifact = kiln.export(*stages, stage("remove-reparam"), input=TOKENS)
    batches = TEXTS["texts"], [*TEXTS["texts"], TEXTS["texts"][-1]]
    drift = max(distance(artifact(texts), around(trained)(texts)) for texts in batches)
    assert kiln.last.report["artifacts"][0]["drift"] == pytest.approx(drift, rel=1e-3)
    assert (artifact.state_dict()["model.layers.0.weight"] == 0).float().mean() == 0.5
    kiln.refuse(*stages, save(max_error=drift / 2), input=TOKENS, status=3, saying="max_error")


def test_stages_after_it_name_layers_from_the_wrapper(kiln, kind):
    trained = encoder(kind)
    quantize = stage("quantize", qconfig_spec=["model.layers.0"])
    artifact = kiln.export(load(checkpoint="best.pth"), stage("set-mode"), wrap(), quantize)
    assert_agrees(artifact, torch.ao.quantization.quantize_dynamic(around(trained), {"model.layers.0"}), QUERIES)


def test_a_stage_that_broke_its_word_before_it_is_named(kiln):
    encoder()
    stages = load(), stage("set-mode"), stage("scale-secretly", weight="layers.0.weight"), wrap(), save()
    kiln.refuse(*stages, plugins=[TEST_PLUGINS / "mischief.so"], status=3, saying="stage `scale-secretly` declares")


@torch.jit.interface
class Encodes(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        pass


class Deep(nn.Module):
    """Has weights of its own, and a slot that is an interface."""

    class Holder(nn.Module):
        inner: Encodes

        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, tokens):
            return self.inner.forward(tokens)

    def __init__(self, inner):
        super().__init__()
        self.holder, self.head, self.drop = self.Holder(inner), nn.Linear(32, 2), nn.Dropout()

    def forward(self, tokens):
        return self.head(self.drop(self.holder(tokens))).softmax(1)


def test_a_wrapper_of_tensors_goes_to_onnx(kiln, kind):
    trained = encoder(kind)
    wrapper = Deep(wrappers.OneInput())
    write_wrapper(wrapper)
    wrapper.holder.inner = trained
    stages = load(checkpoint="best.pth"), stage("set-mode"), stage("wrap", wrapper="wrapper.pt", slot="holder.inner")
    tokens = torch.randint(1, 14, (5, 9))
    assert error_of(export(kiln, *stages, input=TOKENS)(tokens), wrapper.eval()(tokens)) < 1e-5


class Ordered(nn.Module):
    def forward(self, left, right, scale: float = 2.0):
        return (left - right) * scale


class Swapped(nn.Module):
    def forward(self, right, left, mask: Tensor | None = None):
        return right


class Caller(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(left=x, right=x * x)


def test_arguments_bind_by_name_and_take_the_models_defaults(kiln):
    capture(Ordered(), (), "scripted")
    write_wrapper(Caller(Swapped()))
    artifact = kiln.export(load(), wrap(inputs=[tensor_input("x", "batch", 3)]))
    assert_agrees(artifact, Caller(Ordered()), torch.randn(4, 3))


class OneOfTwo(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.spare = model, wrappers.OneInput()

    def forward(self, tokens):
        return self.model.encoder2(tokens)


def test_the_wrapper_may_call_a_layer_of_the_model(kiln, kind):
    model, batch = encoders.build()
    capture(model.eval(), batch, kind, dynamic=(0, 1))
    write_wrapper(OneOfTwo(encoders.PairModel()))
    assert_agrees(kiln.export(load(), wrap(inputs=TOKENS)), model.encoder2, torch.randint(14, (4, 6)))
    kiln.refuse(load(), wrap(inputs=TOKENS, slot="spare"), save(), saying="never calls `spare`")


def test_padding_without_the_method_is_a_warning(kiln):
    capture(Ordered(), (), "scripted")
    write_wrapper(Caller(Ordered()))
    result = kiln.run(load(), wrap(inputs=[tensor_input("x", 2)], batch_padding_control=[0, 4]), save())
    assert "no method `set_padding_control`" in result.report["warnings"][0]


@pytest.mark.parametrize(
    ("options", "status", "saying"),
    [
        ({"slot": "modle"}, 1, "did you mean `model`"),
        ({"slot": "tensorizer"}, 1, "the wrapper calls `tensorizer.forward(texts: List[str])`"),
        ({"seq_padding_control": [8, 16]}, 1, "the boundaries must start at 0"),
        ({"seq_padding_control": [0, 1.5]}, 2, "must be a list of integers"),
        ({"accelerate": ["nnpi"]}, 2, "no accelerator"),
        ({"inputs": ["a text"]}, 2, "a table of values"),
        ({"inputs": [{"name": "texts", "valeu": ["a"]}]}, 2, "did you mean `value`"),
        ({"inputs": {"texts": [1, 2]}}, 1, "`texts` takes str"),
        ({"wrapper": "best.pth"}, 1, "weights but no graph"),
    ],
)
def test_mistakes(kiln, options, status, saying):
    encoder()
    kiln.refuse(load(), stage("set-mode"), wrap(**options), save(), status=status, saying=saying)
    assert not Path("out.pt").exists()


def test_the_other_mode_of_a_trace_stays_refused(kiln):
    encoder("traced")
    kiln.refuse(load(), wrap(), stage("set-mode", mode="train"), save(), saying="captured in eval mode")
