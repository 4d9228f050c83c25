"""Static int8 of the pretrained ResNet-18, beside ONNX Runtime's own quantizer on the same calibration data."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
import timm
import torch
from onnxruntime import quantization
from sklearn.datasets import load_sample_images
from torchvision import transforms

KILN = Path(__file__).parent.parent / "build/bin/kiln"
PIPELINE = """
stage = [{ use = "load-checkpoint", model = "model.pt2" }, { use = "set-mode" }]
[[target]]
name = "float"
stage = [{ use = "onnx" }, { use = "save", path = "float.onnx" }]
[[target]]
name = "int8"
stage = [
  { use = "quantize", mode = "static", calibration = "calibration.npz" },
  { use = "onnx" },
  { use = "save", path = "kiln.onnx" },
]
"""


def crops(count: int) -> Any:
    """Of the two photographs that scikit-learn ships, as ImageNet's models take them."""
    photographs = [torch.tensor(image).permute(2, 0, 1) / 255 for image in load_sample_images().images]
    crop = transforms.RandomResizedCrop(224, scale=(0.05, 1))
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return torch.stack([normalise(crop(photographs[index % 2])) for index in range(count)]).numpy()


class Batches(quantization.CalibrationDataReader):
    def __init__(self, images: Any) -> None:
        self.rest = iter(numpy.split(images, len(images) // 16))

    def get_next(self) -> dict[str, Any] | None:
        batch = next(self.rest, None)
        return None if batch is None else {"x": batch}


def quantize_both_ways(folder: Path) -> None:
    calibration = crops(128)
    numpy.savez(folder / "calibration.npz", x=calibration)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    program = torch.export.export(
        model, (torch.tensor(calibration[:2]),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    torch.export.save(program, folder / "model.pt2")
    (folder / "kiln.toml").write_text(PIPELINE)
    subprocess.run([KILN, "run", "-q", folder], check=True)

    # Its quantizer expects the batch norms to be folded already.
    folding = onnxruntime.SessionOptions()
    folding.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    folding.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(folder / "float.onnx", folding)
    for name, activations in (("ort-uint8", quantization.QuantType.QUInt8), ("ort-int8", quantization.QuantType.QInt8)):
        quantization.quantize_static(
            folder / "folded.onnx",
            folder / f"{name}.onnx",
            Batches(calibration),
            per_channel=True,
            activation_type=activations,
        )


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        quantize_both_ways(folder)
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        files = {name: folder / f"{name}.onnx" for name in ("float", "kiln", "ort-uint8", "ort-int8")}
        sessions = {name: onnxruntime.InferenceSession(path, options) for name, path in files.items()}

        unseen = crops(128)
        outputs = {name: session.run(None, {"x": unseen})[0] for name, session in sessions.items()}
        times: dict[str, list[float]] = {name: [] for name in sessions}
        for _ in range(40):
            for name, session in sessions.items():
                start = time.perf_counter()
                session.run(None, {"x": unseen[:8]})
                times[name].append(time.perf_counter() - start)

        print("| file | MB | error | same class | ms for 8 images |\n| --- | --- | --- | --- | --- |")
        for name, scores in outputs.items():
            error = numpy.linalg.norm(scores - outputs["float"]) / numpy.linalg.norm(outputs["float"])
            same = (scores.argmax(1) == outputs["float"].argmax(1)).mean()
            size, milliseconds = files[name].stat().st_size / 1e6, 1000 * statistics.median(times[name])
            print(f"| {name} | {size:.2f} | {error:.4f} | {same:.1%} | {milliseconds:.1f} |")


if __name__ == "__main__":
    main()
