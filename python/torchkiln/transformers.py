"""A callback for the Hugging Face `Trainer` that exports the model."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler
from transformers.utils import find_labels

from torchkiln._borrow import unwrapped
from torchkiln._calls import find_calls
from torchkiln._export import export
from torchkiln._merging import merged_copy, without_wrapper
from torchkiln._origin import Origin
from torchkiln._run import Report, StrPath, program
from torchkiln._sources.batches import transformers_axes, without_cache


class _Last(TrainerCallback):
    """Added to the callbacks while they are being called, to act once after them all."""

    def __init__(self, handler: CallbackHandler, act: Callable[[], None]) -> None:
        self.handler, self.act = handler, act

    def on_train_end(self, *_args: Any, **_kwargs: Any) -> None:
        # A new list, since the old one is being walked.
        self.handler.callbacks = [each for each in self.handler.callbacks if not isinstance(each, _Last)]
        self.act()


class ExportCallback(TrainerCallback):
    """Exports the model when training ends, by default into `output_dir`. `options` are those of `torchkiln.export`.

    Without a `batch` it takes the first of the training data, less its labels. A PEFT model is exported with its
    adapter merged, where that computes the same, and is itself left as it was.
    """

    def __init__(self, path: StrPath | None = None, batch: Any = None, **options: Any) -> None:
        program()  # Better to fail now than after the training.
        self.path, self.batch, self.options = path, batch, options
        self.report: Report | None = None

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # A later callback may yet put in an average. No event follows this one, so the export goes to the back of it.
        callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        if handler := next((caller for caller in callers if isinstance(caller, CallbackHandler)), None):
            handler.callbacks.append(_Last(handler, lambda: self._export(args, state, kwargs)))
        else:
            self._export(args, state, kwargs)

    def _export(self, args: TrainingArguments, state: TrainerState, kwargs: Mapping[str, Any]) -> None:
        model, batch, options = unwrapped(kwargs["model"]), self.batch, self.options
        inner = without_wrapper(model)
        if batch is None:
            # Every rank draws it, since a distributed loader may wait for the others.
            labels = args.label_names or find_labels(type(inner))
            inputs = {key: value for key, value in next(iter(kwargs["train_dataloader"])).items() if key not in labels}
            batch, options = without_cache(inner, inputs), {"dynamic": transformers_axes(inputs), **options}
        if not state.is_world_process_zero:
            return
        if inner is not model:
            (call,) = find_calls(model, ["forward"], batch, options.get("input_key"), options.get("predict_fn"))
            if (merged := merged_copy(model, call)) is not None:
                model, options = merged, {**options, "origin": Origin(has_merged_adapter=True)}
        self.report = export(model, batch, self.path or Path(args.output_dir, "model.pt"), **options)
