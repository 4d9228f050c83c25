"""Gives a model with an encoder and a decoder the three calls that Optimum makes of it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from torchkiln._axes import Axes
from torchkiln._borrow import borrowed
from torchkiln._calls import Call
from torchkiln._difference import difference
from torchkiln._errors import CaptureError
from torchkiln._sources.caches import Entry, cache_of, entries_of, require_keys_and_values
from torchkiln._values import leaves

METHODS = "encode", "decode", "decode_next"
_SIDES = {"decoder": "self_attention_cache", "encoder": "cross_attention_cache"}
_STEPS = 3


class EncoderDecoder:
    """`decode` takes the first tokens, and makes the cache. `decode_next` takes the later ones."""

    def __init__(self, model: nn.Module, source: Mapping[str, Tensor]) -> None:
        self._model, self._source = model, source
        self._vocabulary = model.config.get_text_config(decoder=True).vocab_size
        with borrowed(model, training=False):
            outputs = model(**source, decoder_input_ids=self._random_ids(2, 2), use_cache=True, return_dict=True)
        self._own_cache, self._width = outputs.past_key_values, outputs.encoder_last_hidden_state.size(2)
        for part in _SIDES.values():
            require_keys_and_values(getattr(self._own_cache, part, self._own_cache), type(model).__name__)
        # A mask of sound is as long as the sound, and not as the encoder's output.
        self._takes_mask = "attention_mask" in source and "input_ids" in source
        for name in METHODS:
            setattr(model, name, getattr(self, name))

    def encode(self, **source: Tensor) -> dict[str, Tensor]:
        return {"last_hidden_state": self._model.get_encoder()(**source, return_dict=True).last_hidden_state}

    def decode(
        self, input_ids: Tensor, encoder_hidden_states: Tensor, encoder_attention_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        logits, cache = self._step(input_ids, encoder_hidden_states, encoder_attention_mask, None)
        parts = zip(entries_of(cache.self_attention_cache), entries_of(cache.cross_attention_cache), strict=True)
        return {"logits": logits, **leaves([{"decoder": own, "encoder": cross} for own, cross in parts], "present")}

    def decode_next(
        self,
        input_ids: Tensor,
        past_key_values: Sequence[Mapping[str, Entry]],
        encoder_attention_mask: Tensor | None = None,
    ) -> dict[str, Tensor]:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        for side, part in _SIDES.items():
            setattr(cache, part, cache_of((layer[side] for layer in past_key_values), getattr(self._own_cache, part)))
        cache.is_updated = dict.fromkeys(range(len(past_key_values)), True)
        # The model wants the encoder's output, but reads only its sizes.
        keys = past_key_values[0]["encoder"]["key"]
        stand_in = keys.new_zeros(1).expand(keys.size(0), keys.size(2), self._width)
        logits, cache = self._step(input_ids, stand_in, encoder_attention_mask, cache)
        return {
            "logits": logits,
            **leaves([{"decoder": own} for own in entries_of(cache.self_attention_cache)], "present"),
        }

    def examples(self, source_axes: Axes) -> tuple[dict[str, Any], dict[str, Axes]]:
        """The batch and the axes of each method."""
        first = {"input_ids": self._random_ids(2, 5), **self._mask()}
        with borrowed(self._model, training=False):
            first["encoder_hidden_states"] = self.encode(**self._source)["last_hidden_state"]
            outputs = self.decode(**first)
        batches = [dict(self._source), first, self._next_inputs(self._random_ids(2, 3), outputs, outputs)]

        is_ragged = any(len(labels) > 1 for labels in source_axes.values())
        mask: Axes = {name: {0: "batch", 1: "sequence"} for name in self._mask()}
        tokens: Axes = {"input_ids": {0: "batch", 1: "new"}, **mask}
        past: dict[str, dict[int, str]] = {}
        for index in range(len(self._own_cache)):
            past[f"past_key_values.{index}.decoder"] = {0: "batch", 2: "past"}
            past[f"past_key_values.{index}.encoder"] = {0: "batch", 2: "sequence"} if is_ragged else {0: "batch"}
        states = {"encoder_hidden_states": {0: "batch", 1: "sequence"} if is_ragged else {0: "batch"}}
        axes = [source_axes, {**tokens, **states}, {**tokens, **past}]
        return dict(zip(METHODS, batches, strict=True)), dict(zip(METHODS, axes, strict=True))

    def check(self, run: Callable[[Call], Any]) -> None:
        """Generates with the three calls of the capture, beside the whole model with its own cache."""

        def call(method: str, inputs: Mapping[str, Any]) -> Any:
            order = [*inspect.signature(getattr(self, method)).parameters, *inputs]
            return run(Call(method, {name: inputs[name] for name in order if name in inputs}, 0))

        ids = self._random_ids(2, 1)
        own = self._model(**self._source, decoder_input_ids=ids, use_cache=True, return_dict=True)
        encoded = BaseModelOutput(own.encoder_last_hidden_state)
        states = call("encode", self._source)["last_hidden_state"]
        outputs = first = call("decode", {"input_ids": ids, "encoder_hidden_states": states, **self._mask()})
        for step in range(_STEPS + 1):
            if how := difference(outputs["logits"], own.logits):
                raise CaptureError(
                    f"it generates otherwise than the model with its own cache: at step {step}, {how}", status=3
                )
            ids = own.logits.argmax(-1)
            outputs = call("decode_next", self._next_inputs(ids, first, outputs))
            mask = {name: value for name, value in self._source.items() if name == "attention_mask"}
            own = self._model(
                **mask,
                encoder_outputs=encoded,
                decoder_input_ids=ids,
                past_key_values=own.past_key_values,
                use_cache=True,
            )

    def _step(self, ids: Tensor, states: Tensor, mask: Tensor | None, cache: Any) -> tuple[Tensor, Any]:
        outputs = self._model.forward(
            decoder_input_ids=ids,
            encoder_outputs=BaseModelOutput(states),
            past_key_values=cache,
            use_cache=True,
            return_dict=True,
            **({} if mask is None else {"attention_mask": mask}),
        )
        return outputs.logits, outputs.past_key_values

    def _next_inputs(self, ids: Tensor, first: Mapping[str, Tensor], last: Mapping[str, Tensor]) -> dict[str, Any]:
        past = [
            {
                side: {part: outputs[f"present.{index}.{side}.{part}"] for part in ("key", "value")}
                for side, outputs in (("decoder", last), ("encoder", first))
            }
            for index in range(len(self._own_cache))
        ]
        return {"input_ids": ids, "past_key_values": past, **self._mask()}

    def _mask(self) -> dict[str, Tensor]:
        return {"encoder_attention_mask": self._source["attention_mask"]} if self._takes_mask else {}

    def _random_ids(self, rows: int, length: int) -> Tensor:
        return torch.randint(self._vocabulary, (rows, length), generator=torch.Generator().manual_seed(length))
