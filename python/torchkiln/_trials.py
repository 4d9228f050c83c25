"""The inputs on which a capture is compared with the model, and what the model gives for them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._axes import Axes, resized, sizes_of, summed_axes
from torchkiln._borrow import EagerModel
from torchkiln._calls import Call
from torchkiln._detectors import images_in
from torchkiln._errors import KilnError, summary, usage_error
from torchkiln._hush import hushed
from torchkiln._values import leaves, tensors

# The elements of the inputs times those of the weights. BERT-base on two sentences is near it.
_CHEAP_WORK = 1 << 33
_MOST_ELEMENTS = 1 << 22


@dataclass
class Trial:
    where: str
    call: Call
    expected: Any
    sizes: Mapping[str, int]  # Of the axes that differ from the example's.

    @property
    def has_size_one(self) -> bool:
        return 1 in self.sizes.values()


class Subject:
    """One method to capture. The model has run on each of its trials."""

    def __init__(self, eager: EagerModel, call: Call, axes: Axes, given_empty: Collection[str] = ()) -> None:
        self._eager, self.call, self.axes = eager, call, axes
        self._trials: dict[frozenset[tuple[str, int]], Trial | str] = {}  # Or how the model failed.
        self.sizes = sizes_of(call, self.axes)
        self._is_cheap = _elements(call) * sum(weight.numel() for weight in eager.model.parameters()) < _CHEAP_WORK
        self.in_a_row = self._calls_in_a_row()
        self.at_second_sizes = [self._at_second_size(axis, size) for axis, size in self.sizes.items()]
        # The axes that may be 0, as a cache's length is before the first step.
        self.empty_axes = [
            axis for axis in self.sizes if axis in {*given_empty, *summed_axes(axes)} and self._may_be_empty(axis)
        ]

    @property
    def example(self) -> Trial:
        return self.in_a_row[0]

    @property
    def takes_images(self) -> bool:
        return bool(images_in(self.call))

    def at(self, sizes: Mapping[str, int]) -> Trial | None:
        """Nothing if the model itself fails at these sizes."""
        key = frozenset(sizes.items())
        if key not in self._trials:
            call, where = (
                resized(self.call, self.axes, sizes),
                ", ".join(f"{axis} = {size}" for axis, size in sizes.items()),
            )
            try:
                self._trials[key] = Trial(f"at {where}", call, self._eager.first_outputs(call), sizes)
            except Exception as error:
                self._trials[key] = summary(error)
        found = self._trials[key]
        return found if isinstance(found, Trial) else None

    def _first_that_runs(
        self, axis: str, sizes: Iterable[int], others: Mapping[str, int] | None = None
    ) -> Trial | None:
        return next(filter(None, (self.at({**(others or {}), axis: size}) for size in sizes)), None)

    def at_size_one(self) -> list[Trial]:
        """Each axis alone, and all together."""
        choices = [{axis: 1} for axis in self.sizes] + [dict.fromkeys(self.sizes, 1)] * (len(self.sizes) > 1)
        return list(filter(None, map(self.at, choices)))

    def at_size_zero(self) -> list[Trial]:
        """With the other axes as they are, and at 1."""
        choices = [{**others, axis: 0} for axis in self.empty_axes for others in ({}, dict.fromkeys(self.sizes, 1))]
        return list(filter(None, map(self.at, choices)))

    def _may_be_empty(self, axis: str) -> bool:
        """Not if it empties the first output, as having no new tokens does."""
        trial = self.at({axis: 0})
        return trial is not None and all(each.numel() for each in [*tensors(trial.expected).values()][:1])

    def at_large_sizes(self, others: Mapping[str, int] | None = None) -> list[Trial]:
        factors = (8, 4, 2) if self._is_cheap else (4, 2)
        axes = [axis for axis in self.sizes if axis not in (others or {})]
        trials = (self._first_that_runs(axis, (self.sizes[axis] * by for by in factors), others) for axis in axes)
        return list(filter(None, trials))

    def extreme_calls(self) -> list[Call]:
        """For each axis, a size as small and a size as large as the model takes at a fair cost."""
        trials = [*self.at_size_zero(), *self.at_size_one(), *self.at_second_sizes, *self.at_large_sizes()]
        calls = []
        for axis, size in self.sizes.items():
            taken = [trial.sizes[axis] for trial in trials if trial.sizes.keys() == {axis}]
            largest = max(taken) if self._is_cheap else min(max(taken), 2 * size)
            calls += [
                resized(self.call, self.axes, {axis: each}) for each in sorted({min(*taken, size), largest} - {size})
            ]
        return calls

    def on_large_values(self) -> Trial | None:
        """Code that asks whether it is being traced can hide a decision from the trace."""
        call = _scaled(self.call, 256)
        if self._is_cheap and any(tensor.is_floating_point() for tensor in tensors(call.inputs).values()):
            with suppress(Exception), hushed():
                return Trial("on values 256 times as large", call, self._eager.first_outputs(call), {})
        return None

    def fails_on(self, call: Call) -> bool:
        with suppress(Exception), hushed():
            self._eager.first_outputs(call)
            return False
        return True

    def _calls_in_a_row(self) -> list[Trial]:
        """The example, other values, and the example again, with whatever the model keeps between them."""
        eager, call = self._eager, self.call
        try:
            eager.rewind()
            with _table_sizes(eager.model) as rows:
                outputs = eager.outputs(call)
        except Exception as error:
            raise KilnError(
                f"the model itself fails in `{call.method}({', '.join(call.arguments)})`: {summary(error)}",
                "check the batch; `input_key` picks the inputs in it",
            ) from error
        if not leaves(outputs):
            raise KilnError(f"`{call.method}` returns nothing, so there is nothing to capture")
        example = Trial("on the batch itself", call, outputs, {})
        for others in ([_varied(call, rows)], [_varied(call, {})], []):
            with suppress(Exception):
                later = [Trial("on other values of the same sizes", each, eager.outputs(each), {}) for each in others]
                return [example, *later, Trial("on the batch once more", call, eager.outputs(call), {})]
            eager.first_outputs(call)
        return [example]

    def _at_second_size(self, axis: str, size: int) -> Trial:
        if trial := self._first_that_runs(axis, (size + 1, 2 * size, size // 2 or 3)):
            return trial
        error = self._trials[frozenset([(axis, size + 1)])]
        raise usage_error(
            f"the axis `{axis}` cannot be dynamic: the model itself fails at {axis} = {size + 1} with {error}",
            "name the axes that may vary in `dynamic`; `dynamic={}` or `--dynamic none` fixes every size",
        )


def other_values(call: Call) -> list[Call]:
    """Inputs that are far from the example's, and so may decide otherwise."""
    filled = (
        call.mapped(lambda _, tensor: torch.zeros_like(tensor)),
        call.mapped(lambda _, tensor: torch.ones_like(tensor)),
    )
    return [_varied(call, {}), *(_scaled(call, factor) for factor in (256, -256, 1 / 256)), *filled]


