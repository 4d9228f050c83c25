"""Inputs on which PyTorch raises, and to which the ONNX operator of the same name would give an answer."""

import onnx
import pytest
import torch
from harness import Function, Kiln, capture, load, save, stage, tensor_input
from onnx_harness import InOpenVino, Job, Served, assert_serves, error_of, export, export_all, serve
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.xdist_group("failures")

X = torch.arange(12.0).view(3, 4).sin()
aten = torch.ops.aten
RANGE, ZERO = "out of range", "divided by zero"


def written(x, i):
    x = x.clone()
    x[i, i.flip(0)] = 1
    return x


# Each has a function of `X` and a vector, a good vector, bad ones, and what the file says of those.
CASES = {
    "embedding": (lambda x, i: F.embedding(i, x), [0, 2], [[0, -1], [3, 0]], RANGE),
    "embedding_bag": (lambda x, i: F.embedding_bag(i[None], x), [0, 2], [[0, -1]], RANGE),
    "first offset": (lambda x, i: F.embedding_bag(torch.arange(3), x, i), [0, 2], [[1, 2]], "start at 0"),
    "last offset": (lambda x, i: F.embedding_bag(torch.arange(3), x, i), [0, 3], [[0, 4]], RANGE),
    "index_select": (lambda x, i: x.index_select(1, i), [0, 3], [[0, -1], [4, 0]], RANGE),
    "gather": (lambda x, i: x.gather(1, i[None]), [0, 3], [[0, -1], [4, 0]], RANGE),
    "take_along_dim": (lambda x, i: x.take_along_dim(i), [0, 11], [[0, -1]], RANGE),
    "two indices": (lambda x, i: x[i * 0, i], [-4, 3], [[0, 4], [-5, 0]], RANGE),
    "two indices to write": (written, [-3, 2], [[0, 3], [-4, 0]], RANGE),
    "scatter": (lambda x, i: x.scatter(1, i[None], 2.0), [0, 3], [[0, -1]], RANGE),
    "scatter_add": (lambda x, i: x.scatter_add(1, i[None], x), [0, 3], [[0, -1]], RANGE),
    "scatter_reduce": (lambda x, i: x.scatter_reduce(1, i[None], x, "amax"), [0, 3], [[0, -1]], RANGE),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), [0, 2], [[0, -1]], RANGE),
    "index_copy": (lambda x, i: x.index_copy(0, i, x[:2]), [2, 0], [[0, -1]], RANGE),
    "index_fill": (lambda x, i: x.index_fill(0, i, 5), [-1, 0], [[0, -4]], RANGE),
    "one_hot": (lambda x, i: F.one_hot(i, 4) * x[0], [0, 3], [[0, -1], [4, 0]], RANGE),
    "cross_entropy": (lambda x, i: F.cross_entropy(x[:2], i), [-100, 3], [[0, -1]], RANGE),
    "multi_margin_loss": (lambda x, i: F.multi_margin_loss(x[:2], i), [0, 3], [[0, -1]], RANGE),
    "max_unpool": (lambda x, i: aten.max_unpool2d(x[None, :1, :2], i[None, None], [1, 4]), [0, 3], [[0, -1]], RANGE),
    "bincount": (lambda x, i: i.bincount(x[0, :2]), [0, 3], [[3, -1]], RANGE),
    "sorter": (lambda x, i: torch.searchsorted(x[0, :2], x, sorter=i), [0, 1], [[0, -1]], RANGE),
    "short mask": (lambda x, i: x[(x[:, 0] < 0.5)[: i[0]]], [3], [[2]], "shape of its tensor"),
    "narrow": (lambda x, i: x.narrow(1, 1, i.size(0)), [0, 0], [[0, 0, 0, 0]], "beyond its dimension"),
    "unfold": (lambda x, i: i.unfold(0, 2, 3) * x[0, 0], [0, 1], [[0]], "longer than its dimension"),
    "expand": (lambda x, i: x[0, : i[0]].expand(2, 1), [1], [[4]], "can be expanded"),
    "largest of none": (lambda x, i: x[0, : i[0]].max(), [2], [[0]], "empty tensor"),
    "max_pool": (lambda x, i: F.max_pool1d(x[:, : i[0]], 3, 2, return_indices=True)[0], [3], [[2]], "its window"),
    "avg_pool": (lambda x, i: F.avg_pool1d(x[:, : i[0]], 3), [3], [[2]], "its window"),
    "circular padding": (lambda x, i: F.pad(x[:, : i[0]], [3, 0], "circular"), [3], [[2]], "wider than"),
    "patches": (lambda x, i: F.unfold(x[None, :, : i[0]], 3), [3], [[2]], "smaller than"),
    "resizing": (lambda x, i: F.interpolate(x[None, :, : i[0]], scale_factor=0.4), [3], [[2]], "to nothing"),
    "stft": (lambda x, i: x[0, : i[0]].stft(4, center=False, return_complex=True).abs(), [4], [[3]], "shorter"),
    "arange": (lambda x, i: torch.arange(2, i[0]) * x[0, 1], [3], [[1]], "before its start"),
    "repeats": (lambda x, i: x.repeat_interleave(i, 0), [1, 0, 2], [[2, -1, 1]], "negative"),
    "floor division": (lambda x, i: (x * 9).long()[0, :2] // i, [2, -3], [[2, 0]], ZERO),
    "remainder": (lambda x, i: (x * 9).long()[0, :2] % i, [2, -3], [[2, 0]], ZERO),
    "fmod": (lambda x, i: (x * 9).long()[0, :2].fmod(i), [2, -3], [[2, 0]], ZERO),
    "truncation": (lambda x, i: (x * 9).long()[0, :2].div(i, rounding_mode="trunc"), [2, -3], [[2, 0]], ZERO),
    "probability": (lambda x, i: F.binary_cross_entropy(x[0, :2].sigmoid(), i * 1.0), [0, 1], [[0, 2]], "0 and 1"),
    "quantile": (lambda x, i: x.quantile(i / 10), [0, 5], [[-1, 5]], "0 and 1"),
    "singular matrix": (lambda x, i: (x[:2, 1:3] * i).inverse(), [1, 2], [[1, 0]], "singular"),
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    jobs = {}
    for name, (function, good, bad, _) in CASES.items():
        job = jobs[name] = Job(str(folder / name), (X, torch.tensor(good)))
        if len(bad[0]) != len(good):
            job.shapes = [(3, 4), (f"n{len(jobs)}",)]
        capture(Function(lambda _, *xs, f=function: f(*xs)), job.inputs, "traced", job.model)
    export_all(Kiln(folder), list(jobs.values()))
    return jobs


@pytest.mark.parametrize("name", CASES)
def test_the_file_fails_where_pytorch_does(jobs, name):
    job, (function, _, bad, saying) = jobs[name], CASES[name]
    assert not job.error
    served = serve(job.artifact)
    assert error_of(served(*job.inputs), function(*job.inputs)) < 1e-5
    for vector in map(torch.tensor, bad):
        with pytest.raises((IndexError, RuntimeError)):
            function(X, vector)
        with pytest.raises(Exception, match=saying):
            served(X, vector)


def test_openvino_fails_too_though_its_own_lookup_gives_zeros(jobs):
    served = InOpenVino(jobs["embedding"].artifact)
    assert error_of(served(X, torch.tensor([2, 1])), X[[2, 1]]) == 0
    with pytest.raises(RuntimeError, match="an index is out of range"):
        served(X, torch.tensor([3, 0]))


class CheckedEverywhere(nn.Module):
    def forward(self, x):
        assert x.size(0) < 9, "too long"
        if bool(x[0, 0] > 50):
            assert bool(x[0, 1] < 50), "in a branch"
        for row in range(x.size(0)):
            if bool(x[row, 2] > 50):
                assert bool(x[row, 3] < 50), "in a loop"
        assert x.size(0) < 9, "too long"
        return x + 1, x > 0, x.size(0), x.unbind(0)


def names_read_by(node):
    inner = [each for attribute in node.attribute for each in attribute.g.node]
    return set(node.input).union(*map(names_read_by, inner))


def cut_down(model, output):
    """Keeps only what one output needs. `onnx.utils.extract_model` would miss what subgraphs read."""
    live = {output}
    for node in reversed(list(model.graph.node)):
        if live.isdisjoint(node.output):
            model.graph.node.remove(node)
        else:
            live |= names_read_by(node)
    for port in [port for port in model.graph.output if port.name != output]:
        model.graph.output.remove(port)
    onnx.save(model, "cut.onnx")
    return Served("cut.onnx")


def test_each_output_alone_keeps_every_check(kiln):
    model = CheckedEverywhere().eval()
    capture(model, None, "scripted")
    served = export(kiln, load(), input=[tensor_input("x", "batch", 4)])
    assert sum("too long" in node.name for node in served.proto.graph.node) == 1
    good = torch.tensor([[99.0, 0, 0, 99], [0, 99, 99, 0]])
    assert_serves(served, model, good)
    bad = {
        "too long": torch.ones(9, 4),
        "in a branch": good.flip(0)[:1].roll(-1),
        "in a loop": torch.cat([good, good[1:].roll(1)]),
    }
    for output in served.outputs:
        cut = cut_down(served.proto, output)
        for saying, x in bad.items():
            with pytest.raises(Exception, match=saying):
                cut(x)


def test_a_guard_speaks_before_the_operator_that_it_protects(kiln):
    model = Function(lambda net, x: (x + net.positions[: x.size(1)]).relu(), positions=nn.Parameter(torch.randn(16, 4)))
    capture(model, torch.randn(2, 6, 4), "pt2", dynamic_shapes=(({1: torch.export.Dim("length", max=16)},),))
    with pytest.raises(Exception, match="at most 16"):
        export(kiln, load())(torch.randn(2, 20, 4))


def asserting(_, x, count):
    torch._assert_async((x < 100).all(), "too hot")
    rows = count.item()
    torch._check(rows >= 1)
    return x[0] * rows


def test_the_assertions_of_an_exported_program(kiln):
    model, x = Function(asserting), torch.randn(3, 4)
    capture(model, (x, torch.tensor(2)), "pt2", dynamic=())
    served = export(kiln, load())
    assert_serves(served, model, x, torch.tensor(3))
    for inputs, saying in [((x + 200, torch.tensor(3)), "too hot"), ((x, torch.tensor(0)), ">= 1")]:
        with pytest.raises(Exception, match=saying):
            served(*inputs)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))
        self.calls = 0


