"""The export script that kiln replaces, and its variants. None of them checks anything.

usage: script.py MODEL trace|int8|prune|onnx|dynamo|swap
"""

import sys

import torch
from models import SUBJECTS
from torch import nn


def load_checkpoint(model: nn.Module) -> nn.Module:
    model.load_state_dict(torch.load("checkpoint.pth", mmap=True), strict=False)
    return model.eval()


def pruned(model: nn.Module) -> nn.Module:
    from torch.nn.utils import prune

    for layer in model.modules():
        if isinstance(getattr(layer, "weight", None), nn.Parameter):
            prune.l1_unstructured(layer, "weight", 0.3)
            prune.remove(layer, "weight")
    return model


def export(name: str, job: str) -> None:
    subject = SUBJECTS[name]()
    model = load_checkpoint(subject.build())
    batch = torch.load("batch.pt")
    example, axes = tuple(batch.values()), dict(enumerate(subject.axes))
    if job == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, torch.qint8, inplace=True)
    if job == "prune":
        model = pruned(model)

    options = {"input_names": list(batch), "opset_version": 18}
    if job == "onnx":
        torch.onnx.export(model, example, "peer.onnx", dynamo=False, dynamic_axes=dict.fromkeys(batch, axes), **options)
    elif job == "dynamo":
        torch.onnx.export(model, example, "peer.onnx", dynamic_shapes=[axes] * len(batch), verbose=False, **options)
    else:
        torch.jit.trace(model, example, check_trace=False).save("peer.pt")


@torch.no_grad()
def main(name: str, job: str) -> None:
    if job == "swap":
        load_checkpoint(torch.jit.load("model.pt")).save("peer.pt")
    else:
        export(name, job)


if __name__ == "__main__":
    main(*sys.argv[1:])
