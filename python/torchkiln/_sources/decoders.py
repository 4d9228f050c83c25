"""Gives a causal language model the call that servers make: new tokens and a cache in, logits and the cache out."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._axes import Axes
from torchkiln._borrow import borrowed
from torchkiln._calls import Call
from torchkiln._difference import difference
from torchkiln._errors import CaptureError
from torchkiln._sources.caches import Entry, cache_of, entries_of, require_keys_and_values
from torchkiln._values import leaves

AXES: Axes = {
    "input_ids": {0: "batch", 1: "new"},
    "attention_mask": {0: "batch", 1: "past + new"},
    "position_ids": {0: "batch", 1: "new"},
    "past_key_values": {0: "batch", 2: "past"},
}
_STEPS = 3
# A longer window is followed by the same code as a shorter one.
_LONGEST_WINDOW_PASSED = 128


class Decoder:
    def __init__(self, model: nn.Module) -> None:
        self._model, self._own_forward = model, partial(type(model).forward, model)
        self._takes_positions = "position_ids" in inspect.signature(self._own_forward).parameters
        self._config = model.config.get_text_config(decoder=True)
        ids = self._random_ids(1, 2)
        with borrowed(model, training=False):
            outputs = self._own_step(ids, torch.ones_like(ids), None)
        self._own_cache: Any = next(
            (outputs[key] for key in ("past_key_values", "cache_params", "state", "mems") if key in outputs), None
        )
        require_keys_and_values(self._own_cache, type(model).__name__)
        model.forward = self.forward

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, past_key_values: Sequence[Entry]
    ) -> dict[str, Tensor]:
        outputs = self._own_step(input_ids, attention_mask, cache_of(past_key_values, self._own_cache), position_ids)
        return {"logits": outputs.logits, **leaves(entries_of(outputs.past_key_values), "present")}

    def example(self, ids: Tensor | None) -> dict[str, Any]:
        """The second step of two rows, of which one is padded."""
        ids = self._random_ids(2, 8) if ids is None else ids
        mask = _left_padded(ids.size(1), [0, 2])
        with borrowed(self._model, training=False):
            outputs = self.forward(**self._inputs(ids[:, :5], mask[:, :5], None))
        return self._inputs(ids[:, 5:], mask, outputs)

    def check(self, run: Callable[[Call], Any]) -> None:
        """Generates with the capture, beside the model with its own cache, which may drop what a window has passed."""
        for prompt, mask in self._prompts():
            ids, cache, outputs = prompt, None, None
            for step in range(_STEPS + 1):
                own = self._own_step(ids, mask, cache)
                outputs = run(Call("forward", self._inputs(ids, mask, outputs), 0))
                is_real = mask[:, -ids.size(1) :].bool()
                if how := difference(outputs["logits"][is_real], own.logits[is_real]):
                    where = f"step {step} after a prompt of {list(prompt.shape)} tokens"
                    raise CaptureError(
                        f"it generates otherwise than the model with its own cache: at {where}, {how}", status=3
                    )
                ids, cache = own.logits[:, -1:].argmax(-1), own.past_key_values
                mask = torch.cat([mask, torch.ones_like(ids)], dim=1)

    def _prompts(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield self._random_ids(1, 1), _left_padded(1, [0])
        yield self._random_ids(3, 7), _left_padded(7, [0, 3, 6])
        windows = {layer.sliding_window for layer in self._own_cache.layers if layer.is_sliding}
        room = getattr(self._config, "max_position_embeddings", None) or 1 << 31
        for window in windows:
            if window <= _LONGEST_WINDOW_PASSED and window + _STEPS < room:
                yield self._random_ids(2, window), _left_padded(window, [0, 1])

    def _inputs(self, ids: Tensor, mask: Tensor, before: dict[str, Tensor] | None) -> dict[str, Any]:
        past = [
            {
                part: before[f"present.{index}.{part}"]
                if before
                else own.new_zeros(len(ids), own.size(1), 0, own.size(3))
                for part, own in entry.items()
            }
            for index, entry in enumerate(entries_of(self._own_cache))
        ]
        return {
            "input_ids": ids,
            "attention_mask": mask,
            "position_ids": _positions(ids, mask),
            "past_key_values": past,
        }

    def _own_step(self, ids: Tensor, mask: Tensor, cache: Any, positions: Tensor | None = None) -> Any:
        placed = (
            {"position_ids": _positions(ids, mask) if positions is None else positions} if self._takes_positions else {}
        )
        return self._own_forward(
            input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True, return_dict=True, **placed
        )

    def _random_ids(self, rows: int, length: int) -> Tensor:
        generator = torch.Generator().manual_seed(length)
        return torch.randint(self._config.vocab_size, (rows, length), generator=generator)


def _left_padded(length: int, paddings: Sequence[int]) -> Tensor:
    return (torch.arange(length) >= torch.tensor(paddings).unsqueeze(1)).long()


def _positions(ids: Tensor, mask: Tensor) -> Tensor:
    return (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.size(1) :].contiguous()
