"""The models that a command can build: a factory of the user's, a Hugging Face model, a timm model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from torchkiln._errors import KilnError, summary, usage_error
from torchkiln._sources.factory import from_factory
from torchkiln._sources.source import Source


def build(name: str, arguments: Mapping[str, Any], *, task: str | None = None, beside: Path | None = None) -> Source:
    """With `beside`, the model gets the inputs and outputs that servers expect, and its files go to that folder."""
    torch.manual_seed(0)
    scheme, _, rest = name.partition(":")
    if task and scheme != "hf" and (scheme, task) != ("timm", "image-classification"):
        raise usage_error(f"`--task` chooses the head of an hf: model, and {name} is none", "leave it out")
    if scheme not in ("hf", "timm"):
        return from_factory(name, arguments)
    with loading(name):
        if scheme == "timm":
            from torchkiln._sources.timm_models import from_timm

            return from_timm(rest, arguments, beside)
        from torchkiln._sources.transformers_models import from_transformers

        return from_transformers(rest, arguments, task, beside)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turns whatever a library raises into one message."""
    try:
        yield
    except KilnError:
        raise
    except Exception as error:
        hint = "check the name" + ("; `--arg pretrained=False` downloads nothing" if name.startswith("timm:") else "")
        if Path(name.partition(":")[2]).is_dir():
            hint = "see that the folder is complete, and that your version of its library can load it"
        is_absent = isinstance(error, ImportError)
        raise KilnError(f"cannot load {name}: {summary(error)}", "install it" if is_absent else hint) from error
