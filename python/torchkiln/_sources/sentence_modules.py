"""The modules that sentence-transformers runs after a model, written so that they can be captured.

Their weights have the names that the library saves them under.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# In the order in which the library joins them, with the flags by which its older versions choose them.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


class Pooling(nn.Module):
    """Makes one vector of a text's tokens, less the first `skipped`. The padding may be on either side."""

    def __init__(self, modes: Sequence[str], skipped: int) -> None:
        super().__init__()
        self.modes, self.skipped = tuple(modes), skipped

    def forward(self, tokens: Tensor, attention_mask: Tensor) -> Tensor:
        is_real = attention_mask.unsqueeze(-1) != 0
        rank = is_real.long().cumsum(1)  # The first real token has 1.
        is_kept = is_real & (rank > self.skipped)
        return torch.cat([self._pooled(mode, tokens, is_kept, rank) for mode in self.modes], dim=-1)

    def _pooled(self, mode: str, tokens: Tensor, is_kept: Tensor, rank: Tensor) -> Tensor:
        match mode:
            case "max":
                return tokens.masked_fill(~is_kept, -torch.inf).amax(1)
            case "cls":
                return tokens.gather(1, is_kept.int().argmax(1, keepdim=True).expand(-1, -1, tokens.size(2)))[:, 0]
            case "lasttoken":
                return tokens.masked_fill(~is_kept | (rank != rank[:, -1:]), 0).sum(1)
        weights = (is_kept * rank if mode == "weightedmean" else is_kept).to(tokens.dtype)
        total = weights.sum(1).clamp(min=1e-9)
        return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, activation: nn.Module, *, bias: bool, use_residual: bool) -> None:
        super().__init__()
        self.linear, self.activation_function = nn.Linear(inputs, outputs, bias=bias), activation
        self.residual = None
        if use_residual:
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

    def forward(self, embedding: Tensor) -> Tensor:
        projected = self.activation_function(self.linear(embedding))
        return projected if self.residual is None else projected + self.residual(embedding)


class LayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, embedding: Tensor) -> Tensor:
        return self.norm(embedding)


class Normalize(nn.Module):
    def forward(self, embedding: Tensor) -> Tensor:
        return nn.functional.normalize(embedding, dim=-1)
