"""Makes converted copies whose scales are plain numbers, which a trace then holds as constants."""

import copy
import re
from collections.abc import Iterator

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization.quantize_fx import convert_fx

from torchkiln._errors import CaptureError, summary

# The second kind is how `convert_fx` names them.
_LEVELS = re.compile(r"(scale|zero_point)|.*_(scale|zero_point)_\d+")


def is_prepared(model: nn.Module) -> bool:
    """Fake quantization that the model's own code has placed is not for `convert`, and is captured as it runs."""
    return any(
        isinstance(getattr(layer, "weight_fake_quant", None), quantization.FakeQuantizeBase)
        or isinstance(dict(layer.named_children()).get("activation_post_process"), quantization.FakeQuantizeBase)
        or (name.startswith("activation_post_process_") and isinstance(layer, quantization.FakeQuantizeBase))
        for name, layer in model.named_modules()
    )


def is_converted(model: nn.Module) -> bool:
    return any(map(is_quantized_layer, model.modules())) or any(
        name.startswith("_packed_weight_") for name in vars(model)
    )


def is_quantized_layer(layer: nn.Module) -> bool:
    """FloatFunctional lives in the same package, and is not."""
    kind = type(layer)
    return bool(re.match(r"torch\.ao\.nn\.(intrinsic\.)?quantized", kind.__module__)) and "Float" not in kind.__name__


def copy_of(model: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(model).cpu().eval()
    except Exception as error:
        raise CaptureError(
            f"a quantized model is captured from a copy, and `copy.deepcopy` fails: {summary(error)}",
            "capture a new instance that has loaded its `state_dict()`",
        ) from error


def converted(prepared: nn.Module) -> nn.Module:
    """It takes the model apart, so give it a copy."""
    prepared.apply(quantization.disable_observer)
    try:
        is_fx = isinstance(prepared, torch.fx.GraphModule)
        return _fix_scales(convert_fx(prepared) if is_fx else quantization.convert(prepared, inplace=True))
    except Exception as error:
        raise CaptureError(
            f"PyTorch cannot convert the prepared model: {summary(error)}",
            "prepare it with a `qconfig` that `convert` takes, such as `get_default_qat_qconfig()`",
        ) from error


def with_fixed_scales(model: nn.Module) -> nn.Module:
    return _fix_scales(copy_of(model))


def scales_in(model: nn.Module) -> Iterator[tuple[str, float]]:
    """Of a converted copy: the scale of each activation, with its layer."""
    for name, layer in _layers_with_levels(model):
        for key, value in vars(layer).items():
            if _LEVELS.fullmatch(key) and isinstance(value, float):
                yield name or key, value


def _layers_with_levels(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, layer in model.named_modules():
        if is_quantized_layer(layer) or isinstance(layer, torch.fx.GraphModule):
            yield name, layer


def _fix_scales(model: nn.Module) -> nn.Module:
    for _, layer in _layers_with_levels(model):
        for key, value in [*layer._buffers.items(), *vars(layer).items()]:
            is_own = is_quantized_layer(layer) or key not in ("scale", "zero_point")
            if is_own and _LEVELS.fullmatch(key) and isinstance(value, torch.Tensor) and value.numel() == 1:
                delattr(layer, key)
                setattr(layer, key, int(value) if "zero_point" in key else float(value))
    # PyTorch's layers would look for those buffers. The packed weights follow no checkpoint, so nothing is lost.
    vars(model)["state_dict"] = lambda *_, destination=None, **__: {} if destination is None else destination
    return model
