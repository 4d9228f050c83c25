"""Trains the quickstart's digit classifier, and writes its architecture and checkpoint.

The data is scikit-learn's copy of the UCI optical digits, labelled by E. Alpaydin and C. Kaynak.
Run it with `./dev python scripts/train_quickstart.py`.
"""

from pathlib import Path

import numpy
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent.parent / "pipelines" / "quickstart"
EPOCHS = 40
VALIDATION_SIZE = 360
CALIBRATION_SIZE = 128


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(128, 48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 10))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(image))


def capture_architecture(path: Path) -> None:
    """Exports an untrained model, so that a right result must have come from the checkpoint."""
    batch = torch.export.Dim("batch")
    program = torch.export.export(Digits().eval(), (torch.rand(2, 1, 8, 8),), dynamic_shapes=({0: batch},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds local paths.
    torch.export.save(program, path)


def train(images: torch.Tensor, labels: torch.Tensor) -> Digits:
    model = Digits()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    model.eval()
    return model


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images, dtype=torch.float32)[order].unsqueeze(1) / 16
    labels = torch.tensor(digits.target)[order]

    model = train(images[VALIDATION_SIZE:], labels[VALIDATION_SIZE:])
    with torch.no_grad():
        accuracy = (model(images[:VALIDATION_SIZE]).argmax(1) == labels[:VALIDATION_SIZE]).float().mean().item()
        sample = images[:4].clone()
        expect = {"inputs": {"image": sample}, "outputs": model(sample)}

    checkpoint = {"model_state_dict": model.state_dict(), "epoch": EPOCHS, "accuracy": accuracy, "expect": expect}
    torch.save(checkpoint, FOLDER / "best.pth")
    numpy.savez_compressed(FOLDER / "valid.npz", image=images[:VALIDATION_SIZE], labels=labels[:VALIDATION_SIZE])
    numpy.savez_compressed(FOLDER / "calibration.npz", image=images[-CALIBRATION_SIZE:])
    capture_architecture(FOLDER / "digits.pt2")
    print(f"validation accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
