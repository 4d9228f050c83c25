"""Loads a large model of transformers with stand-ins for its weights, which stay in their mapped files."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

from torch import nn

from torchkiln._errors import usage_error
from torchkiln._origin import Origin
from torchkiln._sources.adapters import outline_of
from torchkiln._sources.saved import Saved
from torchkiln._stand_ins import Pool, StandingIn

# With any of these, transformers may read other weights from the folder than the engine would.
_CHOOSE_WEIGHTS = {"dtype", "torch_dtype", "variant", "use_safetensors", "gguf_file", "key_mapping"}

Loaded = tuple[nn.Module, Origin]


def load_sparingly(saved: Saved, model_class: Any, load: Callable[[], Loaded]) -> Loaded:
    """A small model is loaded whole, as is one whose weights the library converts."""
    pool = _pool_for(saved, model_class)
    if pool is None:
        return load()
    # Its threads would not see the mode.
    with mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"), StandingIn(pool):
        model, origin = load()
    if not pool.names_in(model):
        del model, pool
        return load()
    origin.pool, origin.awaited_checkpoint = pool, str(saved.folder.resolve())
    origin.awaited_files = saved.weight_digests()
    return model, origin


def _least_parameters() -> float:
    text = os.environ.get("KILN_LARGE_MODEL") or "5e8"
    try:
        return float(text)
    except ValueError:
        raise usage_error(f"KILN_LARGE_MODEL is {text!r}, which is no number", "write it as in 5e8") from None


def _pool_for(saved: Saved, model_class: Any) -> Pool | None:
    least_parameters = _least_parameters()
    if saved.adapter is not None or _CHOOSE_WEIGHTS & saved.arguments.keys():
        return None
    with suppress(Exception):  # Loading says what is wrong with the config.
        outline = outline_of(model_class, saved.config(**saved.settings))
        if sum(each.numel() for each in outline.parameters()) >= least_parameters:
            return Pool(outline)
    return None
