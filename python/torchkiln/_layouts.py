"""The keys and shapes in which transformers saves a model, and the operators by which it loads them again.

It has the library's own code convert tensors that hold no data, and writes down what that code does.
"""

import copy
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from torchkiln._errors import summary


def pretrained_parts(model: nn.Module) -> dict[str, Any]:
    """The outermost layers that are models of transformers, by name."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is None:
        return {}
    if isinstance(model, library.PreTrainedModel):
        return {"": model}
    return {
        f"{name}.{inner}".rstrip("."): part
        for name, child in model.named_children()
        for inner, part in pretrained_parts(child).items()
    }


def saved_layouts(model: nn.Module) -> list[dict[str, Any]]:
    if "transformers.core_model_loading" not in sys.modules:  # Before version 5, it saved the module's own keys.
        return []
    layouts = []
    for name, part in pretrained_parts(model).items():
        # A model saves itself as it was loaded. One that was made from its config has the default layout.
        for used in (getattr(part, "_weight_conversions", None), None):
            layout = {"layer": name, "conversions": _conversions(part, used)}
            if layout["conversions"] and layout not in layouts:
                layouts.append(layout)
    return layouts


def _conversions(model: Any, used: Sequence[Any] | None) -> list[dict[str, Any]]:
    from transformers import core_model_loading as library
    from transformers.conversion_mapping import get_model_conversion_mapping

    own = {key: value.to("meta") for key, value in model.state_dict().items() if isinstance(value, Tensor)}
    saver = copy.copy(model)
    saver._weight_conversions = copy.deepcopy(used)
    saved = library.revert_weight_conversion(saver, dict(own))

    transforms = copy.deepcopy(used or get_model_conversion_mapping(model))
    renamings = [each for each in transforms if isinstance(each, library.WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, library.WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    renamed: list[dict[str, Any]] = []
    groups: dict[str, dict[str, str]] = {}
    for key in sorted(saved, key=library.dot_natural_key):
        name, pattern = library.rename_source_key(key, renamings, converters, model.base_model_prefix, own)
        if name not in own:
            continue
        if pattern is not None:
            groups.setdefault(name, {})[key] = pattern
        elif name != key:
            renamed.append({"keys": [key], "steps": [], "weights": {name: 0}})
    return renamed + [
        _recorded(copy.deepcopy(by_pattern[next(iter(patterns.values()))]), name, patterns, saved, model)
        for name, patterns in groups.items()
    ]


def _recorded(
    converter: Any, name: str, patterns: Mapping[str, str], saved: Mapping[str, Tensor], model: Any
) -> dict[str, Any]:
    stored = [torch.empty(saved[key].shape, device="meta") for key in patterns]
    for (key, pattern), tensor in zip(patterns.items(), stored, strict=True):
        converter.add_tensor(name, key, pattern, tensor)
    try:
        with _Recorder(stored) as recorder:
            made = converter.convert(name, model=model, config=model.config)
        weights = {key: recorder.index_of(pytree.tree_leaves(value)[0]) for key, value in made.items()}
    except Exception as error:  # Only a checkpoint that needs this conversion is refused.
        return {"keys": list(patterns), "failure": summary(error)}
    return {"keys": list(patterns), "steps": recorder.steps, "weights": weights}


class _Recorder(TorchDispatchMode):
    """Numbers the given tensors and each operator's results, and lists the operators."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.values = list(tensors)
        self.steps: list[dict[str, Any]] = []

    def index_of(self, tensor: Tensor) -> int:
        return [id(value) for value in self.values].index(id(tensor))

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        schema = operator._schema
        given = {**dict(zip((each.name for each in schema.arguments), args, strict=False)), **(kwargs or {})}
        given.pop("memory_format", None)
        step = {"operator": schema.name, "overload": schema.overload_name}
        if schema.name in ("aten::view", "aten::_unsafe_view"):  # A checkpoint's tensors may have other strides.
            step, given = {"operator": "aten::reshape", "overload": ""}, {"self": args[0], "shape": args[1]}
        self.steps.append({**step, "arguments": {name: self._written(value) for name, value in given.items()}})
        self.values += [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]
        return result

    def _written(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return {"value": self.index_of(value)}
        if isinstance(value, list | tuple):
            return [self._written(item) for item in value]
        if value is None or isinstance(value, bool | int | float):
            return value
        raise TypeError(f"an operator takes a {type(value).__name__}")
