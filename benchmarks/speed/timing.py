"""Whole-process time and peak memory. It imports no PyTorch, since a child's peak starts at its parent's size."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass
class Cost:
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def measure(command: Command, folder: Path, keeps_files: bool) -> Cost:
    """A program may print `uncounted SECONDS` for work that is no part of what it shows."""
    for old in [] if keeps_files else [*folder.glob("peer.*"), *folder.glob("out/*"), *folder.glob("optimum/*")]:
        old.unlink()
    shutil.rmtree(folder / "olive", ignore_errors=True)
    os.sync()  # So that no run pays for what the one before it left unwritten.
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        lines = output.read().splitlines()
    if process.returncode != 0:
        sys.exit("\n".join([*lines, f"failed: {command}"]))
    uncounted = sum(float(line.split()[1]) for line in lines if line.startswith("uncounted "))
    return Cost(seconds - uncounted, usage.ru_maxrss / 1024)


def medians(commands: dict[str, Command], folder: Path, runs: int, keeps_files: bool = False) -> dict[str, Cost]:
    """Runs the commands in turn, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: measure(command, folder, keeps_files) for name, command in commands.items()} for _ in range(runs)]
    return {
        name: Cost(
            statistics.median(each[name].seconds for each in rounds),
            statistics.median(each[name].mebibytes for each in rounds),
        )
        for name in commands
    }
