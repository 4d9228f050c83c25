"""Times captures, and the artifacts that come of them, beside those of another built checkout, such as a release."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from models import SUBJECTS, Batch

ROOT = Path(__file__).resolve().parents[2]
MODELS = ["ResNet-50", "BERT-base"]
KINDS = ["trace", "export"]
PIPELINE = """
stage = [{ use = "load-checkpoint", model = "model" }, { use = "set-mode" }, { use = "trace" }]
target = [
  { name = "torchscript", stage = [{ use = "save", path = "out.pt" }] },
  { name = "onnx", stage = [{ use = "onnx" }, { use = "save", path = "out.onnx" }] },
]
"""


def capture_here(name: str, kind: Any) -> None:
    """Prints the seconds of one capture, by whichever `torchkiln` is on the path."""
    from torchkiln import capture

    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    model, batch = subject.build(), subject.batch(*subject.sizes[0])
    start = time.perf_counter()
    capture(model, batch, "model", kind=kind, dynamic={key: dict(enumerate(subject.axes)) for key in batch})
    print(time.perf_counter() - start)


def capture_seconds(checkout: Path, folder: Path, name: str, kind: str) -> float:
    environment = {**os.environ, "PYTHONPATH": str(checkout / "python")}
    command = [sys.executable, __file__, "--capture", name, kind, str(checkout)]
    return float(subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def opened(artifact: Path, batch: Batch) -> Callable[[], object]:
    if artifact.suffix == ".pt":
        return partial(torch.jit.load(artifact), *batch.values())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # An idle session's threads would spin while the other one runs.
    feeds = {name: tensor.numpy() for name, tensor in batch.items()}
    return partial(onnxruntime.InferenceSession(artifact, options).run, None, feeds)


def milliseconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def compare(label: str, unit: str, measures: Sequence[Callable[[], float]], runs: int) -> None:
    """Takes the two in turn. The median of the rounds' ratios is steadier than the ratio of the medians."""
    rounds = [[measure() for measure in measures] for _ in range(runs)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(own / other for own, other in rounds)
    print(f"{label}: {ours:.1f} {unit}, the other {theirs:.1f} {unit}, ratio {ratio:.3f}", flush=True)


def compare_case(name: str, kind: str, checkouts: Sequence[Path], folders: Sequence[Path], runs: int) -> None:
    places = list(zip(checkouts, folders, strict=True))
    compare(f"{name}, {kind}, capture", "s", [partial(capture_seconds, *each, name, kind) for each in places], 3)
    for checkout, folder in places:
        (folder / "kiln.toml").write_text(PIPELINE)
        subprocess.run([checkout / "build/bin/kiln", "run", "-q", folder], check=True, stdout=subprocess.DEVNULL)
    subject = SUBJECTS[name]()
    batch = subject.batch(*subject.sizes[0])
    for artifact in ("out.pt", "out.onnx"):
        measures = [partial(milliseconds, opened(folder / artifact, batch)) for folder in folders]
        compare(f"{name}, {kind}, {artifact}", "ms", measures, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--runs", type=int, default=40, help="of each artifact")
    parser.add_argument("--capture", nargs=2, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    if flags.capture:
        return capture_here(*flags.capture)
    torch.set_num_threads(1)
    for name, kind in ((name, kind) for name in MODELS for kind in KINDS):
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs, torch.no_grad():
            compare_case(name, kind, [ROOT, flags.checkout.resolve()], [Path(ours), Path(theirs)], flags.runs)


if __name__ == "__main__":
    main()
