"""The guards and assertions of an exported program, and how the sizes that a model accepts are shown."""

import itertools
import json
import operator
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import Function, assert_agrees, capture, load, rezip, save, stage, target, tensor_input
from onnx_harness import assert_serves, export
from torch import nn
from torch.export import Dim

TRACE = stage("trace")


def deciding(condition):
    """A model of two vectors whose result shows which way a condition on their lengths went."""
    return Function(lambda _, x, y: (x.sum() + y.sum()) * (1 if condition(x.size(0), y.size(0)) else -1))


def accepts(artifact, model, *inputs):
    try:
        assert_agrees(artifact, model, *inputs)
    except torch.jit.Error:
        return False
    return True


def accepted_sizes(kiln, path):
    lines = json.loads(kiln.call("inspect", path, "--json").stdout)["methods"][0]["accepts"]
    text = kiln.call("inspect", path).stdout
    assert all(line in text for line in lines)
    return lines


def test_the_artifact_accepts_just_the_sizes_that_take_the_exported_path(kiln):
    conditions = [
        lambda a, b: (a + 7) // 8 != 1,
        lambda a, b: a // b >= 2,
        lambda a, b: a - b != 1,
        lambda a, b: a // 2 != 1,
        lambda a, b: a * b >= 6,
        lambda a, b: a % b != 1,
        lambda a, b: a / b > 1.5,
        lambda a, b: torch.sym_max(a // 4, b // 2) >= 2,
    ]
    models = [deciding(condition) for condition in conditions]
    files = [capture(model, (torch.randn(24), torch.randn(4)), "pt2", f"{n}.pt2") for n, model in enumerate(models)]
    kiln.run(target=[target(f"t{n}", load(file), TRACE, save(f"{n}.pt")) for n, file in enumerate(files)])
    for n, (condition, model) in enumerate(zip(conditions, models, strict=True)):
        artifact = torch.jit.load(f"{n}.pt")
        for a, b in itertools.product((1, 2, 3, 5, 9, 17), (1, 2, 4, 8)):
            is_accepted = accepts(artifact, model, torch.randn(a), torch.randn(b))
            assert is_accepted == condition(a, b) or (not is_accepted and 1 in (a, b)), (n, a, b)


def test_onnx_checks_a_guard(kiln):
    model = deciding(lambda a, b: (a + 7) // 8 != 1)
    capture(model, (torch.randn(20), torch.randn(3)), "pt2")
    served = export(kiln, load())
    assert_serves(served, model, torch.randn(9), torch.randn(1))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        served(torch.randn(5), torch.randn(3))


@dataclass
class Frames:
    other: torch.Tensor
    rows: torch.Tensor


torch.export.register_dataclass(Frames, serialized_type_name="test_guards.Frames")
Pair = namedtuple("Pair", "other rows")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_guards.Pair")


@pytest.mark.parametrize(
    ("pack", "rows_of", "as_served"),
    [
        (Frames, lambda batch: batch.rows, vars),
        (Pair, lambda batch: batch.rows, tuple),
        (lambda other, rows: [other, rows], lambda batch: batch[1], list),
        (lambda other, rows: {"other": other, "it's": rows}, lambda batch: batch["it's"], dict),
    ],
    ids=["dataclass", "named tuple", "list", "dictionary"],
)
def test_a_guard_on_a_member(kiln, pack, rows_of, as_served):
    model = Function(lambda _, batch: rows_of(batch) * (1 if (rows_of(batch).size(0) + 7) // 8 == 1 else -1))
    capture(model, (pack(torch.randn(3), torch.randn(20)),), "pt2")
    artifact, long = kiln.export(load(), TRACE), pack(torch.randn(1), torch.randn(9))
    assert torch.equal(artifact(as_served(long)), model(long))
    with pytest.raises(torch.jit.Error, match="// 8 != 1"):
        artifact(as_served(pack(torch.randn(20), torch.randn(5))))


@pytest.mark.parametrize(
    "attend",
    [
        lambda _, past, new, mask: torch.cat([past, new]) * mask,
        lambda _, past, new, mask: (
            torch.cat([past, new]).sum() * mask
            if mask.size(0) <= past.size(0) + new.size(0) and mask.size(0) >= past.size(0) + new.size(0)
            else mask
        ),
    ],
    ids=["equal", "bounded on both sides"],
)
def test_a_bound_that_only_follows_from_sizes_of_two_is_relaxed(kiln, attend):
    model = Function(attend)
    capture(model, (torch.randn(5), torch.randn(3), torch.randn(8)), "pt2")
    artifact = kiln.export(load(), TRACE)
    for past, new in [(0, 1), (1, 1), (2, 1), (7, 9)]:
        assert_agrees(artifact, model, torch.randn(past), torch.randn(new), torch.randn(past + new))
    with pytest.raises(torch.jit.Error, match="exported only for"):
        artifact(torch.randn(3), torch.randn(3), torch.randn(1))


def test_assertions_that_export_defers_are_relaxed_and_kept_alike(kiln):
    model = deciding(lambda a, b: a * (b // 2 - 1) != b // 2 - 1)
    capture(model, (torch.randn(3), torch.randn(8)), "pt2", prefer_deferred_runtime_asserts_over_guards=True)
    artifact = kiln.export(load(), TRACE)
    assert not accepts(artifact, model, torch.randn(3), torch.randn(2))
    assert torch.equal(artifact(torch.ones(1), torch.ones(8)), torch.tensor(9.0))


@pytest.mark.parametrize("constrain", [torch.sym_constrain_range, torch.sym_constrain_range_for_size])
def test_a_constrained_range_is_checked(kiln, constrain):
    def repeat(_, x, count):
        constrain(count.item(), min=2, max=5)
        return x * count

    program = torch.export.export(Function(repeat), (torch.randn(2), torch.tensor(3)))
    for node in reversed(program.graph.nodes):  # Some releases leave only the constraint.
        if node.target == torch.ops.aten._assert_scalar.default:
            program.graph.erase_node(node)
    item = next(node for node in program.graph.nodes if isinstance(node.meta.get("val"), torch.SymInt))
    with program.graph.inserting_after(item):
        overload = getattr(torch.ops.aten, constrain.__name__).default
        program.graph.call_function(overload, (item,), {"min": 2, "max": 5}).meta["val"] = None
    torch.export.save(program, "model.pt2")
    artifact = kiln.export(load("model.pt2"), TRACE)
    assert [n for n in range(8) if accepts(artifact, Function(repeat), torch.randn(2), torch.tensor(n))] == [2, 3, 4, 5]


def test_an_assertion_that_was_written_into_the_graph_is_never_relaxed_and_comes_first(kiln):
    shapes = (({0: Dim("n", max=8)},),)
    program = torch.export.export(Function(lambda _, x: x * x.size(0)), (torch.randn(4),), dynamic_shapes=shapes)
    size = next(node for node in program.graph.nodes if node.target == torch.ops.aten.sym_size.int)
    with program.graph.inserting_before(size.next):
        for compare, limit in [(operator.ge, 2), (operator.le, 8)]:
            holds = program.graph.call_function(compare, (size, limit))
            holds.meta["val"] = compare(size.meta["val"], limit)
            message = f"the model was captured only for {compare.__name__} {limit}"
            program.graph.call_function(torch.ops.aten._assert_scalar.default, (holds, message)).meta["val"] = None
    torch.export.save(program, "model.pt2")
    artifact = kiln.export(load("model.pt2"), TRACE)
    for size, message in [(1, "captured only for ge 2"), (9, "captured only for le 8")]:
        with pytest.raises(torch.jit.Error, match=f"RuntimeError: the model was {message}"):
            artifact(torch.randn(size))


def test_padding_for_any_image_size(kiln):
    def same(m, x):
        height, width = (torch.sym_max((-(-size // 2) - 1) * 2 + 3 - size, 0) for size in x.shape[2:])
        return m.conv(nn.functional.pad(x, (width // 2, width - width // 2, height // 2, height - height // 2)))

    model = Function(same, conv=nn.Conv2d(3, 4, 3, stride=2))
    capture(model, torch.randn(2, 3, 8, 8), "pt2", dynamic=(0, 2, 3))
    assert_serves(export(kiln, load()), model, torch.randn(1, 3, 11, 14))


def test_the_sizes_that_a_program_and_its_artifacts_accept(kiln):
    model = Function(lambda _, x: x + 1 if x.size(1) % 4 == 0 else x)
    shapes = (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC(min=4, max=64)},),)
    capture(model, torch.randn(2, 8, 3), "pt2", dynamic_shapes=shapes)
    shape, *guards = accepted_sizes(kiln, "model")
    length = shape.split(", ")[1]
    assert guards == [f"{length} >= 4", f"{length} <= 64", f"{length} % 4 == 0"]

    targets = [
        target("script", TRACE, save("out.pt")),
        target("program", save("out.pt2")),
        target("onnx", stage("onnx"), save("out.onnx")),
    ]
    pipeline = {"target": targets, "input": [tensor_input("inputs_0", "batch", "length", 3)]}
    expected = ["inputs_0: [batch, length, 3]", "length >= 4", "length <= 64", "length % 4 == 0"]
    for artifact in kiln.run(load(), **pipeline).report["artifacts"]:
        assert artifact["accepts"] == accepted_sizes(kiln, artifact["path"]) == expected
    kiln.call("run", "pipeline.toml", "--report", "report.html")
    assert "<li>length &lt;= 64</li>" in Path("report.html").read_text()


@pytest.mark.parametrize("name", ["model.pt", "model.pt2"])
def test_the_guards_of_a_record_are_shown_with_their_sources(kiln, name):
    def with_guards(entry, data):
        guards = {"forward": [{"condition": "length <= 16", "source": "model.py:12"}]}
        return json.dumps(json.loads(data) | {"guards": guards}) if entry.endswith("/kiln.json") else data

    model = Function(lambda m, x: x + m.table.weight[: x.size(1)], table=nn.Embedding(16, 4))
    torchkiln.capture(model, torch.randn(2, 6, 4), f"plain.{name}", dynamic={"inputs_0": {0: "batch", 1: "length"}})
    rezip(f"plain.{name}", name, change=with_guards)
    shape, *guards = accepted_sizes(kiln, name)
    assert shape == "inputs_0: [batch, length, 4]"
    assert [line for line in guards if "<=" in line] == ["length <= 16 (model.py:12)"]

    kiln.run(load(name), TRACE, save(), input=[tensor_input("inputs_0", "rows", "steps", 4)])
    assert "steps <= 16 (model.py:12)" in accepted_sizes(kiln, "out.pt")
