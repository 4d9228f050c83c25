"""Captures timm's ResNet-18 with random weights in all three ways, and fetches its published checkpoint.

Run it with `./dev python scripts/prepare_resnet18.py` before `pipelines/resnet18.toml`.
"""

import argparse
import shutil
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download

NAME = "resnet18.a1_in1k"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent.parent / "pipelines" / "work")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    model = timm.create_model(NAME, pretrained=False).eval()
    example = (torch.randn(2, 3, 224, 224),)
    torch.jit.script(model).save(folder / "resnet18.scripted.pt")
    torch.jit.trace(model, example).save(folder / "resnet18.traced.pt")
    program = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, folder / "resnet18.pt2")
    shutil.copyfile(hf_hub_download(f"timm/{NAME}", "model.safetensors"), folder / "model.safetensors")


if __name__ == "__main__":
    main()
