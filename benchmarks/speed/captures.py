"""Times a capture, with its proofs, beside PyTorch's own tracer and exporter, which prove nothing."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
from jobs import BUILD
from models import SUBJECTS

MODELS = ["ResNet-50", "BERT-base"]
KINDS = ["trace", "export"]
MAKERS = ["kiln", "PyTorch"]


def capture_here(name: str, kind: Any, maker: str) -> None:
    """Prints the seconds from a built model to its file."""
    from torchkiln import capture

    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    model, batch = subject.build().eval(), subject.batch(*subject.sizes[0])
    example = tuple(batch.values())
    start = time.perf_counter()
    if maker == "kiln":
        capture(model, batch, "model", kind=kind, dynamic={key: dict(enumerate(subject.axes)) for key in batch})
    elif kind == "trace":
        with torch.no_grad():
            torch.jit.trace(model, example, check_trace=False).save("model.pt")
    else:
        shapes = [dict.fromkeys(range(len(subject.axes)), torch.export.Dim.DYNAMIC)] * len(example)
        torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), "model.pt2")
    print(time.perf_counter() - start)


def seconds_in_new_process(name: str, kind: str, maker: str) -> float:
    environment = {**os.environ, "PYTHONPATH": str(BUILD.parent / "python")}
    command = [sys.executable, "-Wignore", __file__, "--one", name, kind, maker]
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        return float(subprocess.check_output(command, cwd=folder, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return capture_here(*options.one)
    print(f"| capture | {' | '.join(MAKERS)} |\n| --- | --- | --- |")
    for name, kind in ((name, kind) for name in MODELS for kind in KINDS):
        rounds = [[seconds_in_new_process(name, kind, maker) for maker in MAKERS] for _ in range(options.runs)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} {kind} | {ours:.1f} s | {theirs:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
