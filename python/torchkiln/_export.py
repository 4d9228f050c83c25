"""From live weights to a verified file, in one call."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from torchkiln._capture import Captured, Request, fulfil
from torchkiln._errors import usage_error
from torchkiln._run import Report, StrPath, program, run, run_text
from torchkiln._toml import table

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# A stage's name, or its table: {"use": "prune", "amount": 0.3}.
Stage = str | Mapping[str, Any]


def export(
    model: nn.Module,
    batch: Any,
    path: StrPath | None = None,
    *,
    stages: Sequence[Stage] = (),
    pipeline: StrPath | None = None,
    variables: Mapping[str, Any] | None = None,
    method_name: str = "forward",
    architecture: StrPath | None = None,
    load: bool = False,
    **capture_options: Any,
) -> Any:
    """Captures the model as it is now, and publishes it at `path`. Returns the report.

    stages: What happens between `trace` and `save`. One that every export has, such as `save`, gives it options.
    pipeline: A pipeline file to run instead, with `variables`. It gets the capture as `model`, and `path` as `path`,
        where its `[vars]` has those.
    architecture: Where to keep the capture, for later checkpoints.
    load: Return the first artifact as its runtime opens it, in place of the report. It needs no `path`.
    capture_options: Those of `capture`. Without a `kind`, each is tried.
    """
    program()
    if (pipeline is None and (variables or not (path or load))) or (pipeline is not None and stages):
        raise usage_error("`export` takes a `path` with `stages`, or a `pipeline` with `variables`")
    tables = as_tables(stages)
    tracing = _options_of("trace", tables)
    mode = _options_of("set-mode", tables).get("mode", capture_options.pop("mode", "eval"))
    method_name = tracing.get("method_name", method_name)
    kind = "export" if Path(path or "").suffix == ".pt2" else "script" if "predict_params" in tracing else None
    has_other_weights = bool(_options_of("load-checkpoint", tables).keys() & {"checkpoint", "logdir"})
    request = Request(
        **{"kind": kind, "methods": method_name, "mode": mode, **capture_options},
        takes_checkpoints=has_other_weights or architecture is not None or pipeline is not None,
    )

    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        captured = fulfil(request, model, batch, Path(architecture or Path(folder, "architecture.pt")))
        if pipeline is not None:
            report = _run_file(pipeline, captured, path, variables or {}, is_kept=architecture is not None)
        else:
            source = {
                "model": captured.model,
                "expect": None if has_other_weights or mode != "eval" else captured.expect,
            }
            whole = completed(tables, source, Path(path or Path(folder, "model.pt")), mode, method_name)
            report = run_text("".join(table("stage", stage) for stage in whole))
        return _opened(report) if load else report


def completed(
    stages: Sequence[Mapping[str, Any]], source: Mapping[str, Any], path: Path, mode: str, method_name: str
) -> list[Mapping[str, Any]]:
    """The user's stages, between those that every export has. `source` is the options of `load-checkpoint`."""
    before: dict[str, dict[str, Any]] = {
        "load-checkpoint": dict(source),
        "set-mode": {"mode": mode},
        "trace": {"method_name": method_name},
    }
    is_onnx = _options_of("save", stages).get("format", path.suffix.removeprefix(".")) == "onnx"
    after: dict[str, dict[str, Any]] = {**({"onnx": {}} if is_onnx else {}), "save": {"path": path}}

    def filled(defaults: Mapping[str, Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        return [{"use": use, **options, **_options_of(use, stages)} for use, options in defaults.items()]

    return [*filled(before), *(stage for stage in stages if stage.get("use") not in before | after), *filled(after)]


def as_tables(stages: Sequence[Stage] | Stage) -> list[Mapping[str, Any]]:
    listed = [stages] if isinstance(stages, str | Mapping) else stages
    return [{"use": stage} if isinstance(stage, str) else stage for stage in listed]


def _options_of(use: str, stages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for stage in stages if stage.get("use") == use for key, value in stage.items()}


def _run_file(
    pipeline: StrPath, captured: Captured, path: StrPath | None, variables: Mapping[str, Any], *, is_kept: bool
) -> Report:
    try:
        declared = tomllib.loads(Path(pipeline).read_text(encoding="utf-8-sig")).get("vars", {})
    except (OSError, ValueError):
        return run(pipeline)  # The engine says what is wrong, and where.
    if "model" not in declared and not is_kept:
        raise usage_error(f"{pipeline} has no variable `model` to take the capture", "declare it in [vars]")
    offered = {"model": captured.model, "path": path}
    return run(pipeline, **{name: value for name, value in offered.items() if name in declared and value}, **variables)


def _opened(report: Report) -> Any:
    if not report["artifacts"]:
        raise usage_error("the pipeline saves nothing that `load` could open")
    artifact = report["artifacts"][0]
    match artifact["format"]:
        case "torchscript":
            return torch.jit.load(artifact["path"])
        case "pt2":
            return torch.export.load(artifact["path"]).module()
        case "checkpoint":
            return torch.load(artifact["path"], weights_only=True)
        case "safetensors":
            from safetensors.torch import load_file

            return load_file(artifact["path"])
        case "onnx":
            from onnxruntime import InferenceSession

            return InferenceSession(artifact["path"])
    raise usage_error(f"{artifact['path']} is published, but `load` cannot open the format `{artifact['format']}`")
