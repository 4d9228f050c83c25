"""The three ways in which PyTorch turns a model into a file."""

import copy
import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, Literal

import torch
from torch import nn

from torchkiln._axes import Axes
from torchkiln._calls import Call
from torchkiln._errors import CaptureError
from torchkiln._values import plain, tensors

Kind = Literal["script", "trace", "export"]

RECORD = "kiln.json"
SAMPLES = "kiln-samples.pt"


@dataclass
class Capture:
    run: Callable[[Call], Any]
    # Writes the model file, with the text of its record.
    save: Callable[[IO[bytes], str], None]


def script(model: nn.Module, calls: Sequence[Call], _axes: Sequence[Axes]) -> Capture:
    module = torch.jit.script(model)
    for call in calls:
        if not module._c._has_method(call.method):  # As if it were marked @torch.jit.export.
            torch.jit._recursive.compile_unbound_method(module._concrete_type, getattr(type(model), call.method))
    # A script has attributes of its own, which a run may assign to.
    return Capture(lambda call: call.on(copy.deepcopy(module)), _torchscript_writer(module, calls))


def trace(model: nn.Module, calls: Sequence[Call], _axes: Sequence[Axes]) -> Capture:
    inputs = {call.method: tuple(call.copied().inputs.values()) for call in calls}
    adapter = _adapter(model, {call.method: call for call in calls})
    module = torch.jit.trace_module(adapter, inputs, check_trace=False, strict=False)
    return Capture(lambda call: getattr(module, call.method)(*call.inputs.values()), _torchscript_writer(module, calls))


def export(model: nn.Module, calls: Sequence[Call], axes: Sequence[Axes]) -> Capture:
    if len(calls) > 1:
        raise CaptureError("a .pt2 holds one method", status=2)
    inputs = calls[0].copied().inputs
    shapes = torch.export.ShapesCollection()
    for name, tensor in tensors(inputs).items():
        shapes[tensor] = dict.fromkeys(axes[0].get(name, ()), torch.export.Dim.DYNAMIC)
    with _loops_for_recurrent_layers(model, axes[0]):
        program = torch.export.export(
            _adapter(model, {"forward": calls[0]}), tuple(inputs.values()), dynamic_shapes=shapes, strict=False
        )
    module = program.module()
    return Capture(
        lambda call: module(*call.inputs.values()),
        lambda file, record: torch.export.save(program, file, extra_files={RECORD: record}),
    )


KINDS: dict[Kind, Callable[[nn.Module, Sequence[Call], Sequence[Axes]], Capture]] = {
    "trace": trace,
    "export": export,
    "script": script,
}


def _adapter(model: nn.Module, calls: Mapping[str, Call]) -> nn.Module:
    """The model's weights and layers under their own names, with methods that take and give only tensors."""

    def method_for(call: Call) -> Callable[..., Any]:
        def method(_self: nn.Module, *inputs: Any) -> Any:
            return plain(call.with_inputs(inputs).on(model))

        names = ["self", *call.inputs]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        vars(method)["__signature__"] = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        return method

    adapter = type(type(model).__name__, (nn.Module,), {name: method_for(call) for name, call in calls.items()})()
    adapter.training = model.training
    for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
        vars(adapter)[table] = getattr(model, table)
    return adapter


def _torchscript_writer(module: nn.Module, calls: Sequence[Call]) -> Callable[[IO[bytes], str], None]:
    """A .pt2 stores its samples by itself."""
    samples = io.BytesIO()
    torch.save({call.method: tensors(call.inputs) for call in calls}, samples)
    return lambda file, record: torch.jit.save(module, file, _extra_files={RECORD: record, SAMPLES: samples.getvalue()})


@contextmanager
def _loops_for_recurrent_layers(model: nn.Module, axes: Axes) -> Iterator[None]:
    """Export unrolls an LSTM or GRU to learn its sizes, and so fixes the length, unless it is given these loops."""
    with ExitStack() as stack:
        if axes and any(isinstance(layer, nn.LSTM | nn.GRU) for layer in model.modules()):
            from torch.export import _patches

            for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
                operator._dispatch_cache.clear()
                stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield
