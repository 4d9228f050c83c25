"""Carries the cache of a transformers model in and out of a capture, as plain keys and values."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from torchkiln._errors import KilnError

Entry = Mapping[str, Tensor]  # The `key` and the `value` of one layer, as batch, heads, tokens and width.


class _WholeLayer(DynamicLayer):
    """It keeps every token, as servers expect, and leaves a sliding window to the mask."""

    def __init__(self, entry: Entry, is_sliding: bool) -> None:
        super().__init__()
        self.keys, self.values = entry["key"], entry["value"]
        self.dtype, self.device = self.keys.dtype, self.keys.device
        self.is_initialized, self.is_sliding = True, is_sliding

    def get_seq_length(self) -> Any:
        return self.keys.size(-2)  # With no special case for an empty cache, which would become a branch.


def cache_of(entries: Iterable[Entry], like: Any) -> DynamicCache:
    """`like` is a cache that the model has made itself."""
    cache = DynamicCache()
    cache.layers = [_WholeLayer(entry, own.is_sliding) for entry, own in zip(entries, like.layers, strict=True)]
    return cache


def entries_of(cache: DynamicCache) -> list[Entry]:
    return [{"key": layer.keys, "value": layer.values} for layer in cache.layers]


def require_keys_and_values(cache: Any, owner: str) -> None:
    layers = getattr(cache, "layers", ()) if type(cache) is DynamicCache else ()
    others = {type(layer) for layer in layers} - {DynamicLayer, DynamicSlidingWindowLayer}
    is_filled = all(isinstance(layer.keys, Tensor) and layer.keys.dim() == 4 for layer in layers if not others)
    if layers and not others and is_filled:
        return
    kinds = ", ".join(sorted(kind.__name__ for kind in others)) or type(cache).__name__
    raise KilnError(
        f"{owner} returns no cache of keys and values"
        if cache is None
        else f"the cache of {owner} holds something other than keys and values for each layer: {kinds}",
        "to export it without a cache, use `kiln capture` with no `--task`, and then `kiln init`",
    )
