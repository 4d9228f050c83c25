"""Exports the samples of PyTorch's own operator database with kiln and with torch.onnx, and judges each file.

Each sample is traced, exported at opset 18 and run in ONNX Runtime. It is right within 1e-4, refused if no file was
written, and wrong if the file differs or does not run. Samples that cannot be traced, or are random, are left out.
"""

import argparse
import contextlib
import io
import itertools
import logging
import os
import signal
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from harness import Function, Kiln
from onnx_harness import Job, Served, error_of, export_all, leaves
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

# Whether each of torch.onnx's exporters uses dynamo. The first is its default.
PEERS = {"dynamo": True, "torchscript": False}


def as_numpy_holds(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.float() if x.dtype == torch.bfloat16 else x


def as_model(op, sample):
    flat, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(flat) if torch.is_tensor(leaf)]

    def call(_, *tensors):
        given = dict(zip(places, tensors, strict=True))
        first, rest, keywords = pytree.tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(flat)], spec)
        results = pytree.tree_leaves(op(first, *rest, **keywords))
        return tuple(as_numpy_holds(x) for x in results if x is not None)

    return Function(call), tuple(flat[i].detach().contiguous() for i in places)


def traced_samples(op, dtype, most):
    """Evenly spaced samples, each as its model, its inputs and its outputs."""
    if dtype not in op.supported_dtypes("cpu") or op.has_nondeterministic_output or "empty" in op.name:
        return
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 1000))
    for sample in samples[:: -(-len(samples) // most) or 1]:
        with contextlib.suppress(Exception):
            model, inputs = as_model(op, sample)
            if not inputs or any(x.layout != torch.strided or x.is_complex() for x in inputs):
                continue
            traced = torch.jit.trace(model, tuple(x.clone() for x in inputs), check_trace=False)
            expected, state = model(*(x.clone() for x in inputs)), torch.get_rng_state()
            runs = [traced(*(x.clone() for x in inputs)) for _ in range(2)]
            if not torch.equal(state, torch.get_rng_state()):  # A small random result may repeat by chance.
                runs += [traced(*(x.clone() for x in inputs)) for _ in range(60)]
            if leaves(expected) and all(error_of(run, expected) == 0 for run in runs):
                yield model, traced, inputs, expected


def succeeds(function):
    """Calls it in a process of its own, since some samples crash an exporter or the runtime."""
    if (child := os.fork()) == 0:
        signal.alarm(60)
        with contextlib.suppress(Exception):
            os._exit(0 if function() else 1)
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def verdict(path, inputs, expected):
    def agrees():
        served = Served(path)
        # torch.onnx drops the inputs that it does not use.
        taken = [inputs[int(name.rpartition("_")[2])] for name in served.inputs]
        return error_of(served(*taken), expected) <= 1e-4

    return "right" if succeeds(agrees) else "wrong"


def torch_onnx_verdict(peer, model, inputs, expected):
    def exports():
        names = [f"x_{i}" for i in range(len(inputs))]
        torch.onnx.export(model, inputs, "peer.onnx", opset_version=18, input_names=names, dynamo=PEERS[peer])
        return True

    return verdict("peer.onnx", inputs, expected) if succeeds(exports) else "refused"


def judge(arguments, numbers):
    """Returns a row of name, each exporter's verdict and kiln's error for each sample."""
    logging.disable()
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # torch.onnx prints each graph that it fails on.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), torch.no_grad():
        cases = []
        for number, dtype in itertools.product(numbers, arguments.dtypes):
            for model, traced, inputs, expected in traced_samples(
                op_db[number], getattr(torch, dtype), arguments.samples
            ):
                with contextlib.suppress(Exception):
                    traced.save(f"m{len(cases)}")
                    cases.append((f"{op_db[number].full_name} {dtype}", Job(f"m{len(cases)}", inputs), model, expected))
        if cases:
            export_all(Kiln(Path(folder)), [job for _, job, _, _ in cases])
        return [
            (
                name,
                {"kiln": "refused" if job.error else verdict(job.artifact, job.inputs, expected)}
                | {
                    f"torch.onnx with {peer}": torch_onnx_verdict(peer, model, job.inputs, expected)
                    for peer in arguments.peers
                },
                f"{[list(x.shape) for x in job.inputs]} {job.error}",
            )
            for name, job, model, expected in cases
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the entries whose names contain one of these")
    parser.add_argument("--samples", type=int, default=8, help="the most samples of each entry and type")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int64", "bool"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="which exporters of torch.onnx")
    parser.add_argument("--kiln-only", dest="peers", action="store_const", const=[])
    parser.add_argument("--verbose", action="store_true", help="print why kiln refused each sample")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # OpenMP's threads would not survive a fork.
    for peer in arguments.peers:  # What it imports on first use is then inherited by every process.
        torch.onnx.export(torch.nn.ReLU().eval(), (torch.ones(1),), io.BytesIO(), dynamo=PEERS[peer], verbose=False)
    chosen = [i for i, op in enumerate(op_db) if any(name in op.full_name for name in arguments.names or [""])]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches = pool.map(partial(judge, arguments), [chosen[i : i + 8] for i in range(0, len(chosen), 8)])
        rows = list(itertools.chain.from_iterable(batches))
    for name, verdicts, detail in rows:
        if verdicts["kiln"] == "wrong" or (verdicts["kiln"] == "refused" and arguments.verbose):
            print(f"{verdicts['kiln']}: {name}: {' '.join(detail.split())}")
    print(f"{len(rows)} samples of {len({name.split()[0] for name, _, _ in rows})} entries")
    for exporter in rows[0][1] if rows else []:
        counts = Counter(verdicts[exporter] for _, verdicts, _ in rows)
        print(f"{exporter}: " + ", ".join(f"{counts[kind]} {kind}" for kind in ("right", "refused", "wrong")))
    return any(verdicts["kiln"] == "wrong" for _, verdicts, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
