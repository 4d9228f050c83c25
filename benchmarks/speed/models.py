"""The models that are exported. Each imports only what its own script would."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

Batch = dict[str, torch.Tensor]


@dataclass
class Subject:
    build: Callable[[], nn.Module]
    batch: Callable[..., Batch]  # Takes the size of each dynamic axis.
    axes: list[str]
    sizes: list[tuple[int, ...]]  # The example's, and the second ones that kiln tries.


def resnet() -> nn.Module:
    import torchvision

    return torchvision.models.resnet50()


class Bert(nn.Module):
    def __init__(self, **config: Any) -> None:
        import transformers

        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(**config))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        return self.bert(ids, mask, return_dict=False)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.linear(self.norm(x)).relu()


def images(batch: int) -> Batch:
    return {"x": torch.randn(batch, 3, 224, 224)}


def tokens(batch: int, length: int) -> Batch:
    mask = torch.arange(length) < length - 8 * torch.arange(batch)[:, None]
    return {"ids": torch.randint(30_000, (batch, length)), "mask": mask.long()}


def bert(**config: int) -> Subject:
    return Subject(partial(Bert, **config), tokens, ["batch", "length"], [(2, 64), (3, 65)])


def stack(depth: int, width: int) -> Subject:
    return Subject(
        lambda: nn.Sequential(*map(Block, [width] * depth)),
        lambda batch: {"input": torch.randn(batch, width)},
        ["batch"],
        [(2,), (3,)],
    )


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "ResNet-50": partial(Subject, resnet, images, ["batch"], [(2,), (3,)]),
    "BERT-base": bert,
    "12-layers": partial(bert, num_hidden_layers=12, hidden_size=24, intermediate_size=96),
    "120-layers": partial(bert, num_hidden_layers=120, hidden_size=24, intermediate_size=96),
    "0.44-GB": partial(stack, 26, 2048),
    "2-GB": partial(stack, 26, 4386),
    "4.4-GB": partial(stack, 26, 6480),
    "300-blocks": partial(stack, 300, 16),
    "3000-blocks": partial(stack, 3000, 16),
}
