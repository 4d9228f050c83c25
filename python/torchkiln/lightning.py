"""A Lightning callback that exports the model."""

from pathlib import Path
from typing import Any

from torchkiln._export import export
from torchkiln._run import Report, StrPath, program

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ModuleNotFoundError:  # It is also distributed under its former name.
    from pytorch_lightning import Callback, LightningModule, Trainer


class ExportCallback(Callback):
    """Exports the module to `path` when fitting ends. `options` are those of `torchkiln.export`.

    Without a `batch` it takes the module's `example_input_array`, or else the first batch of the training.
    """

    def __init__(self, path: StrPath = "model.pt", batch: Any = None, **options: Any) -> None:
        program()  # Better to fail now than after the training.
        self.path, self.batch, self.options = Path(path), batch, options
        self.report: Report | None = None
        self._first_batch: Any = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._first_batch is None:
            self._first_batch = batch

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """The last hook of a fit, by which any other callback has put in its average or its best weights."""
        if stage == "fit" and trainer.is_global_zero:
            given = pl_module.example_input_array if self.batch is None else self.batch
            # As a loader's, so that its labels are left out.
            batch = iter([self._first_batch]) if given is None else given
            self.report = export(pl_module, batch, self.path, **self.options)
