"""Writes down how `convert` makes an int8 model of a prepared one, for the engine to do the same with each checkpoint.

The capture holds the prepared model's weights, and the graph of the converted one. docs/python.md has the format.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.nn.quantized.modules.conv import _ConvNd

from torchkiln._errors import CaptureError
from torchkiln._origin import Origin
from torchkiln._quantized.converting import converted, copy_of, is_quantized_layer, scales_in

CONVERTED = "converted"
_SYMMETRIC = torch.per_tensor_symmetric, torch.per_channel_symmetric
_EXPORT_LIVE = "load each checkpoint in Python, and publish it with `torchkiln.export`"


def as_converted(model: nn.Module) -> nn.Module:
    """For a capture that will be given no checkpoint."""
    if not any(map(_has_observed, (each for _, each in _learning(model)))):
        raise CaptureError("the observers of the prepared model have seen no data", "train it, or load a checkpoint")
    return converted(copy_of(model))


def beside_converted(
    model: nn.Module, methods: Sequence[str], run: Callable[[nn.Module], object], origin: Origin
) -> tuple[nn.Module, Origin]:
    """A copy of the prepared model whose methods are those of the converted one. `run` calls a model on the batch."""
    prepared = copy_of(model)
    unobserved = _observe_once(prepared, run)
    exact = copy_of(prepared)
    marked = copy_of(prepared)
    activations = _mark_activations(marked)
    int8 = converted(marked)

    known = {each["marker"] for each in activations} | {float(each.scale) for each in _fixed(prepared)}
    for name, scale in scales_in(int8):
        if scale not in known and name.split(".")[-1] != "_packed_params":
            raise CaptureError(f"no observer explains the scale of `{name}`", _EXPORT_LIVE)
    layers = [_layer_rule(name, layer, prepared) for name, layer in _packed_layers(int8)]
    shared = _share_float_weights(int8, prepared)
    prepared.add_module(CONVERTED, int8)
    for method in methods:
        vars(prepared)[method] = getattr(int8, method)
    rules = {"activations": activations, "layers": layers}
    return prepared, replace(
        origin, untrained=unobserved, unneeded=shared, quantization=rules, load_expected=lambda: converted(exact)
    )


def _learning(model: nn.Module) -> Iterator[tuple[str, Any]]:
    for name, layer in model.named_modules():
        if isinstance(layer, quantization.FakeQuantizeBase) and not _is_fixed(layer):
            yield name, layer


def _is_fixed(layer: nn.Module) -> bool:
    return isinstance(layer, quantization.FixedQParamsFakeQuantize)


def _fixed(model: nn.Module) -> list[Any]:
    return [each for each in model.modules() if _is_fixed(each) or isinstance(each, quantization.FixedQParamsObserver)]


def _has_observed(fake: Any) -> bool:
    low = getattr(fake.activation_post_process, "min_val", torch.zeros(1))
    return low.numel() > 0 and bool(low.isfinite().all())


def _observe_once(prepared: nn.Module, run: Callable[[nn.Module], object]) -> list[str]:
    """Only then do an observer's buffers have the shapes that a checkpoint gives them. Returns those of new ones."""
    fresh = {name: fake for name, fake in _learning(prepared) if not _has_observed(fake)}
    prepared.apply(quantization.disable_observer)
    for fake in fresh.values():
        fake.enable_observer()
    with torch.no_grad():
        run(prepared)
    return [f"{name}.activation_post_process.max_val" for name, fake in fresh.items() if _has_observed(fake)]


def _mark_activations(prepared: nn.Module) -> list[dict[str, Any]]:
    """Sees to it that no two observers give one scale, so that each constant of the graph tells which it came from."""
    taken = {1.0, *(float(each.scale) for each in _fixed(prepared))}
    rules = []
    for name, fake in _learning(prepared):
        if name.endswith("weight_fake_quant"):
            continue
        rule, observer = _observer_rule(name, fake), fake.activation_post_process
        if not _has_observed(fake):
            observer.min_val.fill_(-1), observer.max_val.fill_(1)
        while (scale := float(fake.calculate_qparams()[0])) in taken:
            observer.max_val.copy_(torch.maximum(observer.max_val, -observer.min_val) * 1.001 + 1e-4)
        taken.add(scale)
        rules.append({**rule, "marker": scale})
    return rules


