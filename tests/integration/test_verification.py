"""The inputs that verification runs, and how it tells rounding from a fault."""

import pytest
import torch
import torchkiln
from harness import TEST_PLUGINS, Function, assert_agrees, capture, load, save, stage, tensor_input
from onnx_harness import assert_serves, export
from torch import nn

MISCHIEF = {"plugins": [TEST_PLUGINS / "mischief.so"]}
STEPS = [tensor_input("x", "batch", "length", 4)]


def skew(**options):
    return stage("skew-secretly", **options)


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ({"dimension": 0, "most": 1}, "batch = 1,"),
        ({"dimension": 1, "most": 1}, "length = 1:"),
        ({"dimension": 0, "least": 64}, "batch = 100,"),
        ({"dimension": 1, "least": 64}, "length = 100:"),
    ],
)
def test_a_fault_at_size_one_or_at_a_large_size_is_found(kiln, fault, place):
    capture(nn.Linear(4, 4), torch.randn(2, 2, 4), "scripted")
    kiln.refuse(load(), skew(**fault), save(), input=STEPS, status=3, saying=["skew-secretly", place], **MISCHIEF)


def test_sizes_that_the_model_rejects_are_left_out(kiln):
    shapes = ({0: torch.export.Dim("batch", min=3), 1: torch.export.Dim("length", max=20)},)
    capture(nn.Linear(4, 4), torch.randn(4, 3, 4), "pt2", dynamic_shapes=shapes)
    kiln.run(load(), skew(dimension=1, least=21), save(), **MISCHIEF)
    kiln.refuse(load(), skew(dimension=1, least=10), save(), status=3, saying="skew-secretly", **MISCHIEF)


def looking_up(m, ids):
    return m.table(ids)


LOOKUPS = {
    "plain": looking_up,
    "rearranged": lambda m, ids: m.table(torch.cat([ids, ids], 1).t()[1:].long()),
    "shifted": lambda m, ids: m.table(ids + 1),
    "by index": lambda m, ids: m.table.weight[ids],
    "in a bag": lambda m, ids: nn.functional.embedding_bag(ids, m.table.weight),
}


def with_a_wrong_row(lookup):
    """Scaling its table changes the outputs only for the last row of the table."""
    table = nn.Embedding(50, 4)
    table.weight.data[:-1] = 0
    return Function(lambda m, ids: lookup(m, ids) + 1, table=table)


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_ids_come_from_the_whole_table(kiln, kind, lookup):
    capture(with_a_wrong_row(LOOKUPS[lookup]), torch.ones(2, 3, dtype=torch.long), kind, dynamic=())
    kiln.refuse(load(), stage("scale-roughly", weight="table.weight"), save(max_error=0.01), status=3, **MISCHIEF)


def test_each_member_of_a_batch_has_its_own_table(kiln):
    model = with_a_wrong_row(lambda m, batch: m.table(batch["ids"]) * m.kinds(batch["kinds"]))
    model.kinds = nn.Embedding(2, 4)
    capture(model, {name: torch.zeros(2, 3, dtype=torch.long) for name in ("kinds", "ids")}, "traced")
    kiln.refuse(load(), stage("scale-roughly", weight="table.weight"), save(max_error=0.01), status=3, **MISCHIEF)


def test_the_pipelines_own_ids_are_the_ones_that_drift_is_measured_on(kiln):
    capture(with_a_wrong_row(looking_up), torch.ones(2, 3, dtype=torch.long), "traced")
    torch.save(torch.randint(40, (2, 3)), "ids.pt")
    stages = load(), stage("scale-roughly", weight="table.weight"), save(max_error=0)
    for own in ({"file": "ids.pt"}, {"range": [0, 40]}):
        result = kiln.run(*stages, input=[tensor_input("ids", "batch", 3, dtype="int64", **own)], **MISCHIEF)
        assert result.report["artifacts"][0]["drift"] == 0


def test_a_model_that_rejects_some_ids_of_its_table_still_exports(kiln):
    model = Function(lambda m, ids: m.table(ids) + m.table(ids * 7), table=nn.Embedding(50, 4))
    capture(model, torch.ones(2, 3, dtype=torch.long), "traced")
    assert_agrees(kiln.export(load()), model, torch.randint(7, (2, 3)))


@pytest.mark.parametrize("mask", [torch.ones(2, 6, dtype=torch.long), torch.zeros(2, 6, dtype=torch.bool)])
def test_a_mask_that_hides_nothing_gets_padding(kiln, mask):
    unpadded = mask[0, 0].item()
    model = Function(lambda m, x, mask: torch.where(mask[..., None] == unpadded, x, m.pad(x)), pad=nn.Linear(4, 4))
    capture(model, (torch.randn(2, 6, 4), mask), "pt2")
    kiln.refuse(load(), stage("scale-secretly", weight="pad.weight"), save(), status=3, **MISCHIEF)


def sensitive():
    """Its outputs are small differences of large sums, so float32 gets only their first three digits right."""
    layer = nn.Linear(256, 64, bias=False)
    layer.weight.data -= layer.weight.data.mean(1, keepdim=True)
    return Function(lambda m, x: m.layer((x + 3000).float()).t().softmax(0) * torch.ones(1), layer=layer)


def test_rounding_alone_is_not_refused_but_a_small_fault_is(kiln):
    model = sensitive()
    capture(model, torch.randn(4, 256), "pt2")
    kiln.run(load(), skew(by=1.0003), save(), **MISCHIEF)
    kiln.refuse(load(), skew(by=1.005), save(), status=3, saying="skew-secretly", **MISCHIEF)
    kiln.refuse(load(), skew(by=1.0003), save(tolerance=1e-5), status=3, saying="skew-secretly", **MISCHIEF)
    assert_serves(export(kiln, load()), model, torch.randn(5, 256), tolerance=2e-3)


def test_an_output_of_zero_is_not_judged_by_its_own_size(kiln):
    model = Function(lambda _, x: torch.instance_norm(x, None, None, None, None, True, 0.1, 0.1, False))
    capture(model, torch.randn(2, 4, 5), "traced")
    served = export(kiln, load(), input=[tensor_input("x", "batch", 4, "length")])
    assert_serves(served, model, torch.randn(3, 4, 7))


def test_integers_may_differ_at_a_tie_but_not_elsewhere(kiln):
    def near_tie(m, x):
        return (x * m.gain[0]).floor().long()

    rows = torch.rand(1, 400) * 0.8 + 0.1
    rows[0, 0] = 1 - 2**-23
    capture(Function(near_tie, gain=nn.Parameter(torch.ones(1))), rows, "pt2", dynamic=())
    kiln.run(load(), stage("scale-secretly", weight="gain", by=1 + 2**-22), save(), **MISCHIEF)
    rows[0, 0] = 0.999
    capture(Function(near_tie, gain=nn.Parameter(torch.ones(1))), rows, "pt2", dynamic=())
    kiln.refuse(load(), stage("scale-secretly", weight="gain", by=1.002), save(), status=3, **MISCHIEF)


def test_a_model_that_rounds_little_gets_no_allowance(kiln):
    capture(nn.Linear(4, 4), torch.randn(2, 2, 4), "pt2")
    kiln.refuse(load(), skew(by=1.0003), save(), status=3, saying="skew-secretly", **MISCHIEF)


def test_a_proven_axis_is_not_taken_for_a_baked_size(kiln):
    model = Function(lambda _, x: x[0] + x[1] + x.sum(0))
    torchkiln.capture(model, torch.randn(2, 4), "model.pt")
    assert_agrees(kiln.export(load("model.pt")), model, torch.randn(5, 4))
