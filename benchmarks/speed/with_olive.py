"""Exports to ONNX with Olive's conversion pass, which checks nothing."""

import os
import sys

import torch
from models import SUBJECTS
from script import load_checkpoint


def main(name: str) -> None:
    # Olive sends a heartbeat before it reads its own switch, except where it takes itself to be in CI.
    os.environ.update(OLIVE_DISABLE_TELEMETRY="1", CI="1")
    from olive.model import PyTorchModelHandler
    from olive.passes.olive_pass import create_pass_from_dict
    from olive.passes.onnx.conversion import OnnxConversion

    subject, batch = SUBJECTS[name](), torch.load("batch.pt")
    model = PyTorchModelHandler(
        model_loader=lambda _: load_checkpoint(subject.build()),
        dummy_inputs_func=lambda _: tuple(batch.values()),
        io_config={
            "input_names": list(batch),
            "output_names": ["output"],
            "dynamic_axes": {key: dict(enumerate(subject.axes)) for key in batch},
        },
    )
    create_pass_from_dict(OnnxConversion, {"target_opset": 18}, disable_search=True).run(model, "olive")


if __name__ == "__main__":
    main(sys.argv[1])
