"""Proves that a capture follows a checkpoint, by giving one to both the capture and the model."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._borrow import EagerModel
from torchkiln._caches import are_equal, unsaved_attributes
from torchkiln._calls import Call
from torchkiln._check import outputs_of
from torchkiln._difference import difference
from torchkiln._errors import CaptureError, summary
from torchkiln._kinds import Capture
from torchkiln._stand_ins import pool_of
from torchkiln._trials import Subject

_NOISE_LENGTH = 4099  # A prime, so that no two rows of a weight move alike.
_SPREADS = 0.2, 0.01
_LIVE_WEIGHTS = "load the trained weights into the model, and publish it with `torchkiln.export`"


def check_other_weights(capture: Capture, eager: EagerModel, subjects: Sequence[Subject]) -> None:
    calls = [subject.call for subject in subjects]
    try:
        spread, expected = _expected_outputs(eager, calls)
        # The engine gives a capture the checkpoint's tensors as they are, and runs no Python.
        eager.as_captured.restore()
        _set_other_weights(eager, spread)
        _leave_views_behind(eager)
        runner = capture.open()
        torch.manual_seed(0)
        for call, wanted in zip(calls, expected, strict=True):
            try:
                how = difference(outputs_of(runner, call), wanted)
            except Exception as error:
                how = summary(error)
            if how:
                raise _not_following(eager, calls, spread, how)
        _check_stale_attributes(capture, eager, calls, spread)
    finally:
        eager.as_captured.restore()


def _check_stale_attributes(capture: Capture, eager: EagerModel, calls: Sequence[Call], spread: float) -> None:
    """The model with the attributes that it had at the capture stands in for the capture, where that cannot be run.

    That is on the sides that the example does not take, and with other integers, which a guard may turn away.
    """
    has_integers = bool(_integers_of(eager.model))
    runs = list(capture.other_sides)
    runs += [partial(eager.outputs, call) for call in calls if has_integers]
    for run in runs:
        try:
            _train_further(eager, calls, spread, moves_integers=True)
            wanted = run()
            eager.as_captured.restore()
            _set_other_weights(eager, spread, moves_integers=True)
            torch.manual_seed(0)
            how = difference(run(), wanted)
        except Exception:  # Such a checkpoint is not one that the model takes.
            continue
        if how:
            raise _not_following(eager, calls, spread, how)


def _expected_outputs(eager: EagerModel, calls: Sequence[Call]) -> tuple[float, list[Any]]:
    """A model may need its weights to be just so, as for a factorisation. It then gets a smaller change."""
    for spread in _SPREADS:
        _train_further(eager, calls, spread)
        try:
            return spread, [eager.outputs(call) for call in calls]
        except Exception as error:
            cause = summary(error)
    raise CaptureError(
        f"nothing shows that the capture follows a checkpoint, since the model fails with other weights: {cause}",
        _LIVE_WEIGHTS,
    )


def _train_further(eager: EagerModel, calls: Sequence[Call], spread: float, *, moves_integers: bool = False) -> None:
    """Takes the model through what training would: other weights in train mode, a step, and back."""
    eager.as_captured.restore()
    eager.model.train(True)
    _set_other_weights(eager, spread, moves_integers=moves_integers)
    if unsaved_attributes(eager.model):
        buffers = [(buffer, buffer.clone()) for buffer in eager.model.buffers()]
        for call in calls:
            with suppress(Exception):  # It may want labels.
                eager.outputs(call)
        for buffer, values in buffers:
            buffer.data.copy_(values)
    with suppress(Exception):
        eager.model.load_state_dict(eager.model.state_dict())  # Its hooks may compute from the weights.
    eager.model.train(eager.training)
    torch.manual_seed(0)


def _set_other_weights(eager: EagerModel, spread: float, *, moves_integers: bool = False) -> None:
    """The same each time. Signs and zeros stay, since a buffer may be a mask or a variance."""
    noise = torch.rand(_NOISE_LENGTH, generator=torch.Generator().manual_seed(0))
    state = eager.model.state_dict(keep_vars=True).values()
    for pool in {pool_of(each) for each in state if isinstance(each, Tensor)}:
        if pool:
            pool.fill(1)
    for weight in {id(each): each for each in state if _may_change(each)}.values():
        values = eager.as_trained.values_of(weight).to(weight.device)
        change = noise.to(values).repeat(values.numel() // _NOISE_LENGTH + 1)[: values.numel()].view(values.shape)
        weight.data.copy_(
            change.sub_(0.5).mul_(spread).add_(1).mul_(values) if values.any() else change.mul_(spread / 10)
        )
        noise = noise.roll(1)
    for table in _integers_of(eager.model) if moves_integers else ():
        values = eager.as_trained.values_of(table)
        table.data.copy_(values.roll(1) if values.numel() > 1 else values + 1)


def _leave_views_behind(eager: EagerModel) -> None:
    """An attribute that is a view of a weight follows it in memory, but is a constant of its own in a file."""
    views = [tensor for each in unsaved_attributes(eager.model) for tensor in each.floats()]
    viewed = {view.untyped_storage().data_ptr() for view in views if view.layout == torch.strided}
    for weight in filter(_may_change, eager.model.state_dict(keep_vars=True).values()):
        if weight.untyped_storage().data_ptr() in viewed:
            shared, weight.data = weight.data, weight.data.clone()
            shared.copy_(eager.as_captured.values_of(weight))


def _integers_of(model: nn.Module) -> list[Tensor]:
    state = [
        each for name, each in model.state_dict(keep_vars=True).items() if not name.endswith("num_batches_tracked")
    ]
    return [each for each in state if isinstance(each, Tensor) and each.dtype in (torch.int64, torch.int32, torch.bool)]


def _may_change(weight: object) -> bool:
    if not isinstance(weight, Tensor) or weight.layout != torch.strided or weight.is_inference() or pool_of(weight):
        return False
    if weight.dtype not in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        return False
    is_flag = not isinstance(weight, nn.Parameter) and weight.numel() == 1 and float(weight) in (0, 1)
    return not is_flag


def _not_following(eager: EagerModel, calls: Sequence[Call], spread: float, how: str) -> CaptureError:
    eager.as_captured.restore()
    _set_other_weights(eager, spread)
    loaded = {name: each.clone() for name, each in eager.model.state_dict().items() if _may_change(each)}
    constants = {each.name: [tensor.clone() for tensor in each.floats()] for each in unsaved_attributes(eager.model)}
    _train_further(eager, calls, spread)
    state, attributes = eager.model.state_dict(), {each.name: each.floats() for each in unsaved_attributes(eager.model)}
    changed = [name for name, values in loaded.items() if not are_equal([values], [state.get(name, values)])]
    stale = [name for name, values in constants.items() if not are_equal(values, attributes.get(name, values))]
    if changed:
        cause, hint = f"`eval()` changes `{changed[0]}`", "make that change in `forward`, on a copy"
    elif stale:
        cause, hint = f"`{stale[0]}` is computed from the weights beforehand", "compute it in `forward`"
    else:
        cause, hint = "a constant in it comes from the weights", "compute with the weights themselves, in `forward`"
    return CaptureError(
        f"the capture would not follow a checkpoint, because {cause}; with other weights {how}",
        f"{hint}, or {_LIVE_WEIGHTS}",
        status=3,
    )
