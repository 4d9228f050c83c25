"""The one-time capture of an architecture."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, cast

import torch
from torch import nn

from torchkiln._axes import Axes, batch_axes, checked_axes, resized, sizes_of
from torchkiln._borrow import EagerModel, borrowed, kept_outputs, unwrapped
from torchkiln._caches import empty_caches
from torchkiln._calls import Call, InputKey, PredictFn, find_calls
from torchkiln._conventions import conventions_of
from torchkiln._detectors import detector_axes, ready_yolo
from torchkiln._errors import KilnError, summary, usage_error
from torchkiln._fallback import KINDS, Attempts
from torchkiln._files import batch_writer, record, write_all
from torchkiln._kinds import Capture, Kind
from torchkiln._loading import loading_rules
from torchkiln._origin import Origin
from torchkiln._quantized import as_converted, beside_converted, is_converted, is_prepared, with_fixed_scales
from torchkiln._replacing import require_replaceable
from torchkiln._run import StrPath
from torchkiln._stand_ins import RealWeights
from torchkiln._trials import Subject
from torchkiln._untrained import untrained_weights
from torchkiln._values import tensors


@dataclass(frozen=True)
class Captured:
    """The files of a capture, and the kind that it is."""

    model: Path
    batch: Path
    expect: Path
    kind: Kind


@dataclass(frozen=True)
class Request:
    """The options of `capture`."""

    kind: Kind | Sequence[Kind] | None = None
    methods: str | Sequence[str] = "forward"
    dynamic: Axes | Mapping[str, Axes] | None = None
    input_key: InputKey = None
    predict_fn: PredictFn | None = None
    mode: Literal["eval", "train"] = "eval"
    batch_out: StrPath | None = None
    # Only `export` knows of captures that are published with their own weights, and then thrown away.
    takes_checkpoints: bool = True
    origin: Origin = field(default_factory=Origin)


def capture(
    model: nn.Module,
    batch: Any,
    path: StrPath,
    *,
    kind: Kind | Sequence[Kind] | None = None,
    methods: str | Sequence[str] = "forward",
    dynamic: Axes | Mapping[str, Axes] | None = None,
    input_key: InputKey = None,
    predict_fn: PredictFn | None = None,
    mode: Literal["eval", "train"] = "eval",
    batch_out: StrPath | None = None,
) -> Captured:
    """Writes the architecture to `path`, once it has been seen to compute what the model does.

    batch: A tensor, a tuple or dictionary of arguments, or a data loader. `{method: batch}` gives each its own.
    kind: "trace", "export" or "script", or several to try in order. By default each is. A `.pt2` is always exported.
    dynamic: The named axes of each input, as `{"x": {0: "batch"}}`. By default the first dimension is "batch",
        and a detector has "height" and "width".
        A name may be a sum, as "past + new". `{method: axes}` gives each method its own.
    input_key: The keys or positions of the inputs in the batch.
    predict_fn: `predict_fn(model, batch)` calls the model as the training code does.
    batch_out: Where the batch goes, if not beside `path`.
    """
    return fulfil(Request(kind, methods, dynamic, input_key, predict_fn, mode, batch_out), model, batch, Path(path))


def fulfil(request: Request, model: nn.Module, batch: Any, path: Path) -> Captured:
    if not isinstance(model, nn.Module):
        raise usage_error(f"the model is a {type(model).__name__}, not a torch.nn.Module")
    if request.mode not in ("eval", "train"):
        raise usage_error(f"`mode` takes 'eval' or 'train', not {request.mode!r}")
    if request.mode == "eval" and (is_prepared(model) or is_converted(model)):
        request, model = _in_int8(request, unwrapped(model), batch, path)
    kinds = _kinds_for(path, request.kind)
    batch_path, expect_path = Path(request.batch_out or f"{path}.batch.pt"), Path(f"{path}.expect.pt")
    if batch_path.resolve() in (path.resolve(), expect_path.resolve()):
        raise usage_error(f"the batch cannot go to {batch_path}, which the capture needs too")

    with borrowed(model, training=request.mode == "train") as eager, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The capture answers the tracer's doubts, and the rest is about PyTorch's API.
        subjects = _subjects_of(eager, batch, request)
        first = subjects[0].call.mapped(lambda _, tensor: tensor.cpu())
        write_batch = batch_writer(tensors(first.inputs), batch_path)

        kind, made = Attempts(eager, subjects, request.takes_checkpoints, request.origin.check).best_of(kinds)
        is_script = kind == "script"
        origin = request.origin
        untrained = untrained_weights(eager, subjects) if origin.untrained is None else origin.untrained
        rules = loading_rules(eager.model, untrained, origin)
        conventions = conventions_of(eager.model, subjects[0], origin)
        text = record(eager.model, subjects, made.guards, rules, conventions, keeps_arguments=is_script)
        expect = {
            "inputs": first.arguments if is_script else first.inputs,
            "outputs": _expected_outputs(eager, subjects[0], origin),
        }
        eager.as_captured.restore()
        require_replaceable(path, batch_path, expect_path, tensors(first.inputs))
        write_all(
            {
                batch_path: write_batch,
                expect_path: lambda file: torch.save(expect, file),
                path: lambda file: _save(made, file, text),
            }
        )
    return Captured(path, batch_path, expect_path, kind)


def _in_int8(request: Request, model: nn.Module, batch: Any, path: Path) -> tuple[Request, nn.Module]:
    """The copy to capture in place of a model of `torch.ao`."""
    if path.suffix == ".pt2":
        raise usage_error("a .pt2 cannot hold PyTorch's int8 kernels", "end the name in .pt, for TorchScript or ONNX")

    def run(own: nn.Module) -> None:
        for call in find_calls(own, _methods_of(request), batch, request.input_key, request.predict_fn):
            call.mapped(lambda _, tensor: tensor.to("cpu", copy=True)).on(own)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They say that torch.ao is deprecated.
        torch.quantize_per_tensor(torch.zeros(1), 1, 0, torch.quint8)  # It says so once, and elsewhere past the filter.
        if not is_prepared(model):
            return replace(request, takes_checkpoints=False), with_fixed_scales(model)
        if not request.takes_checkpoints:
            return request, as_converted(model)
        if "trace" not in _kinds_for(path, request.kind):
            raise usage_error("a model that is prepared for int8 can only be traced", "leave the kind out")
        both, origin = beside_converted(model, _methods_of(request), run, request.origin)
    return replace(request, kind="trace", origin=origin), both


def _methods_of(request: Request) -> list[str]:
    return [request.methods] if isinstance(request.methods, str) else list(dict.fromkeys(request.methods))


def _save(made: Capture, file: IO[bytes], record: str) -> None:
    try:
        made.save(file, record)
    except OSError:
        raise
    except Exception as error:
        raise KilnError(f"PyTorch cannot write the capture: {summary(error)}", "name another `kind`") from error


def _kinds_for(path: Path, kind: Kind | Sequence[Kind] | None) -> Sequence[Kind]:
    kinds = cast(Sequence[Kind], [kind] if isinstance(kind, str) else kind or list(KINDS))
    if not set(kinds) <= set(KINDS):
        raise usage_error(f"`kind` takes {list(KINDS)}, not {kind!r}")
    if path.suffix == ".pt2" and "export" not in kinds:
        raise usage_error(
            f"a .pt2 is always an exported program, so {path} cannot hold a {kinds[0]}", "end the name in .pt"
        )
    return ["export"] if path.suffix == ".pt2" else kinds


def _subjects_of(eager: EagerModel, batch: Any, request: Request) -> list[Subject]:
    ready_yolo(eager)
    calls = find_calls(eager.model, _methods_of(request), batch, request.input_key, request.predict_fn)
    # The copy keeps a slice from bringing its whole data set into the file.
    calls = [call.mapped(lambda _, tensor: tensor.detach().to(eager.device, copy=True)) for call in calls]
    declared = None if request.dynamic is None else checked_axes(request.dynamic, calls)
    empty_caches(eager, [partial(eager.outputs, call) for call in calls])
    if "torchvision" in sys.modules:
        from torchkiln._torchvision import settle_scales

        with suppress(Exception):  # If the model fails, the first trial says so.
            settle_scales(eager, calls[0])
    if declared is None:
        return [_with_default_axes(eager, call) for call in calls]
    return [
        Subject(eager, _grown(call, axes), axes, [axis for axis, size in sizes_of(call, axes).items() if size == 0])
        for call, axes in zip(calls, declared, strict=True)
    ]


def _with_default_axes(eager: EagerModel, call: Call) -> Subject:
    if 0 in sizes_of(call, batch_axes(call)).values():
        raise usage_error("the batch is empty", "give one that has a row")
    for axes in detector_axes(eager, call) or [batch_axes(call)]:
        with suppress(KilnError):
            return Subject(eager, _grown(call, axes), axes)
    fixed = Subject(eager, call, {})
    print(f"warning: `{call.method}` takes no other first dimension, so every size is fixed", file=sys.stderr)
    return fixed


def _grown(call: Call, axes: Axes) -> Call:
    """Export takes a size of 1 for fixed."""
    return resized(call, axes, {axis: max(size, 2) for axis, size in sizes_of(call, axes).items()})


def _expected_outputs(eager: EagerModel, subject: Subject, origin: Origin) -> Any:
    """The outputs for `expect`, which is defined in eval mode."""
    if origin.load_expected:
        return kept_outputs(subject.call.copied().on(origin.load_expected().eval()))
    if not eager.training and not origin.pool:
        return subject.example.expected
    eager.rewind()
    eager.model.eval()
    with RealWeights(origin.pool) if origin.pool else nullcontext():
        return eager.outputs(subject.call)
