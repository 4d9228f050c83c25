"""Named dynamic axes, and batches of other sizes along them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torchkiln._calls import Call
from torchkiln._errors import usage_error
from torchkiln._values import tensors

# The name of each dynamic dimension of each input: {"x": {0: "batch"}}.
Axes = Mapping[str, Mapping[int, str]]


def batch_axes(call: Call) -> Axes:
    """The first dimension of each input that has as many rows as the first."""
    sized = {name: len(tensor) for name, tensor in tensors(call.inputs).items() if tensor.dim() > 0}
    return {name: {0: "batch"} for name, rows in sized.items() if rows == next(iter(sized.values()))}


def checked_axes(dynamic: Axes, calls: Sequence[Call]) -> list[Axes]:
    """The part of `dynamic` that each call has. An argument's name stands for all its members."""
    known = [name for call in calls for name in tensors(call.inputs)]
    for name in dynamic:
        if not any(_is_within(leaf, name) for leaf in known):
            raise usage_error(f"`{name}` cannot have a dynamic axis: the inputs are {', '.join(dict.fromkeys(known))}")
    return [_axes_of(call, dynamic) for call in calls]


def sizes_of(call: Call, axes: Axes) -> dict[str, int]:
    inputs, sizes = tensors(call.inputs), dict[str, int]()
    for name, dimensions in axes.items():
        for dimension, axis in dimensions.items():
            size = inputs[name].shape[dimension]
            if sizes.setdefault(axis, size) != size or size == 0:
                raise usage_error(
                    f"the axis `{axis}` is {size} in `{name}`" + (f", and {sizes[axis]} elsewhere" if size else ""),
                    "give each size an axis of its own, and a batch that is not empty",
                )
    return sizes


def resized(call: Call, axes: Axes, sizes: Mapping[str, int]) -> Call:
    """Cuts the inputs, or extends them by starting over."""

    def resize(name: str, tensor: Tensor) -> Tensor:
        for dimension, axis in axes.get(name, {}).items():
            if sizes.get(axis, tensor.shape[dimension]) != tensor.shape[dimension]:
                positions = torch.arange(sizes[axis], device=tensor.device) % tensor.shape[dimension]
                tensor = tensor.index_select(dimension, positions)
        return tensor

    return call.mapped(resize)


def _axes_of(call: Call, dynamic: Axes) -> Axes:
    axes: dict[str, dict[int, str]] = {}
    for leaf, tensor in tensors(call.inputs).items():
        for name, dimensions in dynamic.items():
            for dimension, axis in dimensions.items() if _is_within(leaf, name) else ():
                if not -tensor.dim() <= dimension < tensor.dim():
                    raise usage_error(f"`{leaf}` has the shape {list(tensor.shape)}, and so no dimension {dimension}")
                axes.setdefault(leaf, {})[dimension % tensor.dim()] = axis
    return axes


def _is_within(leaf: str, name: str) -> bool:
    return leaf == name or leaf.startswith(f"{name}.")
