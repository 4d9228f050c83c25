"""Writes a model's traced architecture, a checkpoint of other weights, and its inputs, into the working directory."""

import sys
from pathlib import Path

import torch
from models import SUBJECTS


def main(name: str) -> None:
    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    batches = [subject.batch(*sizes) for sizes in subject.sizes]
    example = batches[0]
    with torch.no_grad():
        torch.jit.trace(subject.build().eval(), tuple(example.values()), check_trace=False).save("model.pt")
    torch.save(subject.build().state_dict(), "checkpoint.pth")
    if name in ("ResNet-50", "BERT-base"):
        torch.save(subject.build().state_dict(), "next.pth")
    torch.save(example, "batch.pt")
    torch.save([list(batch.values()) for batch in batches], "calls.pt")

    tables = []
    for key, tensor in example.items():
        shape = [*subject.axes, *tensor.shape[len(subject.axes) :]]
        tables.append(f'[[input]]\nname = "{key}"\nshape = {shape}\nfile = "batch.pt"\n')
    Path("inputs.toml").write_text("".join(tables))


if __name__ == "__main__":
    main(sys.argv[1])
