"""The weights that loading left random. They are recorded, so that the engine publishes none of them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torchkiln._borrow import EagerModel
from torchkiln._difference import difference
from torchkiln._layouts import pretrained_parts
from torchkiln._trials import Subject


def untrained_weights(eager: EagerModel, subjects: Sequence[Subject]) -> list[str]:
    return [
        f"{name}.{key}"
        for name, layer in _fresh_layers(eager.model).items()
        if _affects_outputs(layer, eager, subjects)  # A pooler that nothing reads is often missing.
        for key, _ in layer.named_parameters(recurse=False)
    ]


def _fresh_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Transformers marks each parameter that `from_pretrained` has found in the files."""
    return {
        name: layer
        for prefix, part in pretrained_parts(model).items()
        if any(map(_was_loaded, part.parameters()))
        for name, layer in part.named_modules(prefix=prefix)
        if name and _is_fresh(layer)
    }


def _was_loaded(parameter: Tensor) -> bool:
    return getattr(parameter, "_is_hf_initialized", False)


def _is_fresh(layer: nn.Module) -> bool:
    """A version of 1 means one write, the first. A bias is zeroed in one, whatever its weight takes."""
    own = dict(layer.named_parameters(recurse=False))
    if not own or any(_was_loaded(each) or each.is_inference() for each in own.values()):
        return False
    if "bias" in own:
        return own["bias"]._version == 1 and not own["bias"].any()
    return all(each._version == 1 for each in own.values())


def _affects_outputs(layer: nn.Module, eager: EagerModel, subjects: Sequence[Subject]) -> bool:
    given = [(parameter, parameter.data) for parameter in layer.parameters(recurse=False)]
    eager.rewind()
    try:
        for parameter, value in given:
            parameter.data = value + torch.randn_like(value)
        return any(difference(eager.outputs(subject.call), subject.example.expected) for subject in subjects)
    finally:
        for parameter, value in given:
            parameter.data = value
