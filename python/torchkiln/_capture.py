"""The one-time capture of an architecture."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import torch
from torch import nn

from torchkiln._axes import Axes, batch_axes, checked_axes, resized, sizes_of
from torchkiln._borrow import Loan, borrowed
from torchkiln._calls import Call, InputKey, PredictFn, find_calls
from torchkiln._check import check, eager_outputs, is_dynamic
from torchkiln._errors import CaptureError, KilnError, summary, usage_error
from torchkiln._files import batch_writer, record, write_all
from torchkiln._kinds import KINDS, Capture, Kind
from torchkiln._run import StrPath
from torchkiln._values import leaves, tensors

ADVICE: dict[Kind, str] = {
    "trace": "a trace holds one path, and any size that became a Python number; try `export` or `script`",
    "export": "an export needs one method, no Python branch on data, and axes that the code leaves free; "
    "try `trace`, or `script` for branches",
    "script": "TorchScript compiles only a typed subset of Python; try `export` or `trace`",
}


@dataclass(frozen=True)
class Captured:
    """The files of a capture, and the kind that it is."""

    model: Path
    batch: Path
    expect: Path
    kind: Kind


def capture(
    model: nn.Module,
    batch: Any,
    path: StrPath,
    *,
    kind: Kind | Sequence[Kind] | None = None,
    methods: str | Sequence[str] = "forward",
    dynamic: Axes | None = None,
    input_key: InputKey = None,
    predict_fn: PredictFn | None = None,
    mode: Literal["eval", "train"] = "eval",
    batch_out: StrPath | None = None,
) -> Captured:
    """Writes the architecture to `path`, once it has been seen to compute what the model does.

    batch: A tensor, a tuple or dictionary of arguments, or a data loader. `{method: batch}` gives each its own.
    kind: "script", "trace" or "export", or several to try in order. By default a `.pt2` is exported, others traced.
    dynamic: The named axes of each input, as `{"x": {0: "batch"}}`. By default the first dimension is "batch".
    input_key: The keys or positions of the inputs in the batch.
    predict_fn: `predict_fn(model, batch)` calls the model as the training code does.
    batch_out: Where the batch goes, if not beside `path`.
    """
    path = Path(path)
    kind = kind or ("export" if path.suffix == ".pt2" else "trace")
    kinds = cast(Sequence[Kind], [kind] if isinstance(kind, str) else kind)
    if not isinstance(model, nn.Module):
        raise usage_error(f"the model is a {type(model).__name__}, not a torch.nn.Module")
    if not set(kinds) <= set(KINDS) or mode not in ("eval", "train"):
        raise usage_error(f"`kind` takes {list(KINDS)} and `mode` 'eval' or 'train', not {kind!r} and {mode!r}")
    batch_path = Path(batch_out or f"{path}.batch.pt")
    expect_path = Path(f"{path}.expect.pt")
    if batch_path.resolve() in (path.resolve(), expect_path.resolve()):
        raise usage_error(f"the batch cannot go to {batch_path}, which the capture needs too")

    with borrowed(model, training=mode == "train") as loan, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The check answers the tracer's doubts, and the rest is about PyTorch's API.
        names = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
        calls = find_calls(loan.model, names, batch, input_key, predict_fn)
        axes = [_default_axes(loan, call) for call in calls] if dynamic is None else checked_axes(dynamic, calls)
        calls = [_prepared(call, own, loan.device) for call, own in zip(calls, axes, strict=True)]
        first = calls[0].mapped(lambda _, tensor: tensor.cpu())
        write_batch = batch_writer(tensors(first.inputs), batch_path)

        chosen, made = _first_that_works(kinds, loan, calls, axes)
        is_script = chosen == "script"
        text = record(loan.model, calls, axes, keeps_arguments=is_script)
        loan.training = False  # `expect` is defined in eval mode.
        expect = {"inputs": first.arguments if is_script else first.inputs, "outputs": eager_outputs(loan, calls[0])}
        loan.training = mode == "train"
        loan.rewind()
        write_all(
            {
                batch_path: write_batch,
                expect_path: lambda file: torch.save(expect, file),
                path: lambda file: made.save(file, text),
            }
        )
    return Captured(path, batch_path, expect_path, chosen)


def _default_axes(loan: Loan, call: Call) -> Axes:
    axes = batch_axes(call)
    on_device = _prepared(call, {}, loan.device)
    _require_runs(loan, [on_device])
    if not axes or is_dynamic(loan, on_device, axes, "batch"):
        return axes
    print(f"warning: `{call.method}` takes no other first dimension, so every size is fixed", file=sys.stderr)
    return {}


def _prepared(call: Call, axes: Axes, device: torch.device) -> Call:
    """Export takes a size of 1 for fixed. The copy keeps a slice from bringing its whole data set into the file."""
    grown = resized(call, axes, {axis: max(size, 2) for axis, size in sizes_of(call, axes).items()})
    return grown.mapped(lambda _, tensor: tensor.detach().to(device, copy=True))


def _first_that_works(
    kinds: Sequence[Kind], loan: Loan, calls: Sequence[Call], axes: Sequence[Axes]
) -> tuple[Kind, Capture]:
    failures = []
    for kind in kinds:
        try:
            return kind, _checked_capture(kind, loan, calls, axes)
        except CaptureError as failure:
            failures.append(failure)
    causes = [f"the capture as `{kind}` failed: {failure.cause}" for kind, failure in zip(kinds, failures, strict=True)]
    hint = ADVICE[kinds[0]] if len(kinds) == 1 else "change the code that these messages name, or make fewer axes vary"
    raise CaptureError("\n  ".join(causes), hint, status=failures[0].status) from failures[0].__cause__


def _checked_capture(kind: Kind, loan: Loan, calls: Sequence[Call], axes: Sequence[Axes]) -> Capture:
    loan.rewind()
    try:
        made = KINDS[kind](loan.model, calls, axes)
    except CaptureError:
        raise
    except Exception as error:
        _require_runs(loan, calls)
        raise CaptureError(summary(error)) from error
    _require_runs(loan, calls)
    for call, own in zip(calls, axes, strict=True):
        check(made, loan, call, own)
    return made


def _require_runs(loan: Loan, calls: Sequence[Call]) -> None:
    for call in calls:
        try:
            outputs = eager_outputs(loan, call)
        except Exception as error:
            raise KilnError(
                f"the model itself fails in `{call.method}({', '.join(call.arguments)})`: {summary(error)}",
                "check the batch; `input_key` picks the inputs in it",
            ) from error
        if not leaves(outputs):
            raise KilnError(f"`{call.method}` returns nothing, so there is nothing to capture")
