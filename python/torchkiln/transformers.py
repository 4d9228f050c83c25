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
from torchkiln._export import export
from torchkiln._run import Report, StrPath, program
from torchkiln._sources import transformers_axes, without_cache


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

    Without a `batch` it takes the first of the training data, less its labels.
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
        if batch is None:
            # Every rank draws it, since a distributed loader may wait for the others.
            labels = args.label_names or find_labels(type(model))
            inputs = {key: value for key, value in next(iter(kwargs["train_dataloader"])).items() if key not in labels}
            batch, options = without_cache(model, inputs), {"dynamic": transformers_axes(inputs), **options}
        if state.is_world_process_zero:
            self.report = export(model, batch, self.path or Path(args.output_dir, "model.pt"), **options)
