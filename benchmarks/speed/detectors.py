"""Times torchvision's detectors in ONNX Runtime, as kiln exports them and as `torch.onnx` does, in turns."""

import argparse
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import torchvision
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
import torchkiln

MODELS = ["fasterrcnn_mobilenet_v3_large_fpn", "ssdlite320_mobilenet_v3_large"]
PHOTOGRAPHS = [torch.tensor(load_sample_image(f"{name}.jpg")).permute(2, 0, 1) / 255 for name in ("china", "flower")]


def detector(name: str, *, is_sparse: bool) -> nn.Module:
    """With random weights and norms that fit a photograph. A sparse one mostly sees background, as after training."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None).eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    model([each[:, :224, :224] for each in PHOTOGRAPHS])
    for norm in norms:
        norm.eval().running_var += 0.3 * norm.running_var.mean()
    is_ssd = name.startswith("ssd")
    heads = (
        [each[-1] for each in model.head.classification_head.module_list]
        if is_ssd
        else [model.roi_heads.box_predictor.cls_score]
    )

    def spread(head: nn.Module, _inputs: Any, logits: Tensor) -> None:
        head.weight *= 1.5 / logits.std()
        head.bias.view(-1, 91)[:, 0] += (12 if is_ssd else 6) if is_sparse else 0

    hooks = [head.register_forward_hook(spread) for head in heads]
    model(PHOTOGRAPHS[:1])
    for hook in hooks:
        hook.remove()
    return model


def exported(model: nn.Module, folder: Path) -> dict[str, Any]:
    example = ([PHOTOGRAPHS[1][:, :400, :600]],)
    torchkiln.export(model, example, folder / "kiln.onnx")
    axes = {"images.0": {1: "height", 2: "width"}}
    torch.onnx.export(
        model, example, folder / "torch.onnx", dynamo=False, input_names=list(axes), dynamic_axes=axes, opset_version=18
    )
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # One would take the other's cores.
    return {name: onnxruntime.InferenceSession(folder / f"{name}.onnx", options) for name in ("kiln", "torch")}


def medians(sessions: dict[str, Any], image: Tensor, seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in sessions}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(times["kiln"]) < 6:
        for name, session in sessions.items():
            start = time.perf_counter()
            session.run(None, {"images.0": image.numpy()})
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--seconds", type=float, default=5, help="how long to time each pair of files")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)
    torch.set_grad_enabled(False)
    print("| model | scores | detections | kiln, ms | torch.onnx, ms | speed |\n| --- | --- | --- | --- | --- | --- |")
    for name in flags.models:
        for is_sparse in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                sessions = exported(detector(name, is_sparse=is_sparse), Path(folder))
            image = PHOTOGRAPHS[0].contiguous()
            found = len(sessions["kiln"].run(["scores"], {"images.0": image.numpy()})[0])
            own, theirs = medians(sessions, image, flags.seconds).values()
            scores = "mostly background" if is_sparse else "even"
            print(f"| {name} | {scores} | {found} | {own:.0f} | {theirs:.0f} | {theirs / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
