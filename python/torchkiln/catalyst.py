"""Catalyst's `TracingCallback`, with verification."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from catalyst.callbacks.checkpoint import CheckpointCallback
from catalyst.core import Callback, IRunner

from torchkiln._export import as_tables, completed, export
from torchkiln._run import Report, StrPath, program
from torchkiln._toml import table

# Catalyst 21 trains in stages, and has dropped the model by the end of the experiment.
IS_STAGED = hasattr(Callback, "on_stage_end")

HEADER = (
    "# `kiln run` on this folder exports each checkpoint. Training writes this anew, unless this line is removed.\n"
)


class TracingCallback(Callback):
    """Exports the model when training ends. `options` are those of `torchkiln.export`.

    `logdir` also gets the architecture, and a `kiln.toml` with which `kiln run LOGDIR` exports `best` and `last`.
    """

    def __init__(
        self,
        input_key: str | Sequence[str],
        logdir: StrPath | None = None,
        filename: str = "traced_model.pth",
        method_name: str = "forward",
        **options: Any,
    ) -> None:
        super().__init__(order=sys.maxsize)  # After any callback that loads the best weights or an average.
        program()  # Better to fail now than after the training.
        self.path = Path(logdir or "", filename)
        self.input_key, self.method_name, self.options = input_key, method_name, options
        self.report: Report | None = None

    def on_experiment_end(self, runner: IRunner) -> None:
        if not IS_STAGED and runner.engine.is_main_process:
            self._export(runner)

    def on_stage_end(self, runner: IRunner) -> None:
        if runner.engine.is_master_process or not runner.engine.is_ddp:
            self._export(runner)

    def _export(self, runner: IRunner) -> None:
        keys = [self.input_key] if isinstance(self.input_key, str) else self.input_key
        options = {"architecture": self.path.parent / "architecture.pt", **self.options}
        batch = tuple(runner.batch[key] for key in keys)
        self.report = export(runner.model, batch, self.path, method_name=self.method_name, **options)
        self._write_pipeline(runner, options["architecture"])

    def _write_pipeline(self, runner: IRunner, architecture: StrPath) -> None:
        folder = self.path.parent
        text = ""
        for name, checkpoint in _checkpoints(runner).items():
            # The engine finds Catalyst 22's best by its ranking, and not in the file of that name.
            option, place = (
                ("logdir", checkpoint.parent) if name == "best" and not IS_STAGED else ("checkpoint", checkpoint)
            )
            source = {"model": os.path.relpath(architecture, folder), option: os.path.relpath(place, folder)}
            path = Path(f"{self.path.stem}.{name}{self.path.suffix}")
            stages = as_tables(self.options.get("stages", ()))
            text += table("target", {"name": name})
            for stage in completed(stages, source, path, self.options.get("mode", "eval"), self.method_name):
                text += table("target.stage", stage)
        pipeline = folder / "kiln.toml"
        is_users_own = pipeline.exists() and not pipeline.read_bytes().startswith(HEADER.encode())
        if text and not is_users_own:
            pipeline.write_text(HEADER + text, "utf-8")


def _checkpoints(runner: IRunner) -> Mapping[str, Path]:
    savers = [callback for callback in runner.callbacks.values() if isinstance(callback, CheckpointCallback)]
    paths = [
        (name, Path(saver.logdir, f"{name}.pth" if IS_STAGED else f"{saver.mode}.{name}.pth"))
        for saver in savers
        for name in ("best", "last")
    ]
    return {name: path for name, path in paths if path.exists()}
