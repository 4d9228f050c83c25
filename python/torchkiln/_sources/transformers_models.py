"""A model of transformers, perhaps with an adapter or with the modules of sentence-transformers."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from torchkiln._borrow import borrowed, kept_outputs
from torchkiln._difference import difference
from torchkiln._errors import listing, summary, usage_error
from torchkiln._origin import Origin
from torchkiln._preprocessing import steps_of_processor
from torchkiln._sources import adapters, tasks
from torchkiln._sources.batches import Batches, detects_objects
from torchkiln._sources.generating import generating
from torchkiln._sources.large import load_sparingly
from torchkiln._sources.saved import Saved
from torchkiln._sources.sentences import SentenceHead, embeds_sentences
from torchkiln._sources.side_files import (
    SIZE_SETTINGS,
    VALUE_SETTINGS,
    name_tokenizer_class,
    processor_settings,
    write_side_files,
)
from torchkiln._sources.source import Source, warn_of_random


def from_transformers(name: str, arguments: Mapping[str, Any], task: str | None, beside: Path | None) -> Source:
    task = tasks.known(task)
    # What its reports say of missing weights is said below, where it is true.
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    saved = Saved(name, arguments)
    loader = _Loader(saved, task, serves=beside is not None)
    model, origin = loader.load_sparingly()
    if saved.adapter is not None:
        adapters.await_adapter(saved, origin, lambda: loader.load()[0], beside)

    batches = Batches(model, saved, serves=beside is not None)
    generates = model.can_generate() and (tasks.generates(task) or (beside is not None and task is None))
    if generates:
        source = generating(model, batches, origin)
    else:
        source = Source(model, *batches.example(), origin)
        _require_taken(model, source.batch)
        _excuse_training_aids(model, source.batch, origin)
    if saved.adapter is None and origin.untrained:
        _object_to_random(name, type(model).__name__, origin.untrained, is_final=beside is not None)
    if origin.pool:
        origin.untrained = [*(origin.untrained or ()), *(origin.pool.names_in(model) or ())]
    if "pixel_values" in source.batch and _has_image_processor(saved):
        origin.preprocessing = steps_of_processor(saved.image_processor, source.batch["pixel_values"].size(1))
        origin.processor_settings = source.data_settings = processor_settings(saved, (*SIZE_SETTINGS, *VALUE_SETTINGS))
        if beside and batches.has_fixed_image_size:
            origin.other_settings |= processor_settings(saved, SIZE_SETTINGS)
    if beside:
        write_side_files(saved, model.config, type(model).__name__, loader.embeds_sentences, beside / "side-files")
        if generates:
            name_tokenizer_class(saved, beside / "side-files")
    return source


def _has_image_processor(saved: Saved) -> bool:
    """A capture needs none, and the environment may lack Pillow. An export has loaded it by now."""
    with suppress(ImportError, OSError, ValueError):
        return saved.image_processor is not None
    return False


def _excuse_training_aids(model: nn.Module, batch: Mapping[str, Any], origin: Origin) -> None:
    """A published checkpoint often lacks a weight that only training reads, such as the vector that masks sound."""
    for key in list(origin.untrained or ()):
        with borrowed(model, training=False) as eager, suppress(Exception):
            expected = kept_outputs(model(**batch))
            eager.rewind()
            model.get_parameter(key).data.fill_(torch.nan)
            if not difference(kept_outputs(model(**batch)), expected):
                origin.unneeded.append(key)
        if key not in origin.unneeded:
            return  # It needs a checkpoint in any case.
    origin.untrained = []


def _object_to_random(name: str, architecture: str, keys: list[str], *, is_final: bool) -> None:
    if is_final:
        raise usage_error(
            f"{name} has no trained weights for {listing(keys, 4)} of a {architecture}",
            "export the folder that the training saved, or choose a `--task` that this one has the head for",
        )
    warn_of_random(name, keys)


class _Loader:
    def __init__(self, saved: Saved, task: str | None, *, serves: bool) -> None:
        self._saved, self._serves = saved, serves
        config = saved.config()
        self.embeds_sentences = embeds_sentences(saved, task)
        self._class_name = tasks.class_name(config, task, saved.adapter)
        if self.embeds_sentences:
            self._class_name, task = tasks.encoder_name(config), None
        self._class = tasks.model_class(self._class_name, config, task)
        self._keywords: dict[str, Any] = {"dtype": torch.float32, **saved.base.arguments}
        if saved.adapter is not None:
            # The adapter brings the weights whose sizes its training has changed.
            changes = adapters.changed_sizes(saved, adapters.outline_of(self._class, saved.config(**saved.settings)))
            self._keywords |= {**changes, "ignore_mismatched_sizes": True}
            if (saved.folder / "config.json").exists():
                self._keywords["config"] = str(saved.folder)

    def load_sparingly(self) -> tuple[nn.Module, Origin]:
        return self.load() if self.embeds_sentences else load_sparingly(self._saved, self._class, self.load)

    def load(self) -> tuple[nn.Module, Origin]:
        base = self._saved.base
        model, report = self._class.from_pretrained(base.name, **self._keywords, output_loading_info=True)
        if report["unexpected_keys"] and not hasattr(transformers, self._class_name):
            raise usage_error(
                f"{self._saved.name} was saved by the class {self._class_name}, which transformers does not have",
                "write a factory that builds it, or choose one of the library's heads with `--task`",
            )
        random = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        origin = Origin(unread=_globs_of(report["unexpected_keys"], model), base_name=base.name)
        if self._is_pooler_misleading(model, random):
            model.pooler = None
            origin.unread += ["pooler.*", f"{model.base_model_prefix}.pooler.*"]
        state = model.state_dict()
        origin.untrained = sorted(random & state.keys())
        for key in origin.untrained:
            state[key].nan_to_num_()  # Some are left as whatever the memory held.
        if self.embeds_sentences:
            SentenceHead(self._saved).attach_to(model, origin)
        if detects_objects(model):
            model.register_forward_hook(_only_detections)
        return model, origin

    def _is_pooler_misleading(self, model: nn.Module, random: Iterable[str]) -> bool:
        """A server would offer its output as an embedding, which it is not if it is untrained or has a rival."""
        if "add_pooling_layer" not in inspect.signature(type(model)).parameters or not hasattr(model, "pooler"):
            return False
        if any(key.startswith("pooler.") for key in random):
            return self._serves or self.embeds_sentences
        return self._serves and self.embeds_sentences


def _only_detections(_model: nn.Module, _inputs: Any, outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: outputs[key] for key in ("logits", "pred_boxes", "pred_masks") if key in outputs}


def _globs_of(unread_keys: Iterable[str], model: nn.Module) -> list[str]:
    """The outermost layers that the model lacks, since the library reports their keys after renaming them."""
    prefix = model.base_model_prefix
    own = {name for name, _ in model.named_modules(remove_duplicate=False)}
    layers = {prefix, *own, *(f"{prefix}.{name}" for name in own), *(name.removeprefix(f"{prefix}.") for name in own)}
    globs = set()
    for key in unread_keys:
        parts = key.split(".")
        owners = (".".join(parts[:count]) for count in range(1, len(parts)))
        glob = next((f"{owner}.*" for owner in owners if owner not in layers), key)
        globs |= {glob, f"{prefix}.{glob}", glob.removeprefix(f"{prefix}.")}
    return sorted(globs)


def _require_taken(model: nn.Module, batch: Mapping[str, Any]) -> None:
    """Inputs may have to agree in ways that only the model's processor knows, as image tokens and pixels do."""
    try:
        with borrowed(model, training=False):
            model(**batch)
    except Exception as error:
        raise usage_error(
            f"{type(model).__name__} does not take a generated batch: {summary(error)}",
            "write a factory that returns `(model, batch)`, with a batch from the model's processor",
        ) from error
