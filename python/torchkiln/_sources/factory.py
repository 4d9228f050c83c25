"""A model that a function of the user's builds."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchkiln._errors import usage_error
from torchkiln._sources.source import Source


def from_factory(name: str, arguments: Mapping[str, Any]) -> Source:
    file, _, function = name.rpartition(":")
    if not file or not function:
        raise usage_error(f"`{name}` names no model", "write FILE.py:FACTORY, hf:FOLDER_OR_NAME or timm:NAME")
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or not spec or not spec.loader:
        raise usage_error(f"there is no Python file {file}")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        own = [
            key for key, value in vars(module).items() if inspect.isfunction(value) and value.__module__ == path.stem
        ]
        raise usage_error(f"{file} has no function `{function}`", f"it defines {', '.join(own) or 'none'}")
    made = getattr(module, function)(**arguments)
    if not isinstance(made, tuple | list) or len(made) != 2:
        raise usage_error(f"`{function}` returns a {type(made).__name__}", "return `(model, batch)`")
    return Source(*made)
