"""`kiln capture`, which the `kiln` program runs in the user's Python."""

import argparse
import ast
import importlib.util
import re
import sys
from typing import Any

from torchkiln._errors import KilnError, summary, usage_error


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("kiln capture", description="Capture an architecture as a model file, once.")
    add = parser.add_argument
    add("source", help="FILE.py:FACTORY, which returns (model, batch); hf:FOLDER_OR_NAME; or timm:NAME")
    add("-o", "--output", metavar="MODEL", help="the model file (default: model.pt2, or model.pt for TorchScript)")
    add("--as", dest="kind", choices=["script", "trace", "export"], help="default: the first that works")
    add("--method", action="extend", nargs="+", metavar="NAME", help="the methods (default: forward)")
    add("--dynamic", action="append", metavar="INPUT:AXIS=NAME", help="a dynamic axis, or `none` (default: the batch)")
    add("--input-key", action="append", metavar="KEY", help="a key or position of an input in the batch")
    add("--mode", choices=["eval", "train"], default="eval")
    add("--batch-out", metavar="FILE", help="where the batch goes (default: beside the model file)")
    add("--arg", action="append", default=[], metavar="NAME=VALUE", help="an argument for what builds the model")
    return parser.parse_args()


def parse_dynamic(flags: list[str]) -> dict[str, dict[int, str]]:
    axes: dict[str, dict[int, str]] = {}
    for flag in flags:
        if parts := re.fullmatch(r"(.+):(-?\d+)=(\D.*)", flag):
            axes.setdefault(parts[1], {})[int(parts[2])] = parts[3]
        elif flag != "none":
            raise usage_error(f"`--dynamic {flag}` names no axis", "write INPUT:AXIS=NAME, as in x:0=batch")
    return axes


def parse_assignment(flag: str) -> tuple[str, Any]:
    name, equals, text = flag.partition("=")
    if not equals:
        raise usage_error(f"`--arg {flag}` has no value", "write NAME=VALUE")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return name, text


def main() -> None:
    flags = parse_arguments()
    dynamic = parse_dynamic(flags.dynamic) if flags.dynamic else None
    arguments = dict(map(parse_assignment, flags.arg))
    if not importlib.util.find_spec("torch"):
        raise usage_error(f"{sys.executable} has no PyTorch", "activate the training environment, or set KILN_PYTHON")

    import torch

    from torchkiln._capture import capture
    from torchkiln._sources import build

    torch.manual_seed(0)
    source = build(flags.source, arguments)
    captured = capture(
        source.model,
        source.batch,
        flags.output or ("model.pt2" if flags.kind in (None, "export") else "model.pt"),
        kind=flags.kind,
        methods=flags.method or "forward",
        dynamic=source.dynamic if dynamic is None else dynamic,
        input_key=[int(key) if key.isdigit() else key for key in flags.input_key] if flags.input_key else None,
        mode=flags.mode,
        batch_out=flags.batch_out,
    )
    print(f"{captured.model}: captured as `{captured.kind}`, and checked against the model")
    print(f"{captured.batch}: the example batch\n{captured.expect}: its outputs, for `expect`")


if __name__ == "__main__":
    try:
        main()
    except (KilnError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.status if isinstance(error, KilnError) else 1)
    except Exception as error:
        from torchkiln._lines import line_of_error

        line = line_of_error(error)
        sys.exit(f"error: {summary(error)}" + (f"\n  at {line}" if line else ""))