def _observer_rule(name: str, fake: Any) -> dict[str, Any]:
    observer = getattr(fake, "activation_post_process", fake)
    goes_by_extremes = type(observer).calculate_qparams in (
        quantization.MinMaxObserver.calculate_qparams,
        quantization.PerChannelMinMaxObserver.calculate_qparams,
    )
    is_plain = fake is observer or isinstance(fake, quantization.FakeQuantize)
    if not goes_by_extremes or not is_plain or observer.dtype not in (torch.quint8, torch.qint8):
        kind = type(observer if is_plain else fake).__name__
        raise CaptureError(
            f"only Python can work out the scale of `{name}`, a {kind} of {observer.dtype}", _EXPORT_LIVE
        )
    low, high = observer.quant_min, observer.quant_max
    middle = 0 if observer.dtype == torch.qint8 else (low + high) // 2 if observer.has_customized_qrange else 128
    return {
        "observer": f"{name}.activation_post_process",
        "levels": [low, high],
        "least_scale": float(observer.eps),
        **({"zero_point": middle} if observer.qscheme in _SYMMETRIC else {}),
        **({"axis": observer.ch_axis} if hasattr(observer, "ch_axis") else {}),
    }


def _packed_layers(int8: nn.Module) -> Iterator[tuple[str, Any]]:
    for name, layer in int8.named_modules():
        if isinstance(layer, _ConvNd | quantized.Linear) and "dynamic" not in type(layer).__module__:
            yield name, layer
        elif not name.endswith("._packed_params") or not isinstance(layer, quantized.modules.linear.LinearPackedParams):
            for key, value in vars(layer).items():
                if isinstance(value, torch.ScriptObject) or (isinstance(value, Tensor) and value.is_quantized):
                    raise CaptureError(f"only Python can pack `{name}.{key}` from a checkpoint", _EXPORT_LIVE)
        elif "dynamic" in type(int8.get_submodule(name.rpartition(".")[0])).__module__:
            raise CaptureError(f"only Python can pack `{name}` from a checkpoint", _EXPORT_LIVE)


def _layer_rule(name: str, layer: Any, prepared: nn.Module) -> dict[str, Any]:
    source: Any = prepared.get_submodule(name)
    qconfig = getattr(source, "qconfig", None)
    is_fused_in_float = isinstance(source, nn.Sequential) and not hasattr(source, "weight_fake_quant")
    source, prefix = (source[0], f"{name}.0") if is_fused_in_float else (source, name)
    if "weight" not in source._parameters:
        raise CaptureError(f"`{prefix}.weight` is computed, as by pruning", f"make it permanent, or {_EXPORT_LIVE}")
    if hasattr(source, "weight_fake_quant"):
        rule = _observer_rule(f"{prefix}.weight_fake_quant", source.weight_fake_quant)
    else:  # A layer with no form for training gets its range from the weight.
        rule = _observer_rule(prefix, (qconfig or source.qconfig).weight()) | {"observer": ""}
    if hasattr(source, "bn"):
        rule |= {"norm": f"{prefix}.bn", "eps": source.bn.eps}
    if isinstance(layer, quantized.Linear):
        packed = f"{CONVERTED}.{name}._packed_params._packed_params"
        return {**rule, "layer": prefix, "packed": packed, "kernel": "linear", "arguments": []}
    padding = [0] * len(layer.padding) if layer.padding_mode != "zeros" else layer.padding
    outer = [layer.output_padding] if layer.transposed else []
    return {
        **rule,
        "layer": prefix,
        "packed": f"{CONVERTED}.{name}._packed_params",
        "kernel": f"conv{'_transpose' * layer.transposed}{len(layer.stride)}d",
        "arguments": [layer.stride, padding, *outer, layer.dilation, layer.groups],
    }


def _share_float_weights(int8: nn.Module, prepared: nn.Module) -> list[str]:
    """What stays in float then takes a checkpoint's values by itself. Returns its names in the converted model."""
    own = dict([*prepared.named_parameters(remove_duplicate=False), *prepared.named_buffers(remove_duplicate=False)])
    shared = []
    for name, layer in int8.named_modules():
        for table in (layer._parameters, layer._buffers):
            for key, value in table.items():
                if value is None or (key == "num_batches_tracked" and is_quantized_layer(layer)):
                    continue
                places = f"{name}.{key}".lstrip("."), f"{name}.0.{key}"
                source = next((own[each] for each in places if each in own and own[each].equal(value)), None)
                if source is None:
                    raise CaptureError(f"`convert` computes `{places[0]}` in a way that only Python can", _EXPORT_LIVE)
                table[key] = source
                shared.append(f"{CONVERTED}.{places[0]}")
    return shared