class InPlace(Remembering):
    def forward(self, x):
        self.mean[:2].add_(x.mean(0)[:2])
        return x - self.mean


class Assigning(Remembering):
    def forward(self, x):
        y = x - self.mean
        self.mean = x.mean(0)
        return y


class Resetting(Remembering):
    def forward(self, x):
        y = x if bool(self.mean.sum() > 0) else -x
        self.mean.copy_(torch.ones(4))
        return y


class Counting(Remembering):
    def forward(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("model", "how", "name"),
    [
        (InPlace, "pt2", "mean"),
        (InPlace, "traced", "mean"),
        (Assigning, "scripted", "mean"),
        (Resetting, "scripted", "mean"),
        (Counting, "scripted", "calls"),
    ],
)
def test_state_between_calls_is_refused(kiln, model, how, name):
    capture(model().eval(), torch.randn(3, 4), how)
    saying = f"the model changes `{name}` as it runs"
    kiln.refuse(load(), stage("onnx"), save("out.onnx"), input=[tensor_input("x", "batch", 4)], saying=saying)


class Forgetful(Remembering):
    def __init__(self, max_norm):
        super().__init__()
        self.table = nn.Embedding(9, 4, max_norm=max_norm)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, ids):
        self.seen += ids.numel()
        self.mean = self.table(ids).mean(0)
        return self.table(ids) - self.mean


@pytest.mark.parametrize(("how", "max_norm"), [("scripted", None), ("traced", 0.5)])
def test_changes_that_no_later_call_can_show_are_allowed(kiln, how, max_norm):
    model = Forgetful(max_norm).eval()
    capture(Forgetful(max_norm).eval(), torch.arange(3), how)
    torch.save(model.state_dict(), "best.pth")
    served = export(
        kiln, load(checkpoint="best.pth"), input=[tensor_input("ids", "batch", dtype="int64", range=[0, 9])]
    )
    for _ in range(3):
        assert_serves(served, model, torch.randint(9, (5,)))
