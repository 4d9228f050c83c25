"""What the three kinds of capture have in common, and the simplest of them."""

import copy
import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Literal

import torch
from torch import nn

from torchkiln._borrow import EagerModel
from torchkiln._calls import Call
from torchkiln._guards import Guard
from torchkiln._trials import Subject
from torchkiln._values import plain, tensors

Kind = Literal["script", "trace", "export"]

RECORD = "kiln.json"
SAMPLES = "kiln-samples.pt"


@dataclass
class Capture:
    """It shares its weights with the model."""

    # Gives a function that runs calls one after another, as a newly loaded file would.
    open: Callable[[], Callable[[Call], Any]]
    # Writes the model file, with the text of its record.
    save: Callable[[IO[bytes], str], None]
    # For each method, those that limit its inputs beyond their fixed sizes.
    guards: Mapping[str, Sequence[Guard]] = field(default_factory=dict)
    # Each runs the model, as it is then, through branches of the capture that the example does not take.
    other_sides: Sequence[Callable[[], Any]] = ()


def script(eager: EagerModel, subjects: Sequence[Subject]) -> Capture:
    module, calls = torch.jit.script(eager.model), [subject.call for subject in subjects]
    for call in calls:
        if not module._c._has_method(call.method):  # As if it were marked @torch.jit.export.
            torch.jit._recursive.compile_unbound_method(module._concrete_type, getattr(type(eager.model), call.method))

    def open_copy() -> Callable[[Call], Any]:
        own = copy.deepcopy(module)  # A script has attributes of its own, which a run may assign to.
        return lambda call: call.on(own)

    return Capture(open_copy, torchscript_writer(module, calls))


def adapter_for(model: nn.Module, call: Call | None = None) -> nn.Module:
    """The model's weights and layers under their own names, with a `forward` that takes and gives only tensors."""
    methods = {"forward": _forward_for(model, call)} if call else {}
    adapter = type(type(model).__name__, (nn.Module,), methods)()
    adapter.training = model.training
    for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
        vars(adapter)[table] = getattr(model, table)
    return adapter


def torchscript_writer(module: nn.Module, calls: Sequence[Call]) -> Callable[[IO[bytes], str], None]:
    """A .pt2 stores its samples by itself."""
    samples = io.BytesIO()
    torch.save({call.method: tensors(call.inputs) for call in calls}, samples)

    def write(file: IO[bytes], record: str) -> None:
        # By its name, since PyTorch would first make three copies of the whole in memory for an open file.
        torch.jit.save(module, file.name, _extra_files={RECORD: record, SAMPLES: samples.getvalue()})

    return write


def _forward_for(model: nn.Module, call: Call) -> Callable[..., Any]:
    def forward(_self: nn.Module, *inputs: Any) -> Any:
        return plain(call.with_inputs(inputs).on(model))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in ("self", *call.inputs)]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    return forward
