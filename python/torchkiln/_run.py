"""Starts the `kiln` program."""

import json
import os
import shutil
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from torchkiln._errors import KilnError, usage_error
from torchkiln._toml import spell

StrPath = str | os.PathLike[str]
Report = dict[str, Any]


def run(pipeline: StrPath, /, **variables: Any) -> Report:
    """Runs a pipeline file with these values for its `[vars]`, and returns the report. Raises `KilnError`."""
    assignments = [f"--set={name}={_as_typed(value)}" for name, value in variables.items()]
    return _start([*assignments, "--", os.fspath(pipeline)])


def run_text(pipeline: str) -> Report:
    """Runs the text of a pipeline, whose relative paths start at the working directory."""
    return _start(["-"], pipeline.encode())


def program() -> str:
    """`KILN_PROGRAM`, or else the `kiln` that came with this package, that on `PATH`, or the checkout's."""
    chosen = os.environ.get("KILN_PROGRAM")
    usual = [*_installed_programs(), "kiln", str(Path(__file__).parents[2] / "build/bin/kiln")]
    for candidate in [chosen] if chosen else usual:
        if found := shutil.which(candidate):
            return found
    raise usage_error(
        f"KILN_PROGRAM is {chosen}, which is no program" if chosen else "the program `kiln` is not on PATH",
        "install torchkiln's wheel, or put the `bin` folder of its engine on PATH or its `kiln` in KILN_PROGRAM",
    )


def _installed_programs() -> list[str]:
    """An environment need not be activated, so its `bin` need not be on `PATH`."""
    found = metadata.distributions(name="torchkiln", path=[str(Path(__file__).parents[1])])
    return [str(file.locate()) for each in found for file in each.files or () if file.match("bin/kiln")]


def _as_typed(value: Any) -> str:
    # `--set` expands no variable, so the `$$` of a quoted text goes back to `$`.
    return os.fspath(value) if isinstance(value, str | os.PathLike) else spell(value).replace("$$", "$")


def _start(arguments: list[str], text: bytes = b"") -> Report:
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        file = Path(folder, "report.json")
        status = subprocess.run([program(), "run", "--report", file, *arguments], input=text, check=False).returncode
        if not file.exists():
            raise KilnError(f"kiln ended with status {status}, and left no report", status=status or 1)
        report: Report = json.loads(file.read_bytes())
    if status != 0:
        raise KilnError(report["error"], status=status, report=report)
    return report
