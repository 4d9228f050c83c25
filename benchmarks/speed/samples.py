"""Inputs that need no data set: sentences made for the purpose, and crops of the two photographs in scikit-learn."""

from collections.abc import Sequence
from typing import Any

import torch
from sklearn.datasets import load_sample_images
from torchvision import transforms

_OPENINGS = [
    "The film that Maria Lopez made in Lisbon last winter",
    "Our dinner at the harbour",
    "This old phone, which Siemens stopped selling years ago,",
    "Her second novel",
    "The lecture on rivers and the towns that grew up beside them",
    "According to the mayor of Nairobi, the new railway",
    "That plan",
    "Their guide to keeping bees through a wet spring",
]
_ENDINGS = [
    "was a delight from start to finish.",
    "left me cold, although a friend from Oslo had spoken of nothing else for a month.",
    "is neither good nor bad.",
    "surprised everyone, and cost about 40 percent less than we had feared.",
]
SENTENCES = [f"{opening} {ending}" for opening in _OPENINGS for ending in _ENDINGS]


def crops(
    count: int,
    *,
    seed: int,
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    deviation: Sequence[float] = (0.229, 0.224, 0.225),
) -> Any:
    torch.manual_seed(seed)
    photographs = [torch.tensor(image).permute(2, 0, 1) / 255 for image in load_sample_images().images]
    crop, normalise = transforms.RandomResizedCrop(224, scale=(0.05, 1)), transforms.Normalize(mean, deviation)
    return torch.stack([normalise(crop(photographs[index % 2])) for index in range(count)]).numpy()
