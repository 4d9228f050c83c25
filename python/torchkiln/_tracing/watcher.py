"""Sees each place where Python reads a tensor or a size, which PyTorch's tracer would silently take for fixed."""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FrameType, FunctionType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchkiln._lines import frames_from, is_ours
from torchkiln._tracing.asides import Asides
from torchkiln._tracing.bytecode import Site, calls_with_key, makes_text, only_stores, stores_under_key
from torchkiln._tracing.numbers import AUGMENTED, COMPARISONS, Numbers
from torchkiln._tracing.places import instruction_of
from torchkiln._tracing.recorder import Recorder, untraced

Function = Callable[..., Any]

_STORABLE = {"__int__", "__float__", "numpy"}
_CONVERSIONS = _STORABLE | {"__index__", "__complex__", "__array__", "__dlpack__"}
_TEXT_AND_FILES = {"__format__", "__repr__", "__reduce_ex__"}
_SIZES = {"size", "shape", "numel", "nelement"}
_RANKS = {"dim", "ndim", "ndimension"}
_TYPE_DONORS = {"to", "type_as", "result_type"}


def _equal(first: Tensor, other: Tensor) -> Any:
    return first.shape == other.shape and (first == other).all()


def _allclose(*args: Any, **kwargs: Any) -> Tensor:
    return torch.isclose(*args, **kwargs).all()


def _is_left_aligned(_: Tensor, mask: Tensor) -> Tensor:
    return (mask[:, 1:] & ~mask[:, :-1]).any().logical_not()


# Functions that the tracer cannot follow, as ones that it can.
_SPELLED_OUT: dict[str, Function] = {
    "equal": lambda input, other: bool(_equal(input, other)),
    "allclose": lambda *args, **kwargs: bool(_allclose(*args, **kwargs)),
    "is_nonzero": bool,
    "_assert_async": lambda condition, assert_msg="": torch._assert(bool(condition), assert_msg),
    "is_same_size": lambda input, other: input.shape == other.shape,
    "_nested_tensor_from_mask_left_aligned": lambda *args: bool(_is_left_aligned(*args)),
    "nbytes": lambda tensor: tensor.numel() * tensor.element_size(),
    "__deepcopy__": lambda tensor, _memo: tensor.clone(),
}


class OperatorFailed(BaseException):
    """The model must not catch this: the tracer cannot go on, and `except` would be a decision that nothing sees."""


