"""Readies the base of an adapter for its capture. The engine does the merging, and PEFT says what must come of it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from torchkiln._errors import KilnError, summary, usage_error
from torchkiln._origin import Origin
from torchkiln._sources.saved import ADAPTER_FILES, Saved


def changed_sizes(saved: Saved, base: nn.Module) -> dict[str, int]:
    """The settings that the training changed, as the layers show that the adapter has saved whole."""
    shapes, own = _stored_shapes(saved.folder), base.state_dict()
    changes = {}
    for key, shape in shapes.items():
        weight = own.get(key.removeprefix("base_model.model.").replace(".base_layer", ""))
        if weight is None or not shape or weight.size(0) == shape[0]:
            continue
        for setting in ("num_labels", "vocab_size"):
            if weight.size(0) == getattr(base.config, setting, None):
                changes[setting] = shape[0]
    return changes


def outline_of(model_class: Any, config: Any) -> nn.Module:
    """A model whose weights have sizes, but no values."""
    with torch.device("meta"):
        return getattr(model_class, "from_config", model_class)(config)


def await_adapter(saved: Saved, origin: Origin, load_base: Callable[[], nn.Module], beside: Path | None) -> None:
    from peft import PeftModel

    def load_adapted() -> nn.Module:
        try:
            return PeftModel.from_pretrained(load_base(), saved.folder, torch_device="cpu").get_base_model()
        except Exception as error:
            hint = "see that the base model and `--task` are those of the training"
            raise KilnError(f"PEFT cannot load the adapter {saved.name}: {summary(error)}", hint) from error

    origin.load_expected = load_adapted
    origin.base_name = (saved.adapter or {}).get("base_model_name_or_path") or origin.base_name
    origin.awaited_adapter = "adapter" if beside else str(saved.folder.resolve())
    origin.awaited_files = saved.weight_digests()
    if beside:
        (beside / "adapter").mkdir()
        for file in filter(Path.exists, (saved.folder / name for name in ADAPTER_FILES)):
            shutil.copyfile(file, beside / "adapter" / file.name)


def _stored_shapes(folder: Path) -> dict[str, list[int]]:
    if (path := folder / "adapter_model.safetensors").exists():
        with safe_open(path, "pt") as file:
            return {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    if (path := folder / "adapter_model.bin").exists():
        return {key: list(value.shape) for key, value in torch.load(path, "meta", weights_only=True).items()}
    raise usage_error(f"{folder} has an adapter's config, but not its weights", "wait until it has been saved")
