"""The plain model that a PEFT model amounts to."""

import copy
import sys

import torch
from torch import nn

from torchkiln._borrow import kept_outputs
from torchkiln._calls import Call
from torchkiln._difference import difference


def without_wrapper(model: nn.Module) -> nn.Module:
    """The model inside a PEFT model, whose signature says what the inputs are."""
    peft = sys.modules.get("peft")
    return model.get_base_model() if peft and isinstance(model, peft.PeftModel) else model


def merged_copy(model: nn.Module, call: Call) -> nn.Module | None:
    """Nothing if the adapter cannot be merged, or the result computes something else, as it does with tied weights."""
    # The copy goes straight to the CPU, since the training may have filled its device.
    on_cpu = {id(each): nn.Parameter(each.detach().to("cpu", copy=True), False) for each in model.parameters()}
    call = call.mapped(lambda _, tensor: tensor.cpu())
    try:
        with torch.no_grad():
            own = copy.deepcopy(model, on_cpu).cpu().eval()
            for layer in own.modules():  # Mixed precision has wrapped this, with the original model inside.
                if vars(layer).pop("_original_forward", None):
                    del layer.forward
            expected = kept_outputs(call.copied().on(own))
            merged = own.merge_and_unload()
            return None if difference(kept_outputs(call.copied().on(merged)), expected) else merged
    except Exception:
        return None