class Watcher(TorchFunctionMode):
    def __init__(self, recorder: Recorder, asides: Asides) -> None:
        super().__init__()
        self.unstored_keys: dict[int, set[Site]] = {}  # Where each number was looked up, until it is stored as a key.
        self._stored_keys: set[int] = set()
        self._recorder, self._asides = recorder, asides
        self._numbers = Numbers()
        self._entered: Function | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        replacements: list[tuple[Any, str, Any]] = [
            (Tensor, "__hash__", lambda tensor: self._hash_of(tensor) if tensor in self._numbers else id(tensor)),
            *self._numbers.replacements(),
            # A transformer layer would leave its fast path for this mode, and give other values in the padding.
            (torch.overrides, "has_torch_function", lambda _: False),
            (torch.autograd.function._SingleLevelFunction, "apply", classmethod(_forward_of_function)),
            (torch._C, "fork", lambda function, *args, **kwargs: function(*args, **kwargs)),
            (torch._C, "wait", lambda result: result),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in replacements:
                stack.enter_context(patch.object(owner, name, replacement, create=True))
            with self:
                yield

    def __torch_function__(
        self, func: Function, _types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name_of(func)
        if not torch._C._get_tracing_state():
            return func(*args, **kwargs)
        if name in _TEXT_AND_FILES:
            with untraced():
                result = func(*args, **kwargs)
            return self._as_aside(args[0], result) if isinstance(result, str) else result
        if name in _SPELLED_OUT:
            with self:
                return _SPELLED_OUT[name](*args, **kwargs)
        if name == "interpolate" and kwargs.get("recompute_scale_factor") and kwargs["scale_factor"] is not None:
            with self:
                return func(*args, **_with_size_for_factor(args[0], kwargs))
        if name in ("__rtruediv__", "__rdiv__") and args[0] in self._numbers and not isinstance(args[1], Tensor):
            with self:  # PyTorch would multiply by the reciprocal, which rounds twice.
                return self._numbers.add(torch.tensor(args[1], dtype=torch.float64)) / args[0]
        if name in AUGMENTED and args[0] in self._numbers:
            with self:
                return AUGMENTED[name](*args)
        if name in ("tensor", "as_tensor", "asarray", "new_tensor") and args and self._holds_traced(args[-1]):
            return self._tensor_from(args[-1], self._operate(func, name, args, kwargs, is_traced=False))
        if name == "__setitem__" and isinstance(args[2], Tensor):
            return self._operate(func, name, (*args[:2], _fitted(*args)), kwargs)
        if args and isinstance(args[0], Tensor) and (answer := self._read(func, name, args, kwargs)) is not None:
            return answer
        args = self._numbers.with_pythons_types(name, args)
        if isinstance(func, FunctionType) and func is not self._entered:
            return self._enter(func, args, kwargs)
        result = self._operate(func, name, args, kwargs)
        return (
            self._read(Tensor.__bool__, "__bool__", [result], {})
            if name in COMPARISONS and result in self._numbers
            else result
        )

    def _read(self, func: Function, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What Python gets from a function that reads a tensor, or None from any other."""
        recorder, tensor = self._recorder, args[0]
        if name in _SIZES:
            sizes = self._operate(Tensor.numel if func is torch.numel else func, name, args, kwargs)
            for size in sizes if isinstance(sizes, tuple) else [sizes]:
                if isinstance(size, Tensor):
                    recorder.note_size(self._numbers.add(size))
            return sizes
        if name == "data":
            data = func(tensor)
            torch._C._set_value_trace(data, recorder.value_of(tensor.detach()))
            return data
        if name not in {"__bool__", "item", "tolist", "__len__", "stride"} | _CONVERSIONS | _RANKS:
            return None

        answer = self._operate(func, name, args, kwargs, is_traced=False)
        if name == "__bool__" or (name == "item" and tensor.dtype == torch.bool):
            return recorder.decide(tensor, answer)
        if name in ("item", "tolist") and recorder.varies(tensor):
            items = self._items_of(tensor.reshape(()) if name == "item" else tensor)
            recorder.commit()
            return items
        if name == "stride":
            dimensions = [*args[1:], *kwargs.values()] or range(tensor.dim())
            strides = tuple(self._numbers.add(recorder.stride_of(tensor, each)) for each in dimensions)
            return strides if isinstance(answer, tuple) else strides[0]
        if name in _CONVERSIONS:
            site, is_storable = instruction_of(_caller()), name in _STORABLE and recorder.depends_on_values(tensor)
            if makes_text(site) or (is_storable and only_stores(site)):
                return self._as_aside(tensor, answer)
            recorder.pin_value(tensor)
        elif name in _RANKS:
            recorder.pin_rank(tensor)
        elif name == "__len__":
            recorder.pin_size(tensor, 0)
        return answer

    def _as_aside(self, tensor: Tensor, answer: Any) -> Any:
        site = instruction_of(_caller())
        if site in self._asides.fixing:
            self._recorder.pin_value(tensor)
        elif self._recorder.varies(tensor):
            return self._asides.answer(site, answer)
        return answer

    def _hash_of(self, number: Tensor) -> int:
        """A cache is to miss, so that its entry is traced. Any other table compares the number with its own keys."""
        site = instruction_of(_caller())
        if site in self._asides.fixing:
            return hash(operator.index(number) if not number.is_floating_point() else float(number))
        if stores_under_key(site):
            self._stored_keys.add(id(number))
            self.unstored_keys.pop(id(number), None)
        elif id(number) not in self._stored_keys and not calls_with_key(site):
            self.unstored_keys.setdefault(id(number), set()).add(site)
        return id(number)

    def _operate(
        self, func: Function, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], *, is_traced: bool = True
    ) -> Any:
        recorder = self._recorder
        recorder.commit()  # What scripted code has done, which no mode sees.
        if name == "unbind" and _caller().f_code is Tensor.__iter__.__code__:
            recorder.pin_size(args[0], 0)
        given = list(_tensors_in([args, list(kwargs.values())]))
        scalars = [each for each in given[1:] if each.dim() == 0 and name not in _TYPE_DONORS]
        scalars += [each for each in given[:1] if each in self._numbers]
        values = [recorder.value_of(each) for each in scalars if is_traced]
        try:
            with ExitStack() if is_traced else untraced():
                result = func(*args, **kwargs)
        except Exception as error:
            raise OperatorFailed from error
        if name == "__setitem__":  # These hold this run's sizes, and assigning broadcasts anyway.
            recorder.bypass("aten::view", "aten::expand")
        if read := recorder.commit():
            # Some arguments, such as the shift of `roll`, become constants with no word from the tracer.
            for scalar, value in zip(scalars, values, strict=False):
                if value.unique() not in read:
                    recorder.pin_value(scalar)
        if isinstance(result, Tensor) and given and result.dim() == 0 and all(each in self._numbers for each in given):
            return result if name in ("tensor", "as_tensor") else self._numbers.add(result)
        return result

    def _enter(self, func: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Runs a function of PyTorch that is written in Python, and so may decide, with this mode still on."""
        outer, self._entered = self._entered, func
        try:
            with self:
                return _without_dispatch(func)(*args, **kwargs)
        finally:
            self._entered = outer

    def _items_of(self, tensor: Tensor) -> Any:
        if tensor.dim() > 0:
            self._recorder.pin_size(tensor, 0)
            return [self._items_of(row) for row in tensor.unbind()]
        if tensor.dtype == torch.bool:
            with untraced():
                truth = bool(tensor)
            return self._recorder.decide(tensor, truth)
        least = torch.float64 if tensor.is_floating_point() else torch.int64
        return self._numbers.add(tensor.to(torch.promote_types(tensor.dtype, least), copy=True))

    def _holds_traced(self, data: Any) -> bool:
        return isinstance(data, list | tuple) and any(map(self._recorder.varies, _tensors_in(data)))

    def _tensor_from(self, data: Any, like: Tensor) -> Tensor:
        """`torch.tensor([height, width])`, which the tracer would store as a constant."""
        if isinstance(data, list | tuple):
            result = torch.stack([self._tensor_from(item, like) for item in data])
        else:
            result = torch.as_tensor(data).reshape(()).to(like.device, like.dtype)
        self._recorder.commit()
        return result


def _with_size_for_factor(images: Tensor, options: Mapping[str, Any]) -> dict[str, Any]:
    """While it is traced, `interpolate` would compute that size in float32."""
    factor = options["scale_factor"]
    factors = factor if isinstance(factor, list | tuple) else [factor] * (images.dim() - 2)
    size = [(side.double() * each).long() for side, each in zip(images.shape[2:], factors, strict=True)]
    return {**options, "size": size, "scale_factor": None, "recompute_scale_factor": None}


def _name_of(func: Function) -> str:
    """Also of a property, and of an overload in `torch.ops`."""
    name = getattr(func, "__name__", "")
    owner = getattr(func, "__self__", None)
    return str(getattr(owner, "__name__", "") if name == "__get__" else name.partition(".")[0])


def _tensors_in(items: Sequence[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list | tuple):
            yield from _tensors_in(item)
        elif isinstance(item, slice):
            yield from _tensors_in([item.start, item.stop, item.step])


def _fitted(tensor: Tensor, index: Any, value: Tensor) -> Tensor:
    """`tensor[index] = value` drops the leading dimensions that the value has too many."""
    with untraced():
        surplus = value.dim() - tensor[index].dim()
    for _ in range(surplus):
        value = value.squeeze(0)
    return value


def _caller() -> FrameType:
    return next(frame for frame in frames_from(sys._getframe()) if not is_ours(frame.f_code.co_filename))


@cache
def _without_dispatch(func: FunctionType) -> FunctionType:
    """A copy that does not start by handing itself to the mode again."""
    checks = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic", "_has_torch_function")
    names = {**func.__globals__, **dict.fromkeys(checks, lambda *_: False)}
    copy = FunctionType(func.__code__, names, func.__name__, func.__defaults__, func.__closure__)
    copy.__kwdefaults__ = func.__kwdefaults__
    return copy


def _forward_of_function(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `apply` of a `torch.autograd.Function`, which the tracer would record as a call into Python."""
    if function.setup_context is not torch.autograd.Function.setup_context:
        return function.forward(*args, **kwargs)
    context = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    return function.forward(context, *args, **kwargs)
