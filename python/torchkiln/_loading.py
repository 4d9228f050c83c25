"""How a model's own code loads a checkpoint, written down for the engine. docs/python.md describes the format."""

import copy
import io
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._layouts import pretrained_parts, saved_layouts
from torchkiln._origin import Origin
from torchkiln._settings import baked_settings, label_count

NO_VERSION = 0


def loading_rules(model: nn.Module, left_random: Iterable[str], origin: Origin) -> dict[str, Any]:
    state = model.state_dict()
    layers = dict(model.named_modules(remove_duplicate=False))
    untrained = [name for name in left_random if name in state and state[name].numel()]
    names_of_layer = Counter(map(id, layers.values()))
    optional = {
        "labels": label_count(model),
        "shared_layers": [name for name, layer in layers.items() if names_of_layer[id(layer)] > 1],
        "unread": origin.unread,
        "other_settings": origin.other_settings,
        "processor_settings": origin.processor_settings,
        "subfolders": origin.subfolders,
        "base_name": origin.base_name,
        "awaited_adapter": origin.awaited_adapter,
        "awaited_checkpoint": origin.awaited_checkpoint,
        "awaited_files": origin.awaited_files,
        "has_merged_adapter": origin.has_merged_adapter,
        "quantization": origin.quantization,
    }
    return {
        "versions": {name: _version_of(layer) for name, layer in layers.items() if _version_of(layer)},
        "plain_versions": {name: _plain_versions(layer) for name, layer in layers.items() if _has_own_loader(layer)},
        "extra_state": {key: _pickled(value) for key, value in state.items() if key.split(".")[-1] == "_extra_state"},
        "untrained": {name: float(state[name].flatten()[0]) for name in untrained},
        "unsaved": [
            f"{name}.{key}".lstrip(".")
            for name, part in pretrained_parts(model).items()
            for key in sorted(part._keys_to_ignore_on_save or ())
        ]
        + origin.unneeded,
        "settings": baked_settings(model),
        "layouts": saved_layouts(model),
        **{key: value for key, value in optional.items() if value},
    }


def _version_of(layer: nn.Module) -> int:
    """Some models, such as Phi-3, put a text there, which PyTorch's loading never compares."""
    return layer._version if isinstance(layer._version, int) else NO_VERSION


def _pickled(value: Any) -> str:
    file = io.BytesIO()
    try:
        torch.save(value, file)
    except Exception:
        return _pickled(object())  # Which equals nothing in a checkpoint.
    return file.getvalue().hex()


def _has_own_loader(layer: nn.Module) -> bool:
    """PyTorch's own layers only add or rename keys, which binding knows of."""
    hooks = [getattr(hook, "hook", hook) for hook in layer._load_state_dict_pre_hooks.values()]
    loaders = [type(layer)._load_from_state_dict, *hooks]
    return any(not (getattr(loader, "__module__", None) or "").startswith("torch.") for loader in loaders)


def _plain_versions(layer: nn.Module) -> list[int]:
    """Earlier versions are not tried, since they had keys that nobody knows any more."""
    return [version for version in (NO_VERSION, _version_of(layer)) if _loads_unchanged(layer, version)]


def _loads_unchanged(layer: nn.Module, version: int) -> bool:
    """Has a stand-in for the layer load random weights, and sees whether it or its children would get other ones."""
    generator = torch.Generator().manual_seed(0)
    state = layer.state_dict()
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor) and key != "_extra_state"}
    weights = {key: _scrambled(value, generator) for key, value in tensors.items()}
    given = {**state, **{key: value.clone() for key, value in weights.items()}}
    stand_in = copy.copy(layer)
    for table in ("_parameters", "_buffers"):
        vars(stand_in)[table] = copy.deepcopy(getattr(layer, table))
    try:
        stand_in._load_from_state_dict(given, "", {"version": version} if version else {}, True, [], [], [])
    except Exception:
        return True  # It converts nothing that it refuses.
    loaded = {**given, **stand_in._parameters, **stand_in._buffers}
    settings = {name: value for name, value in vars(layer).items() if isinstance(value, bool | int | float | str)}
    return all(vars(stand_in).get(name) == value for name, value in settings.items()) and all(
        key in loaded and value.equal(loaded[key]) for key, value in weights.items()
    )


def _scrambled(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Fresh weights, such as zeros, may be left as they are by a conversion that changes any others."""
    if not tensor.is_floating_point():
        return tensor
    return (torch.rand(tensor.shape, generator=generator) + 0.5).to(tensor)
