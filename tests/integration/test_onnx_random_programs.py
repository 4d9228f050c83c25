"""Seeded programs that mix views, writes through them, types and dynamic sizes. KILN_PROGRAMS sets how many."""

import os
import random

import pytest
import torch
from harness import Function, capture
from onnx_harness import Job, error_of, export_all, serve

# Every value is a matrix of small whole numbers, so results are exact and ties are common.
VIEWS = ["{a}.t()", "{a}[1:]", "{a}[:, ::2]", "{a}[:, -2:]", "{a}[0][None]", "{a}.diagonal()[:, None]", "{a}.detach()"]
VIEWS += ["{a}.contiguous()", "{a}.reshape(1, -1)", "{a}.float()", "{a}.long()", "{a}.chunk(2, 1)[0]", "{a}[:, :]"]
COPIES = ["{a} + {b}", "{a} * {b} % 7", "{a} // ({b}.abs() + 1)", "{a}.maximum({b})", "torch.where({a} > {b}, {a}, -1)"]
COPIES += ["{a}.flip(0)", "{a}.cumsum(1)", "{a}.argmax(1, keepdim=True)", "torch.cat([{a}, {b}])", "{a}.roll(1, 1)"]
COPIES += ["{a}.sort(dim=0, stable=True).indices", "{a}.tril()", "{a} - {b}.size(1)", "{a}.int()", "{a}.clone()"]
COPIES += ["{a}.sum(0, keepdim=True)", "{a}[:, {b}[0].long().sign()]", "{a}.t() @ {b} % 5", "{a}.repeat(1, 2)"]
WRITES = ["{a}.add_(3)", "{a}.mul_({b}.sign())", "{a}.copy_({b}.clone())", "{a}.masked_fill_({b} < 0, 2)", "{a}.neg_()"]
WRITES += ["{a}.clamp_(-1, 2)", "{a}[-1].fill_(4)[None]", "{a}.index_put_(({a} > 1,), {a}.new_ones(()))"]

SIZES = [(4, 6), (5, 7), (6, 9), (8, 12), (9, 5), (3, 4)]


def inputs(size):
    return torch.randint(-4, 5, size).float(), torch.randint(-4, 5, size)


def compiled(lines):
    results = ", ".join(f"v{i}" for i in range(len(lines)))
    body = "".join(f"    v{i} = {line}\n" for i, line in enumerate(lines))
    return f"def forward(self, x, y):\n{body}    return {results}\n"


def as_function(source):
    scope = {"torch": torch}
    exec(source, scope)
    return scope["forward"]


def sharing(values):
    return tuple(value.untyped_storage().data_ptr() == values[-1].untyped_storage().data_ptr() for value in values)


def program(seed):
    """Grows by steps that PyTorch accepts at every size, and that give a view at all of them or at none."""
    chance, lines = random.Random(seed), ["x.clone()", "y.clone()"]
    while len(lines) < 14:
        a, b = (f"v{chance.randrange(len(lines))}" for _ in "ab")
        lines.append(chance.choice(chance.choice([VIEWS, COPIES, WRITES])).format(a=a, b=b))
        try:
            runs = [as_function(compiled(lines))(None, *inputs(size)) for size in SIZES]
            assert all(values[-1].numel() > 0 for values in runs) and len(set(map(sharing, runs))) == 1
        except (AssertionError, IndexError, RuntimeError):
            lines.pop()
    return compiled(lines)


@pytest.mark.parametrize("kind", ["traced", "scripted"])
def test_programs_are_exact_or_refused(kiln, kind):
    sources = [program(seed) for seed in range(int(os.environ.get("KILN_PROGRAMS", 60)))]
    jobs = [Job(f"m{i}", inputs(SIZES[0]), [("rows", "columns")] * 2) for i in range(len(sources))]
    for source, job in zip(sources, jobs, strict=True):
        if kind == "traced":
            capture(Function(as_function(source)), job.inputs, kind, job.model)
        else:
            torch.jit.CompilationUnit(source.replace("self, ", "")).forward.save(job.model)
    export_all(kiln, jobs)
    for source, job in zip(sources, jobs, strict=True):
        served = None if job.error else serve(job.artifact)
        for x, y in map(inputs, SIZES if served else []):
            assert error_of(served(x, y), as_function(source)(None, x, y)) == 0, source
    refusals = [job.error for job in jobs if job.error]
    assert len(refusals) <= len(jobs) // 10, refusals
