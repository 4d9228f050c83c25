"""A model of transformers as the calls by which it generates."""

from torch import nn

from torchkiln._origin import Origin
from torchkiln._sources import decoders
from torchkiln._sources.batches import Batches, transformers_axes
from torchkiln._sources.encoder_decoders import METHODS, EncoderDecoder
from torchkiln._sources.source import Source


def generating(model: nn.Module, batches: Batches, origin: Origin) -> Source:
    source = batches.inputs() if model.config.is_encoder_decoder else None

    def with_calls(plain: nn.Module) -> decoders.Decoder | EncoderDecoder:
        return EncoderDecoder(plain, source) if source else decoders.Decoder(plain)

    if load_plain := origin.load_expected:

        def load_adapted() -> nn.Module:
            with_calls(adapted := load_plain().eval())
            return adapted

        origin.load_expected = load_adapted
    calls = with_calls(model)
    origin.check = calls.check
    if isinstance(calls, decoders.Decoder):
        return Source(model, calls.example(batches.prose()), decoders.AXES, origin)
    return Source(model, *calls.examples(transformers_axes(source or {})), origin, METHODS)
