"""Sizes and values at which PyTorch takes another path than on the example, or a runtime's kernel is inexact."""

import itertools
import math

import pytest
import torch
from harness import Function, Kiln, capture
from onnx_harness import Job, error_of, export_all, serve
from torch.nn import functional as F

pytestmark = pytest.mark.xdist_group("edges")


def resized(factor, modes, **options):
    return lambda x: tuple(F.interpolate(x, scale_factor=factor, mode=mode, **options) for mode in modes)


def written_after_contiguous(x):
    y = x.clone()
    copy = y.t().contiguous()
    copy.add_(1)
    y.mul_(2)
    return y, copy


def written_after_reshape(x):
    y = x.clone()
    y[:, 1:].reshape(-1).add_(1)
    y[:, ::2].flatten().mul_(3)
    y.t().t().contiguous().neg_()
    return y


def gate_by_squeezed_means(x):
    weights = F.linear(x.mean(2, keepdim=True).squeeze(), torch.arange(9.0).view(3, 3).sin()).relu_()
    return x * weights.view(x.size(0), 3, 1)


def spectral(x):
    modes, weight = torch.fft.rfft(x), torch.view_as_complex(torch.arange(24.0).view(3, 2, 2, 2).sin())
    mixed = torch.zeros(x.size(0), 2, modes.size(2), dtype=torch.cfloat)
    mixed[:, :, :2] = torch.einsum("bim,iom->bom", modes[:, :, :2], weight)
    return torch.fft.irfft(mixed, x.size(2))


def of_sigmoid(x):
    gate = x.sigmoid()
    return gate, gate.log(), 1 / gate, (gate * gate.flip(0)).log(), gate / gate.sum(), F.silu(x), F.glu(x.repeat(1, 2))


def pooled(x):
    return F.max_pool2d(x, 2), F.max_pool2d(x.relu(), 3, 2, 1), F.max_pool1d(x[0], 2, dilation=2), x.erf()


def noise(*shapes):
    return [lambda shape=shape: torch.randn(shape) for shape in shapes]


def with_holes(fill, share):
    return lambda: torch.randn(2, 16, 6, 8).masked_fill(torch.rand(2, 16, 6, 8) < share, fill)


IMAGE, MATRIX = (1, 2, "h", "w"), ("b", "n")
IMAGES = noise((1, 2, 24, 32), (1, 2, 7, 9), (1, 2, 4, 30), (1, 2, 9, 140), (1, 2, 1, 3))
MATRICES = noise((4, 5), *itertools.product((1, 2, 3), (1, 2, 4)))
PLANAR = ["nearest", "nearest-exact", "bilinear", "bicubic"]
HOLES = [with_holes(fill, share) for fill, share in [(0, 0), (math.nan, 0.1), (-math.inf, 0.8), (math.inf, 0.1)]]

# Each has a function, the shape of its input, and makers of the example and of other inputs.
TRACED = {
    "resized by a little": (resized(1.1, PLANAR), IMAGE, IMAGES),
    "resized by a little over two": (resized(2.1, PLANAR), IMAGE, IMAGES),
    "smoothed by a little": (resized(1.1, PLANAR[2:], antialias=True), IMAGE, IMAGES),
    "resized by 41": (resized(41, PLANAR[:2]), IMAGE, noise((1, 2, 4, 5), (1, 2, 9, 3))),
    "a line resized": (resized(1.1, ["nearest", "linear"]), (1, 2, "n"), noise((1, 2, 30), (1, 2, 7))),
    "sigmoid": (of_sigmoid, MATRIX, [*noise((4, 5)), lambda: torch.linspace(-40, -12, 8).view(2, 4)]),
    "maxima": (pooled, (2, 16, 6, 8), HOLES),
    "squeezed output": (lambda x: x.squeeze().softmax(0), MATRIX, MATRICES),
    "squeezed for a while": (lambda x: x.squeeze(1).cumsum(-1).reshape(x.shape), MATRIX, MATRICES),
    "squeezed in the example": (lambda x: x.squeeze(0).flip(0), MATRIX, noise((1, 5), (3, 5))),
    "squeezed gate": (gate_by_squeezed_means, ("b", 3, "n"), noise((2, 3, 5), (1, 3, 4))),
    "squeezed hits": (lambda x: (x[0] < 9).nonzero().squeeze(), MATRIX, MATRICES),
    "written after contiguous": (written_after_contiguous, MATRIX, MATRICES),
    "written after reshape": (written_after_reshape, MATRIX, MATRICES),
    "wrapped index": (lambda x: x.take_along_dim((x * 9).long(), 1), MATRIX, MATRICES),
    "spectral layer": (spectral, ("b", 3, "n"), noise((2, 3, 8), (5, 3, 6))),
}


def chosen_constants(x):
    dim, width, how, order = 0, 3, "none", [0, 1]
    if x.size(1) > 2:
        dim, width, how, order = 1, 1, "tanh", [1, 0]
    elif x.size(0) > 2:
        width = 5
    pooled = F.avg_pool1d(x, [width], [1], [dim * 0 + (width - 1) // 2])
    return x.softmax(1 - dim), F.gelu(x, approximate=how), x.permute(order), pooled


def chosen_mask(x):
    mask: torch.Tensor | None = None
    if x.size(0) > 2:
        mask = x[:, :1] > x[:, :1].t()
    is_causal = True if x.size(0) == 2 else False  # noqa: SIM210
    return F.scaled_dot_product_attention(x[None], x[None], x[None], mask, is_causal=is_causal)


def chosen_twice(x):
    extra: torch.Tensor | None = None
    if x.size(0) > 1:  # noqa: SIM102
        if x.size(1) > 1:
            extra = x[1:, 1:].cos()
    y = x * 2
    if extra is not None:
        y[1:, 1:] += extra
    return y


def chosen_rank(x):
    y = x.sum(0) if x.size(0) > 2 else x
    return y.softmax(0).sum(-1).sum() + y.dim()


def best_row(x):
    best: torch.Tensor | None = None
    state: tuple[torch.Tensor, torch.Tensor] | None = None
    for row in range(x.size(0)):
        if best is None or bool(x[row].sum() > best.sum()):
            best = x[row]
        state = (x[row], x[row]) if state is None else (state[1] + x[row], state[0].tanh())
    assert state is not None
    return x[0] if best is None else best, state[0]


SCRIPTED = {
    each.__name__: (each, MATRIX, MATRICES)
    for each in (chosen_constants, chosen_mask, chosen_twice, chosen_rank, best_row)
}
CASES = TRACED | SCRIPTED


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("edges")
    jobs = {}
    for name, (function, shape, makers) in CASES.items():
        axes = [f"{size}{len(jobs)}" if isinstance(size, str) else size for size in shape]
        job = jobs[name] = Job(str(folder / name), (makers[0](),), [axes])
        if name in SCRIPTED:
            torch.jit.script(function).save(job.model)
        else:
            capture(Function(lambda _, x, f=function: f(x)), job.inputs, "traced", job.model)
    export_all(Kiln(folder), list(jobs.values()))
    return jobs


@pytest.mark.parametrize("name", CASES)
def test_value(jobs, name):
    job, (function, _, makers) = jobs[name], CASES[name]
    assert not job.error
    served = serve(job.artifact)
    for make in makers:
        x = make()
        assert error_of(served(x), function(x)) < 1e-5, x.shape


def test_a_squeeze_branches_only_until_the_ranks_agree(jobs):
    assert serve(jobs["squeezed gate"].artifact).operators[-2:] == ["Mul", "Identity"]
