"""Places where an ONNX operator of the same name means something else. Each has its right value written out."""

import pytest
import torch
from harness import Function, Kiln, capture, load, tensor_input
from onnx_harness import Job, assert_serves, error_of, export, export_all, serve
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.xdist_group("semantics")


def written_through_views(y):
    y = y.clone()
    y[1] += 2
    y.view(4).masked_fill_(y.view(4) == 0, 9)
    return y


def with_an_empty_write(x):
    x = x.clone()
    x[1:-1] = 0
    return x


def resized(**options):
    return lambda x: F.interpolate(x[None, None], **options).flatten()


def attended(x, mask):
    return F.scaled_dot_product_attention(x[None], x[None], x[None], mask)[0]


RAMP = [0.0, 1, 2, 3, 4]
CASES = {
    "floor division": (torch.floor_divide, [[-7, 7], [2, -2]], [-4, -4]),
    "integer remainder": (torch.remainder, [[-7, 7], [2, -2]], [1, -1]),
    "float remainder": (torch.remainder, [[-7.0, 7], [2.0, -2]], [1.0, -1]),
    "integer fmod": (torch.fmod, [[-7, 7], [2, -2]], [-1, 1]),
    "float fmod": (torch.fmod, [[-7.0, 7], [2.0, -2]], [-1.0, 1]),
    "writes through views": (written_through_views, [[[0, 1], [2, 3]]], [[9, 1], [4, 5]]),
    "an empty write": (with_an_empty_write, [[1, 2]], [1, 2]),
    "index_put": (lambda i: torch.zeros(3).index_put((i,), torch.ones(3), True), [[0, 0, 2]], [2.0, 0, 1]),
    "index_add": (lambda i: torch.zeros(3).index_add(0, i, torch.ones(3)), [[0, 0, 2]], [2.0, 0, 1]),
    "nearest": (resized(size=3, mode="nearest"), [RAMP], [0.0, 1, 3]),
    "nearest-exact": (resized(size=3, mode="nearest-exact"), [RAMP], [0.0, 2, 4]),
    "linear": (resized(size=4, mode="linear"), [[0.0, 3]], [0, 0.75, 2.25, 3]),
    "aligned corners": (resized(size=4, mode="linear", align_corners=True), [[0.0, 3]], [0.0, 1, 2, 3]),
    "linear to one": (resized(size=1, mode="linear"), [[0.0, 3]], [1.5]),
    "by a factor": (lambda x: resized(scale_factor=1.5, mode="linear")(x)[1], [RAMP], 0.5),
    "to the same size": (lambda x: resized(size=7, mode="linear")(x)[1], [RAMP], 4 / 7),
    "adaptive average": (lambda x: F.adaptive_avg_pool1d(x, 3), [[RAMP]], [[0.5, 2, 3.5]]),
    "a window in the padding": (lambda x: F.max_pool2d(x, 3, 3, 1, ceil_mode=True), [[[[1.0, 2], [3, 4]]]], [[[4.0]]]),
    "the length of both": (lambda x: resized(scale_factor=1.5, mode="linear")(x * 0 + 1), [RAMP], [1.0] * 7),
    "an average in the padding": (lambda x: F.avg_pool2d(x, 3, 3, 1, True), [[[[1.0, 2], [3, 3]]]], [[[1.0]]]),
    "counted padding": (lambda x: F.avg_pool1d(x, 3, 2, 1, True), [[[1.0, 2, 3, 4]]], [[1.0, 3, 2]]),
    "attention to nothing": (attended, [[[1.0], [2]], [[False, False], [False, True]]], [[0.0], [2]]),
}


@pytest.fixture(scope="module", params=["traced", "pt2"])
def jobs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("semantics")
    jobs = {}
    for name, (function, inputs, _) in CASES.items():
        job = jobs[name] = Job(str(folder / name), tuple(map(torch.tensor, inputs)))
        capture(Function(lambda _, *xs, f=function: f(*xs)), job.inputs, request.param, job.model, dynamic=())
    export_all(Kiln(folder), list(jobs.values()))
    return jobs


@pytest.mark.parametrize("name", CASES)
def test_value(jobs, name):
    job, (function, _, expected) = jobs[name], CASES[name]
    assert not job.error
    assert error_of(function(*job.inputs), torch.tensor(expected)) < 1e-6
    assert error_of(serve(job.artifact)(*job.inputs), torch.tensor(expected)) < 1e-6


class Stateless(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x)


def test_the_zero_state_of_an_lstm_follows_the_batch(kiln, kind):
    model = Stateless().eval()
    capture(model, torch.randn(2, 6, 4), kind)
    served = export(kiln, load(), input=[tensor_input("x", "batch", 6, 4)])
    for batch in (1, 5):
        assert_serves(served, model, torch.randn(batch, 6, 4))


def test_a_float32_scalar_does_not_widen_bfloat16(kiln):
    scale = nn.Parameter(torch.tensor(1.001))
    model = Function(lambda net, x: (x.bfloat16() * net.scale).float(), scale=scale)
    capture(model, torch.randn(2, 4), "traced")
    assert_serves(export(kiln, load()), model, torch.randn(2, 4), tolerance=0)
