"""The gates `evaluate` and `benchmark`, against scikit-learn."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy
import psutil
import pytest
import torch
from harness import (
    IMAGE,
    KILN,
    ROOT,
    TEST_PLUGINS,
    Function,
    capture,
    images,
    load,
    save,
    save_pruned,
    stage,
    target,
    tensor_input,
)
from onnx_harness import Served
from sklearn import metrics
from test_wrap import QUERIES, around, encoder, wrap
from torch import nn

PRUNE = stage("prune", pruning_fn="l1_unstructured", amount=0.6), stage("remove-reparam")


def evaluate(**options):
    return stage("evaluate", **{"data": "data.npz", **options})


def score(kiln, outputs, labels, metric, after=lambda y: y, **options):
    """Of a model that gives back its input."""
    capture(Function(lambda _, x: after(x + 0)), outputs[:2], "pt2")
    numpy.savez("data.npz", outputs=outputs, labels=labels)
    return kiln.run(load(), evaluate(metric=metric, batch_size=7, **options)).metrics("evaluate")[metric]


def macro(function):
    return lambda labels, predictions: function(labels.flatten(), predictions.flatten(), average="macro")


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("accuracy", lambda labels, predictions: metrics.accuracy_score(labels.flatten(), predictions.flatten())),
        ("f1", macro(metrics.f1_score)),
        ("miou", macro(metrics.jaccard_score)),
    ],
)
@pytest.mark.parametrize(("shape", "classes"), [((50, 8), 1), ((15, 8, 3, 4), 1), ((15, 5, 8), 2)])
def test_classification(kiln, metric, oracle, shape, classes):
    outputs = torch.randn(shape)
    labels = (outputs + torch.randn(shape)).argmax(classes).clamp(max=6)
    assert score(kiln, outputs, labels, metric) == pytest.approx(oracle(labels, outputs.argmax(classes)))


def test_top5_and_mse(kiln):
    outputs, labels, values = torch.randn(50, 9), torch.arange(50) % 9, torch.randn(50, 9)
    assert score(kiln, outputs, labels, "top5") == pytest.approx(metrics.top_k_accuracy_score(labels, outputs, k=5))
    assert score(kiln, outputs, values, "mse") == pytest.approx(metrics.mean_squared_error(values, outputs))
    column = metrics.mean_squared_error(values[:, 0], outputs[:, 0])
    assert score(kiln, outputs[:, :1].clone(), values[:, 0], "mse") == pytest.approx(column)


def test_labels_and_predictions_as_people_store_them(kiln):
    outputs, labels = torch.randn(50, 4), torch.randint(4, (50,))
    expected = pytest.approx(metrics.accuracy_score(labels, outputs.argmax(1)))
    for stored in (labels.float(), labels[:, None].byte(), nn.functional.one_hot(labels)):
        assert score(kiln, outputs, stored, "accuracy") == expected
    assert score(kiln, outputs, labels, "accuracy", lambda y: y.argmax(1)) == expected
    assert score(kiln, outputs, labels, "accuracy", lambda y: {"a": -y, "b": y}, output="b") == expected
    assert score(kiln, outputs, labels, "accuracy", lambda y: (-y, y), output=1) == expected
    half = metrics.accuracy_score(labels[:25], outputs[:25].argmax(1))
    assert score(kiln, outputs, labels.masked_fill(torch.arange(50) >= 25, -100), "accuracy") == pytest.approx(half)

    logit, is_positive = outputs[:, :1].clone(), labels > 1
    binary = pytest.approx(metrics.accuracy_score(is_positive, logit > 0))
    assert score(kiln, logit, is_positive, "accuracy") == binary
    assert score(kiln, logit, is_positive, "accuracy", torch.sigmoid) == binary


@pytest.mark.parametrize("path", ["out.pt", "out.onnx"])
@pytest.mark.parametrize("rows", ["batch", 4])
def test_it_scores_the_published_file(kiln, path, rows):
    model, x = nn.Linear(6, 9).eval(), torch.randn(45, 6)
    capture(model, (), "scripted")
    reference = model(x).detach()
    numpy.savez("data.npz", input=x.double(), labels=reference.argmax(1), ids=numpy.arange(45))
    gates = (evaluate(metric=metric) for metric in ("accuracy", "agreement", "cosine"))
    stages = load(), *gates, *PRUNE, stage("quantize"), stage("onnx"), save_pruned(path)
    [artifact] = kiln.run(*stages, input=[tensor_input("input", rows, 6)]).report["artifacts"]

    run = torch.jit.load(path) if path == "out.pt" else lambda batch: Served(path)(batch)[0]
    size = 32 if rows == "batch" else rows
    outputs = torch.cat([run(batch) for batch in torch.cat([x, x[-1:].expand(3, 6)]).split(size)])[:45]
    assert (
        artifact["accuracy"]
        == artifact["agreement"]
        == pytest.approx(metrics.accuracy_score(reference.argmax(1), outputs.argmax(1)))
    )
    assert artifact["accuracy"] < artifact["reference_accuracy"] == 1
    assert artifact["cosine"] == pytest.approx(
        metrics.pairwise.cosine_similarity(outputs, reference).diagonal().mean(), rel=1e-5
    )


@pytest.mark.parametrize("path", ["out.pt", "out.safetensors", None])
@pytest.mark.parametrize("limit", [{"min": 0.9}, {"max_drop": 0.1}, {"metric": "mse", "labels": "scores", "max": 1e-6}])
def test_a_failed_gate_leaves_the_previous_artifact(kiln, path, limit):
    model, x = nn.Linear(6, 9).eval(), torch.randn(45, 6)
    capture(model, x, "pt2")
    numpy.savez("data.npz", input=x, labels=model(x).argmax(1), scores=model(x).detach())
    saving = [save(path)] if path else []
    kiln.run(load(), evaluate(**limit), *saving)
    before = path and Path(path).read_bytes()
    kiln.refuse(load(), *PRUNE, evaluate(**limit), *saving, status=3, saying="of `evaluate` is")
    assert before == (path and Path(path).read_bytes())


def test_a_model_that_gives_nan_passes_no_gate(kiln):
    capture(Function(lambda _, x: (x - 9).sqrt()), torch.ones(2, 3), "pt2")
    numpy.savez("data.npz", x=torch.ones(4, 3), labels=numpy.zeros(4))
    kiln.refuse(load(), evaluate(min=0.1), status=3)
    numpy.savez("data.npz", x=torch.ones(4, 3), labels=torch.ones(4, 3))
    kiln.refuse(load(), evaluate(metric="mse", max_drop=1), status=3)


@pytest.mark.parametrize(("amount", "status"), [(0.5, 0), (0.97, 3)])
def test_the_example_on_real_digits(kiln, amount, status):
    flags = "--set=out=out", f"--set=amount={amount}", "--report=report.json", "--state-dir=state"
    result = kiln.call("run", ROOT / "pipelines/gated.toml", *flags)
    assert (result.status, Path("out/digits.pruned.pt").exists()) == (status, status == 0), result.stderr
    data, static = numpy.load(ROOT / "pipelines/quickstart/valid.npz"), result.report["artifacts"][0]
    [scores] = Served(static["path"])(data["image"])
    assert 0.97 < static["accuracy"] == pytest.approx(metrics.accuracy_score(data["labels"], scores.argmax(1)))


def test_text_for_a_wrapped_model(kiln):
    trained = encoder()
    torch.save({"texts": QUERIES, "labels": around(trained)(QUERIES).argmax(1).tolist()}, "data.pt")
    result = kiln.run(
        load(checkpoint="best.pth"), stage("set-mode"), wrap(), evaluate(data="data.pt", batch_size=2), save()
    )
    assert result.report["artifacts"][0]["accuracy"] == 1


def test_a_plugins_metric_and_new_data(kiln, net):
    for _ in range(2):
        numpy.savez("data.npz", x=(x := images(9)), labels=numpy.zeros(9))
        options = {"input": IMAGE, "plugins": [TEST_PLUGINS / "mischief.so"]}
        report = kiln.run(load(checkpoint="best.pth"), evaluate(metric="largest"), save(), **options).report
        assert report["artifacts"][0]["largest"] == pytest.approx(max(net(x).max().item(), 0))


@pytest.mark.parametrize(
    ("data", "options", "status", "saying"),
    [
        ({"x": images(4)}, {}, 1, "has no entry `labels`: it has `x`"),
        ({"a": images(4), "b": images(4), "labels": [0] * 4}, {}, 1, "no entry for the input `x`"),
        ({"x": images(4), "labels": [0] * 3}, {}, 1, "`x` has 4 rows, and the labels 3"),
        ({"x": images(0), "labels": []}, {}, 1, "has no rows"),
        (
            {"x": images(4).movedim(1, -1), "labels": [0] * 4},
            {},
            1,
            "float32[4, 6, 6, 3] for the input `x`, which is [batch, 3, 6, 6]",
        ),
        ({"x": images(4).byte(), "labels": [0] * 4}, {}, 1, "the data has uint8"),
        ({"x": images(4), "labels": [1, 2, 5, 3]}, {}, 1, "a label is 5, but the model scores 5 classes"),
        ({"x": images(4), "labels": [0.5] * 4}, {}, 1, "not whole numbers"),
        ({"x": images(4), "labels": [0] * 4}, {"output": "logits"}, 1, "the model's outputs are `0`"),
        ({"x": images(4)}, {"metric": "mse", "min": 1}, 2, "use `max` or `max_drop`"),
        ({"x": images(4)}, {"metric": "acuracy"}, 2, "did you mean `accuracy`"),
    ],
)
def test_mistakes(kiln, net, data, options, status, saying):
    numpy.savez("data.npz", **data)
    kiln.refuse(load(), evaluate(**options), save(), input=IMAGE, status=status, saying=saying)


@pytest.mark.slow
def test_large_data_stays_in_its_file(kiln):
    capture(Function(lambda _, x: x[:, :4] * 2), torch.ones(2, 2**15), "pt2")
    numpy.savez("data.npz", x=numpy.ones((4096, 2**15), "f4"), labels=numpy.zeros(4096, "i8"))
    peak = 0
    with subprocess.Popen([KILN, "run", kiln.write(load(), evaluate(min=1))]) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                uses = [worker.memory_info() for worker in psutil.Process(run.pid).children()]
                peak = max([peak, *(use.rss - use.shared for use in uses)])
            time.sleep(0.005)
    assert run.returncode == 0 and 0 < peak < os.stat("data.npz").st_size / 2
    os.remove("data.npz")


def test_benchmark(kiln, net):
    targets = [target("a", stage("onnx"), save("out.onnx")), target("b", save())]
    for artifact in kiln.run(load(), stage("benchmark", runs=15), target=targets, input=IMAGE).report["artifacts"]:
        assert 0 < artifact["median_ms"] <= artifact["p95_ms"]
        assert 0 < artifact["reference_median_ms"] <= artifact["reference_p95_ms"]
        assert artifact["speedup"] == pytest.approx(artifact["reference_median_ms"] / artifact["median_ms"])
    kiln.refuse(
        load(), stage("benchmark", min_speedup=1e6), save("new.pt"), input=IMAGE, status=3, saying="`min_speedup`"
    )
    assert kiln.run(load(), stage("benchmark", min_speedup=1e-6), input=IMAGE).metrics("benchmark")["speedup"] > 0
