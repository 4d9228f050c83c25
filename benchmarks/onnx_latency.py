"""Times kiln's ONNX files beside those of torch.onnx in ONNX Runtime, in alternating runs."""

import argparse
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import onnxruntime
import torch
import torchvision
import transformers

KILN = Path(__file__).resolve().parent.parent / "build" / "bin" / "kiln"
STAGES = """stage = [
  { use = "load-checkpoint", model = "model.pt" },
  { use = "onnx" },
  { use = "save", path = "kiln.onnx" },
]
"""

Batch = dict[str, torch.Tensor]


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig())

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(ids, mask).last_hidden_state


def export_both(folder: Path, model: torch.nn.Module, batch: Batch, axes: dict[int, str]) -> None:
    example = tuple(batch.values())
    torch.jit.trace(model.eval(), example, check_trace=False).save(str(folder / "model.pt"))
    torch.save(batch, folder / "batch.pt")
    shape = [axes.get(axis, size) for axis, size in enumerate(example[0].shape)]
    inputs = [f'[[input]]\nname = "{name}"\nshape = {shape}\nfile = "batch.pt"\n' for name in batch]
    (folder / "pipeline.toml").write_text(STAGES + "".join(inputs))
    subprocess.run([KILN, "run", "-q", folder / "pipeline.toml"], check=True, stdout=subprocess.DEVNULL)
    options = {"input_names": list(batch), "dynamic_axes": dict.fromkeys(batch, axes), "opset_version": 18}
    torch.onnx.export(model, example, folder / "torch.onnx", dynamo=False, **options)


def median_milliseconds(files: list[Path], batch: Batch, runs: int) -> list[float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # An idle session's threads would spin while the other one runs.
    sessions = [onnxruntime.InferenceSession(str(file), options) for file in files]
    feeds = {name: tensor.numpy() for name, tensor in batch.items()}
    times: list[list[float]] = [[] for _ in files]
    for _ in range(runs):
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feeds)
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    text = {"ids": torch.randint(30_000, (2, 64)), "mask": (torch.arange(64) < torch.tensor([[64], [40]])).long()}
    for name, model, batch, axes in [
        ("ResNet-50", torchvision.models.resnet50(), {"x": torch.randn(2, 3, 224, 224)}, {0: "batch"}),
        ("BERT-base", Bert(), text, {0: "batch", 1: "tokens"}),
    ]:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            folder = Path(scratch)
            export_both(folder, model, batch, axes)
            ours, theirs = median_milliseconds([folder / "kiln.onnx", folder / "torch.onnx"], batch, runs)
        print(f"{name}: kiln {ours:.1f} ms, torch.onnx {theirs:.1f} ms, ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
