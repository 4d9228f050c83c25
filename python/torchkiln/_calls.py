"""Works out how each method is called, from a batch as training code has it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._errors import usage_error
from torchkiln._values import map_tensors, only_tensors, tensors

Key = str | int
InputKey = Key | Sequence[Key] | None
PredictFn = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Call:
    """The arguments of one call by name. The first `positional` of them are passed by position."""

    method: str
    arguments: dict[str, Any]
    positional: int

    @property
    def inputs(self) -> dict[str, Any]:
        """The arguments that hold tensors, without a batch's other entries. A trace or an export fixes the rest."""
        return {name: only_tensors(value) for name, value in self.arguments.items() if tensors(value)}

    def with_inputs(self, inputs: Iterable[Any]) -> "Call":
        given = tensors(dict(zip(self.inputs, inputs, strict=True)))
        return self.mapped(lambda name, _: given[name])

    def mapped(self, function: Callable[[str, Tensor], Tensor]) -> "Call":
        return replace(self, arguments=map_tensors(self.arguments, function))

    def copied(self) -> "Call":
        """For a run that may write into its inputs."""
        return self.mapped(lambda _, tensor: tensor.clone())

    def on(self, model: nn.Module) -> Any:
        items = list(self.arguments.items())
        function = model if self.method == "forward" else getattr(model, self.method)
        return function(*(value for _, value in items[: self.positional]), **dict(items[self.positional :]))


def find_calls(
    model: nn.Module, methods: Sequence[str], batch: Any, input_key: InputKey, predict_fn: PredictFn | None
) -> list[Call]:
    for method in methods:
        if not callable(getattr(model, method, None)):
            raise usage_error(f"{type(model).__name__} has no method `{method}`")
    if predict_fn:
        return _Recorder(model, methods).record(predict_fn, _first(batch) if _is_loader(batch) else batch)
    has_own_batches = isinstance(batch, Mapping) and set(methods) <= set(batch)
    return [_call_from(model, method, batch[method] if has_own_batches else batch, input_key) for method in methods]


def _call_from(model: nn.Module, method: str, batch: Any, input_key: InputKey) -> Call:
    parameters = _signature(model, method).parameters
    named = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    is_loader = _is_loader(batch)
    batch = _first(batch) if is_loader else batch

    if input_key is not None:
        picked = _pick(batch, [input_key] if isinstance(input_key, Key) else input_key)
        by_name = all(key in parameters for key in picked) or (not required and isinstance(batch, Mapping))
        by_name = by_name and bool(named)
        return _bind(model, method, (), picked) if by_name else _bind(model, method, tuple(picked.values()), {})
    if isinstance(batch, Mapping) and (len(required) != 1 or required[0] in batch):
        # A loader's batch also holds what the loss needs.
        is_input = {key: not is_loader or (key in parameters and key != "labels") for key in batch}
        return _bind(model, method, (), {key: value for key, value in batch.items() if is_input[key]})
    if isinstance(batch, tuple | list) and is_loader:
        return _bind(model, method, tuple(batch[: len(required) or 1]), {})
    is_one_list = isinstance(batch, list) and not tensors(batch)  # As of texts.
    return _bind(model, method, tuple(batch) if isinstance(batch, tuple | list) and not is_one_list else (batch,), {})


def _bind(model: nn.Module, method: str, args: tuple[Any, ...], kwargs: Mapping[Any, Any]) -> Call:
    signature = _signature(model, method)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise usage_error(
            f"the batch does not fit `{method}({', '.join(signature.parameters)})`: {error}",
            "pick its inputs with `input_key`, or call the model in a `predict_fn`",
        ) from None
    arguments = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            arguments.update({f"{name}_{index}": item for index, item in enumerate(value)})
        else:
            arguments.update(value if kind is inspect.Parameter.VAR_KEYWORD else {name: value})
    return Call(method, arguments, len(args))


def _signature(model: nn.Module, method: str) -> inspect.Signature:
    function = getattr(model, method)
    if not isinstance(function, torch.ScriptMethod):
        return inspect.signature(function)
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(each.name, kind, default=each.default_value if each.has_default_value() else empty)
            for each in function.schema.arguments[1:]
        ]
    )


def _pick(batch: Any, keys: Sequence[Key]) -> dict[Any, Any]:
    members = batch if isinstance(batch, Mapping) else dict(enumerate(batch)) if isinstance(batch, tuple | list) else {}
    for key in keys:
        if key not in members:
            raise usage_error(f"`input_key` names {key!r}, but the keys of the batch are {list(members)}")
    return {key: members[key] for key in keys}


def _is_loader(batch: Any) -> bool:
    return isinstance(batch, Iterable) and not (isinstance(batch, Mapping | Sequence) or hasattr(batch, "shape"))


def _first(loader: Iterable[Any]) -> Any:
    for batch in loader:
        return batch
    raise usage_error("the data loader is empty", "give a batch itself")


class _Recorder:
    """Stands in for the model in a `predict_fn`. Calling it calls the first method, as in Catalyst."""

    class Done(BaseException):
        """Ends the `predict_fn` before the model has run, and so before it has cached anything."""

    def __init__(self, model: nn.Module, methods: Sequence[str]) -> None:
        self._model = model
        self._calls: dict[str, Call | None] = dict.fromkeys(methods)

    def record(self, predict_fn: PredictFn, batch: Any) -> list[Call]:
        with suppress(self.Done):
            predict_fn(self, batch)
        if missing := [method for method, call in self._calls.items() if call is None]:
            raise usage_error(f"`predict_fn` never called `{missing[0]}` of the model that it was given")
        return [call for call in self._calls.values() if call]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, "forward" if "forward" in self._calls else next(iter(self._calls)))(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            call = _bind(self._model, name, args, kwargs)
            self._calls[name] = self._calls[name] or call.copied()
            if all(self._calls.values()):
                raise self.Done
            return call.on(self._model)

        return recorded if name in self._calls else getattr(self._model, name)
