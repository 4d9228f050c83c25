"""Named dynamic axes, and batches of other sizes along them."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor

from torchkiln._calls import Call
from torchkiln._errors import usage_error
from torchkiln._values import tensors

# The name of each dynamic dimension of each input: {"x": {0: "batch"}}. It may be a sum of names, as "past + new".
Axes = Mapping[str, Mapping[int, str]]


def terms_of(label: str) -> list[str]:
    return [term.strip() for term in label.split("+")]


def size_at(label: str, sizes: Mapping[str, int]) -> int:
    return sum(sizes[term] for term in terms_of(label))


def batch_axes(call: Call) -> Axes:
    """The first dimension of each input that has as many rows as the first."""
    sized = {name: len(tensor) for name, tensor in tensors(call.inputs).items() if tensor.dim() > 0}
    return {name: {0: "batch"} for name, rows in sized.items() if rows == next(iter(sized.values()))}


def checked_axes(dynamic: Axes | Mapping[str, Axes], calls: Sequence[Call]) -> list[Axes]:
    """The part of `dynamic` that each call has. An argument's name stands for all its members."""
    if dynamic and dynamic.keys() == {call.method for call in calls} - {name for call in calls for name in call.inputs}:
        return [checked_axes(cast(Axes, dynamic[call.method]), [call])[0] for call in calls]
    known = [name for call in calls for name in tensors(call.inputs)]
    for name in dynamic:
        if not any(_is_within(leaf, name) for leaf in known):
            raise usage_error(f"`{name}` cannot have a dynamic axis: the inputs are {', '.join(dict.fromkeys(known))}")
    return [_axes_of(call, cast(Axes, dynamic)) for call in calls]


def sizes_of(call: Call, axes: Axes) -> dict[str, int]:
    """The size of each axis. A term of a sum may have no dimension to itself, if the others have."""
    inputs, sizes = tensors(call.inputs), dict[str, int]()
    places = [(name, label, inputs[name].shape[at]) for name, labels in axes.items() for at, label in labels.items()]
    for name, label, size in sorted(places, key=lambda place: len(terms_of(place[1]))):
        unknown = [term for term in terms_of(label) if term not in sizes]
        if len(unknown) > 1:
            raise usage_error(
                f"nothing shows how `{label}` of `{name}` divides", "give its terms dimensions of their own"
            )
        if unknown:
            sizes[unknown[0]] = max(0, size - size_at(label, {**sizes, unknown[0]: 0}))
        if size_at(label, sizes) != size:
            raise usage_error(
                f"the axis `{label}` is {size} in `{name}`, and {size_at(label, sizes)} elsewhere",
                "give each size an axis of its own",
            )
    return sizes


def summed_axes(axes: Axes) -> set[str]:
    return {term for labels in axes.values() for label in labels.values() if "+" in label for term in terms_of(label)}


def resized(call: Call, axes: Axes, sizes: Mapping[str, int]) -> Call:
    """Cuts the inputs, or extends them by starting over. An empty one gets ones, or random numbers."""
    wanted = {**sizes_of(call, axes), **sizes}

    def resize(name: str, tensor: Tensor) -> Tensor:
        shape = [
            size_at(axes[name][at], wanted) if at in axes.get(name, {}) else size
            for at, size in enumerate(tensor.shape)
        ]
        if tensor.numel() == 0:
            noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            return (noise if tensor.is_floating_point() else torch.ones(shape)).to(tensor)
        for dimension, size in enumerate(shape):
            if size != tensor.shape[dimension]:
                tensor = tensor.index_select(
                    dimension, torch.arange(size, device=tensor.device) % tensor.shape[dimension]
                )
        return tensor

    return call.mapped(lambda name, tensor: resize(name, tensor) if name in axes else tensor)


def _axes_of(call: Call, dynamic: Axes) -> Axes:
    axes: dict[str, dict[int, str]] = {}
    for leaf, tensor in tensors(call.inputs).items():
        for name, dimensions in dynamic.items():
            for dimension, axis in dimensions.items() if _is_within(leaf, name) else ():
                if not -tensor.dim() <= dimension < tensor.dim():
                    raise usage_error(f"`{leaf}` has the shape {list(tensor.shape)}, and so no dimension {dimension}")
                axes.setdefault(leaf, {})[dimension % tensor.dim()] = _checked_label(axis)
    return axes


def _checked_label(label: str) -> str:
    if any(not term or term.isdigit() for term in terms_of(label)):
        raise usage_error(f"`{label}` is no axis", "write a name, or a sum of names such as `past + new`")
    return " + ".join(terms_of(label))


def _is_within(leaf: str, name: str) -> bool:
    return leaf == name or leaf.startswith(f"{name}.")
