"""What a capture stores: the record inside the model file, and the batch and `expect` beside it."""

import json
import os
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn

from torchkiln._axes import terms_of
from torchkiln._errors import usage_error
from torchkiln._guards import Guard
from torchkiln._trials import Subject
from torchkiln._values import leaves, tensors

RECORD_VERSION = 1

Writer = Callable[[IO[bytes]], None]


def record(
    model: nn.Module,
    subjects: Sequence[Subject],
    guards: Mapping[str, Sequence[Guard]],
    loading: Mapping[str, Any],
    conventions: Mapping[str, Any],
    *,
    keeps_arguments: bool,
) -> str:
    """What the model file would lose. docs/python.md describes the format."""
    layers = dict(model.named_modules(remove_duplicate=False))
    persistent = model.state_dict(keep_vars=True)
    return json.dumps(
        {
            "version": RECORD_VERSION,
            "layers": {name: getattr(layer, "original_name", type(layer).__name__) for name, layer in layers.items()},
            "non_persistent_buffers": [
                name for name, _ in model.named_buffers(remove_duplicate=False) if name not in persistent
            ],
            "loading": loading,
            **({"conventions": conventions} if conventions else {}),
            "methods": {each.call.method: _inputs(each, keeps_arguments) for each in subjects},
            "guards": {method: _guards(own) for method, own in guards.items()},
        }
    )


def batch_writer(inputs: Mapping[str, Tensor], path: Path) -> Writer:
    """Writes NumPy or safetensors where the extension says so, and otherwise what `torch.save` does."""
    if path.suffix == ".npy" and len(inputs) != 1:
        raise usage_error(f"{path} can hold one array, and the batch has {len(inputs)}", "end the name in .npz")

    def write(file: IO[bytes]) -> None:
        if path.suffix == ".safetensors":
            from safetensors.torch import save

            file.write(save({name: tensor.contiguous() for name, tensor in inputs.items()}))
        elif path.suffix in (".npy", ".npz"):
            import numpy

            arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
            numpy.savez(file, **arrays) if path.suffix == ".npz" else numpy.save(file, *arrays.values())
        else:
            torch.save(dict(inputs), file)

    return write


def write_all(writers: Mapping[Path, Writer]) -> None:
    """Replaces no file until all are written."""
    with ExitStack() as stack:
        staged = {}
        for path, write in writers.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".capture-", dir=path.parent))
            staged[path] = Path(folder, path.name)
            with staged[path].open("wb") as file:
                write(file)
        for path, written in staged.items():
            if path.exists():
                _copy_permissions(path, written)
            os.replace(written, path)


def _guards(guards: Sequence[Guard]) -> list[dict[str, str]]:
    places = {guard.condition: guard.line.place if guard.line else "" for guard in guards}
    return [{"condition": condition, "source": place} for condition, place in places.items()]


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    try:
        os.chown(new, -1, status.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # Another group gets no more than others do.
    with suppress(OSError):  # Some file systems have no modes.
        new.chmod(mode)


def _inputs(subject: Subject, keeps_arguments: bool) -> list[dict[str, Any]]:
    arguments, axes = subject.call.arguments if keeps_arguments else subject.call.inputs, subject.axes
    found: list[dict[str, Any]] = []
    for argument, value in arguments.items():
        for name, leaf in (leaves(value, argument) if tensors(value) else {argument: value}).items():
            if isinstance(leaf, Tensor):
                shape = [axes.get(name, {}).get(dimension, size) for dimension, size in enumerate(leaf.shape)]
                found.append({"name": name, "shape": shape, "dtype": str(leaf.dtype).removeprefix("torch.")})
                own = {term for label in axes.get(name, {}).values() for term in terms_of(label)}
                if empty := [axis for axis in subject.empty_axes if axis in own]:
                    found[-1]["may_be_zero"] = empty
            elif leaf is not None:
                found.append({"name": name, "value": leaf})
    return found
