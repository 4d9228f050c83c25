"""What turns text into token ids inside the artifact. Each `model` is a placeholder that `wrap` replaces."""

import torch
from torch import Tensor, nn


def padded_length(length: int, boundaries: list[int]) -> int:
    for boundary in boundaries:
        if boundary >= length:
            return boundary
    return length


class Tensorizer(nn.Module):
    ids: dict[str, int]
    padding: dict[str, list[int]]

    def __init__(self, words: list[str]) -> None:
        super().__init__()
        self.words = words
        self.ids = {word: index for index, word in enumerate(words)}
        self.padding = {"sequence_length": [0], "batch_length": [0]}

    def forward(self, texts: list[str]) -> Tensor:
        if len(self.ids) == 0:
            self._unpack()
        rows = [[self.ids.get(word, 1) for word in text.lower().split()] for text in texts]
        length = padded_length(max([len(row) for row in rows]), self.padding["sequence_length"])
        tokens = torch.zeros(padded_length(len(rows), self.padding["batch_length"]), length, dtype=torch.long)
        for index, row in enumerate(rows):
            tokens[index, : len(row)] = torch.tensor(row, dtype=torch.long)
        return tokens

    @torch.jit.export
    def _pack(self) -> None:
        """The file needs only the list of words."""
        self.ids.clear()

    @torch.jit.export
    def _unpack(self) -> None:
        self.ids = {word: index for index, word in enumerate(self.words)}


class Wrapper(nn.Module):
    def __init__(self, words: list[str], placeholder: nn.Module) -> None:
        super().__init__()
        self.tensorizer = Tensorizer(words)
        self.model = placeholder

    @torch.jit.export
    def set_padding_control(self, dimension: str, boundaries: list[int]) -> None:
        if len(boundaries) < 2 or boundaries[0] != 0:
            raise ValueError("the boundaries must start at 0")
        self.tensorizer.padding[dimension] = boundaries


class TextEncoder(Wrapper):
    def forward(self, texts: list[str]) -> Tensor:
        return self.model(self.tensorizer(texts))[: len(texts)]


class TextPairs(Wrapper):
    def forward(self, queries: list[str], answers: list[str]) -> Tensor:
        return self.model(self.tensorizer(queries), self.tensorizer(answers))[: len(queries)]


class OneInput(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens


class TwoInputs(nn.Module):
    def forward(self, tokens1: Tensor, tokens2: Tensor) -> Tensor:
        return tokens1 + tokens2
