"""A model of timm."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models._hub import save_config_for_hf
from torch import Tensor, nn

from torchkiln._origin import Origin
from torchkiln._sources.source import Source, warn_of_random


def from_timm(name: str, arguments: Mapping[str, Any], beside: Path | None) -> Source:
    model = timm.create_model(name, **{"pretrained": True, **arguments})
    config, origin = model.pretrained_cfg, Origin()
    is_pretrained = arguments.get("pretrained", True) and not arguments.get("checkpoint_path")
    if is_pretrained and arguments.get("num_classes") not in (None, config["num_classes"]):
        heads = [config["classifier"]] if isinstance(config["classifier"], str) else config["classifier"]
        origin.untrained = [key for key in model.state_dict() if key.rpartition(".")[0] in heads]
        warn_of_random(name, origin.untrained)
    size = data_config(model, arguments)["input_size"]
    keys = ("mean", "std", "crop_pct", "crop_mode", "interpolation")
    origin.processor_settings = {
        "config.json": {f"/pretrained_cfg/{key}": [json.dumps(config.get(key)), "null"] for key in keys}
    }
    if beside and hasattr(model, "num_classes"):
        (beside / "side-files").mkdir()
        model.pretrained_cfg = {**config, "input_size": size}
        save_config_for_hf(model, beside / "side-files/config.json")
        _name_ports(model)
    return Source(model, torch.randn(2, *size), origin=origin)


def data_config(model: nn.Module, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of timm's `create_transform`, for the size that the model was built with."""
    config = timm.data.resolve_model_data_config(model)
    channels, height, width = config["input_size"]
    size = arguments.get("img_size", (height, width))
    sides = (size, size) if isinstance(size, int) else size
    return {**config, "input_size": (arguments.get("in_chans", channels), *sides)}


def _name_ports(model: nn.Module) -> None:
    """Gives the input and the output the names that Optimum calls them by. The weights keep theirs."""
    own = type(model)

    def forward(self: nn.Module, pixel_values: Tensor) -> dict[str, Tensor]:
        return {"logits": own.forward(self, pixel_values)}

    model.__class__ = type(own.__name__, (own,), {"forward": forward})
