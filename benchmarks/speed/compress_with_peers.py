"""Writes the files of NNCF, of ONNX Runtime's `quantize_static` and of torch-pruning, each as its manual advises."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

# Without these instructions, the peers' sums saturate unless their weights get 7 bits.
HAS_VNNI = "vnni" in Path("/proc/cpuinfo").read_text()


def batches_of(data: str, size: int) -> list[dict[str, Any]]:
    ((name, rows),) = np.load(data).items()
    return [{name: each} for each in np.split(rows, len(rows) // size)]


def nncf(target: str, source: str, data: str) -> None:
    os.environ["NNCF_CI"] = "1"  # It then sends no telemetry.
    import nncf

    samples = nncf.Dataset(batches_of(data, 1))
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=None if HAS_VNNI else nncf.OverflowFix.ENABLE)
    quantized = nncf.quantize(
        onnx.load(source), samples, model_type=nncf.ModelType.TRANSFORMER, advanced_parameters=advanced
    )
    onnx.save(quantized, target)


class Batches(quantization.CalibrationDataReader):
    def __init__(self, data: str) -> None:
        self._rest = iter(batches_of(data, 16))

    def get_next(self) -> dict[str, Any] | None:
        return next(self._rest, None)


def static(target: str, source: str, data: str) -> None:
    # It expects the batch norms to be folded already.
    folding = onnxruntime.SessionOptions()
    folding.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    folding.optimized_model_filepath = target
    onnxruntime.InferenceSession(source, folding)
    unsigned = quantization.QuantType.QUInt8  # Its default, int8, is three times as slow on x86.
    quantization.quantize_static(
        target, target, Batches(data), per_channel=True, activation_type=unsigned, reduce_range=not HAS_VNNI
    )


def pruning(target: str, name: str) -> None:
    import timm
    import torch
    import torch_pruning

    model, x = timm.create_model(name, pretrained=True).eval(), torch.randn(2, 3, 224, 224)
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    torch_pruning.pruner.BasePruner(
        model, x, importance, pruning_ratio=0.3, round_to=8, ignored_layers=[model.fc]
    ).step()
    torch.onnx.export(
        model, (x,), target, input_names=["pixel_values"], dynamic_axes={"pixel_values": {0: "batch"}}, dynamo=False
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
