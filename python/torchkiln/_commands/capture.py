"""`kiln capture`."""

import argparse
from pathlib import Path

from torchkiln._commands.flags import parse_assignments, parse_dynamic, parser_for, require_pytorch


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = parser_for("capture", "Capture an architecture as a model file, once.")
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="the model file (default: model.pt2, or model.pt for TorchScript)")
    add("--as", dest="kind", choices=["script", "trace", "export"], help="default: the first that works")
    add("--method", action="extend", nargs="+", metavar="NAME", help="the methods (default: forward)")
    add("--dynamic", action="append", metavar="INPUT:AXIS=NAME", help="a dynamic axis, or `none` (default: the batch)")
    add("--input-key", action="append", metavar="KEY", help="a key or position of an input in the batch")
    add("--mode", choices=["eval", "train"], default="eval")
    add("--batch-out", metavar="FILE", help="where the batch goes (default: beside the model file)")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    flags = parse(arguments)
    dynamic, keywords = parse_dynamic(flags.dynamic), parse_assignments(flags.arg)
    require_pytorch()

    from torchkiln._capture import Request, fulfil
    from torchkiln._detectors import is_torchvision_detector
    from torchkiln._sources import build

    source = build(flags.source, keywords, task=flags.task)
    request = Request(
        kind=flags.kind,
        methods=flags.method or source.methods,
        dynamic=source.dynamic if dynamic is None else dynamic,
        input_key=[int(key) if key.isdigit() else key for key in flags.input_key] if flags.input_key else None,
        mode=flags.mode,
        batch_out=flags.batch_out,
        origin=source.origin,
    )
    may_be_exported = len(source.methods) == 1 and not is_torchvision_detector(source.model)
    is_exported = flags.kind in (None, "export") and may_be_exported
    path = Path(flags.output or ("model.pt2" if is_exported else "model.pt"))
    captured = fulfil(request, source.model, source.batch, path)
    print(f"{captured.model}: captured as `{captured.kind}`, and checked against the model")
    print(f"{captured.batch}: the example batch\n{captured.expect}: its outputs, for `expect`")