def sizes_near(call: Call, sizes: Mapping[str, int], axis: str, numbers: Collection[int]) -> list[int]:
    """Sizes at which a condition that is made of these numbers is likely to turn, from the smallest up."""
    size = sizes[axis]
    found = {*range(1, 5), *range(size - 8, size + 9), *(size * factor for factor in (2, 4, 8)), *sizes.values()}
    found |= {1 << power for power in range(9)}
    for number in (number for number in numbers if number > 1):
        found |= {number - 1, number, number + 1, 2 * number, (size // number + 1) * number}
    most = max(8 * size, min(1 << 14, size * _MOST_ELEMENTS // _elements(call)))
    return sorted(each for each in found if 0 < each <= most and each != size)


def _scaled(call: Call, factor: float) -> Call:
    return call.mapped(lambda _, tensor: tensor * factor if tensor.is_floating_point() else tensor)


def _elements(call: Call) -> int:
    return sum(tensor.numel() for tensor in tensors(call.inputs).values()) or 1


def _varied(call: Call, rows: Mapping[Any, int]) -> Call:
    """Other signs, ids from the whole of their tables, and masks with padding."""
    generator = torch.Generator().manual_seed(0)

    def vary(name: str, tensor: Tensor) -> Tensor:
        if "mask" in name and tensor.dim() == 2 and tensor.unique().tolist() in ([0], [1]):
            padded = tensor.clone()
            padded[-1, (tensor.size(1) + 1) // 2 :] = not tensor[0, 0]
            return padded
        if tensor.is_floating_point() or tensor.is_complex():
            return tensor if "mask" in name else -tensor
        if count := rows.get(_content_of(tensor)):
            return torch.randint(count, tensor.shape, generator=generator).to(tensor)
        return tensor.flip(list(range(tensor.dim())))

    return call.mapped(vary)


def _content_of(ids: Tensor) -> Any:
    return tuple(ids.flatten().tolist())


@contextmanager
def _table_sizes(model: nn.Module) -> Iterator[dict[Any, int]]:
    """Notes, for each tensor of ids that is looked up, the rows of the smallest table."""
    rows: dict[Any, int] = {}

    def note(table: nn.Module, args: Sequence[Any]) -> None:
        if args and isinstance(args[0], Tensor):
            ids = _content_of(args[0])
            rows[ids] = min(rows.get(ids, table.num_embeddings), table.num_embeddings)

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        yield rows
