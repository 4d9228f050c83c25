"""The settings of a transformers model that its capture has baked in, for the engine to compare with a later folder."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from torchkiln._layouts import pretrained_parts

# These concern training, saving, generating or what is returned, and trainers change them freely.
_INCIDENTAL = re.compile(
    r"^_|drop|cache|version|dtype|label|init|name|path|architectures|auto_map|problem_type|^output_|return_dict|loss"
    r"|checkpointing|task|[be]os_token|start_token|mask_(time|feature)|augment|suppress|jitter"
)


def baked_settings(model: nn.Module) -> dict[str, list[str]]:
    """By JSON pointer, the texts of the values that stand for the captured model."""
    parts = list(pretrained_parts(model).values())
    if len(parts) != 1:
        return {}
    config = parts[0].config
    settings = {pointer: [text] for pointer, text in _leaves(config.to_dict())}
    for pointer, text in _leaves(_as_stored(config)):
        if pointer in settings and text not in settings[pointer]:
            settings[pointer].append(text)
    return settings


def label_count(model: nn.Module) -> int | None:
    """Every config has labels, but only a classifier's mean something."""
    is_classifier = "" in pretrained_parts(model) and type(model).__name__.endswith("Classification")
    return len(model.config.id2label) if is_classifier else None


def _as_stored(config: Any) -> Mapping[str, Any]:
    """The library, or the user, may have changed a value on loading it, and would do so again."""
    if config.name_or_path:
        with suppress(OSError, ValueError):
            return dict(config.get_config_dict(config.name_or_path, local_files_only=True)[0])
    return {}


def _leaves(table: Mapping[str, Any], pointer: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if not isinstance(key, str) or not key.isidentifier() or _INCIDENTAL.search(key):
            continue
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{pointer}/{key}")
        elif value is not None:
            with suppress(TypeError, ValueError):
                yield f"{pointer}/{key}", json.dumps(value, allow_nan=False)
