"""The flags that the commands share."""

import argparse
import ast
import importlib.util
import re
import sys
from typing import Any

from torchkiln._errors import usage_error


def parser_for(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"kiln {command}", description=description)
    add = parser.add_argument
    add("source", help="FILE.py:FACTORY, which returns (model, batch); hf:FOLDER_OR_NAME; or timm:NAME")
    add("--arg", action="append", default=[], metavar="NAME=VALUE", help="an argument for what builds the model")
    add("--task", help="the head of an hf: model, such as feature-extraction (default: the saved one)")
    return parser


def parse_dynamic(flags: list[str] | None) -> dict[str, dict[int, str]] | None:
    if flags is None:
        return None
    axes: dict[str, dict[int, str]] = {}
    for flag in flags:
        if parts := re.fullmatch(r"(.+):(-?\d+)=(\D.*)", flag):
            axes.setdefault(parts[1], {})[int(parts[2])] = parts[3]
        elif flag != "none":
            raise usage_error(f"`--dynamic {flag}` names no axis", "write INPUT:AXIS=NAME, as in x:0=batch")
    return axes


def parse_assignments(flags: list[str]) -> dict[str, Any]:
    return dict(map(_parse_assignment, flags))


def require_pytorch() -> None:
    if not importlib.util.find_spec("torch"):
        raise usage_error(f"{sys.executable} has no PyTorch", "activate the training environment, or set KILN_PYTHON")


def _parse_assignment(flag: str) -> tuple[str, Any]:
    name, equals, text = flag.partition("=")
    if not equals:
        raise usage_error(f"`--arg {flag}` has no value", "write NAME=VALUE")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return name, text
