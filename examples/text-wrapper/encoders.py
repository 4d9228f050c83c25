"""A model that scores pairs of texts, with an encoder for each side. It knows only token ids."""

import torch
from torch import Tensor, nn

WORDS = ["<pad>", "<unk>", "a", "the", "kiln", "oven", "fires", "bakes", "clay", "bread", "hot", "is", "what", "how"]


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), 64, padding_idx=0)
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Dropout(0.1), nn.Linear(128, 32))

    def forward(self, tokens: Tensor) -> Tensor:
        is_word = (tokens != 0).unsqueeze(-1)
        return (self.layers(self.embedding(tokens)) * is_word).sum(1) / is_word.sum(1).clamp(min=1)


class PairModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder1 = Encoder()
        self.encoder2 = Encoder()

    def forward(self, tokens1: Tensor, tokens2: Tensor) -> Tensor:
        return (self.encoder1(tokens1) * self.encoder2(tokens2)).sum(1)


def build() -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    return PairModel(), (torch.randint(len(WORDS), (3, 5)), torch.randint(len(WORDS), (3, 7)))
