"""Exports to ONNX with Optimum, which takes only transformers' own classes, and validates what it writes."""

import sys

import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

if __name__ == "__main__":
    model = transformers.BertModel(transformers.BertConfig())
    weights = torch.load("checkpoint.pth", mmap=True)
    model.load_state_dict({key.removeprefix("bert."): value for key, value in weights.items()})
    onnx_export_from_model(model.eval(), sys.argv[1], task="feature-extraction", opset=18)
