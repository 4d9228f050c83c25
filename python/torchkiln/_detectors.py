"""Recognises a detector, which takes images of any size and may find nothing in them."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from torchkiln._axes import Axes, batch_axes
from torchkiln._borrow import EagerModel
from torchkiln._calls import Call
from torchkiln._difference import difference
from torchkiln._values import tensors


def is_torchvision_detector(model: nn.Module) -> bool:
    """Such a model resizes and normalises by itself, and takes a list of images with values from 0 to 1."""
    return any(type(layer).__name__ == "GeneralizedRCNNTransform" for layer in model.children())


def ready_yolo(eager: EagerModel) -> None:
    """Its head keeps the anchors of the last size that it saw, unless it is told that sizes vary."""
    own = [layer for layer in eager.model.modules() if type(layer).__module__.startswith("ultralytics.")]
    heads = [layer for layer in own if hasattr(layer, "anchors") and hasattr(layer, "dynamic")]
    if not heads:
        return
    importlib.import_module("torchvision")  # Without it, YOLO suppresses boxes in a Python loop of its own.
    for head in heads:
        head.dynamic = True
    eager.settle()


def finds_nothing(outputs: Any) -> bool:
    """Whether an output is empty, or only padding."""
    return any(each.is_floating_point() and not each.is_nested and not each.any() for each in tensors(outputs).values())


def images_in(call: Call) -> dict[str, Tensor]:
    return {name: each for name, each in tensors(call.inputs).items() if _is_image(name, each)}


def detector_axes(eager: EagerModel, call: Call) -> list[Axes]:
    """The axes to try for a detector, the widest choice first. There are none for any other model."""
    images = images_in(call)
    if not images or not (selections := _selections_of_detector(eager, call)):
        return []
    suffixes = {name: f"_{name.rpartition('.')[2]}" if len(images) > 1 and "." in name else "" for name in images}
    sides = {
        name: {each.dim() - 2: f"height{suffixes[name]}", each.dim() - 1: f"width{suffixes[name]}"}
        for name, each in images.items()
    }
    batch = batch_axes(call) if all(each.dim() == 4 for each in images.values()) else {}
    doubled = call.mapped(lambda name, each: torch.cat([each, each]) if name in batch else each)
    if not batch or _selections_of_detector(eager, doubled) != selections:  # Python then loops over the images.
        return [sides]
    return [{name: {**batch.get(name, {}), **sides.get(name, {})} for name in {*batch, *sides}}, batch]


def difference_in_scores(run_capture: Callable[[], Any], run_model: Callable[[], Any]) -> str | None:
    """Compares what both hold against a threshold. The capture may have left out scores that nothing reads."""
    with _Thresholds() as captured:
        run_capture()
    with _Thresholds() as own:
        run_model()
    for scores in own.scores:
        differences = [difference(each, scores) for each in captured.scores if each.shape == scores.shape]
        if differences and all(differences):
            return f"nothing is detected, and among the scores before the threshold {differences[0]}"
    return None


def _is_image(name: str, tensor: Tensor) -> bool:
    has_rank = tensor.dim() == 4 or (tensor.dim() == 3 and name.rpartition(".")[2].isdigit())
    return has_rank and tensor.is_floating_point() and tensor.size(-3) <= 4


def _selections_of_detector(eager: EagerModel, call: Call) -> int:
    """How often a run picks rows. A detector may skip its suppression only if it finds nothing."""
    try:
        with _Selections() as seen:
            outputs = eager.first_outputs(call)
    except Exception:
        return 0  # The capture meets the same error, and explains it.
    return len(seen.names) if "nms" in seen.names or finds_nothing(outputs) else 0


class _Selections(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(
        self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        is_masking = name == "__getitem__" and isinstance(args[1], Tensor) and args[1].dtype == torch.bool
        if is_masking or name in ("nms", "nonzero") or (name == "where" and len(args) == 1):
            self.names.append(name)
        return func(*args, **kwargs or {})


class _Thresholds(TorchDispatchMode):
    """It sees what TorchScript runs, too."""

    def __init__(self) -> None:
        super().__init__()
        self.scores: list[Tensor] = []

    def __torch_dispatch__(
        self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func.overloadpacket in (torch.ops.aten.gt, torch.ops.aten.ge) and args[0].is_floating_point():
            self.scores += [args[0].cpu().clone()] if args[0].numel() > 1 else []
        return func(*args, **kwargs or {})
