"""A model's files in a scratch folder, and the commands that export them."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from timing import Command

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"

STAGES = {
    "trace": ['use = "trace"'],
    "int8": ['use = "quantize"', 'use = "trace"'],
    "prune": ['use = "prune", pruning_fn = "l1_unstructured", amount = 0.3', 'use = "remove-reparam"', 'use = "trace"'],
    "onnx": ['use = "onnx"'],
}
SHARED_STAGES = ['use = "load-checkpoint", model = "model.pt", checkpoint = "${checkpoint}"', 'use = "set-mode"']


@contextmanager
def prepared(model: str) -> Iterator[Path]:
    # In the build folder, since /tmp may be held in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        subprocess.run([sys.executable, "-Wignore", HERE / "write_inputs.py", model], cwd=folder, check=True)
        yield Path(folder)


def artifact(job: str) -> str:
    return f"out/{job}.{'onnx' if job == 'onnx' else 'pt'}"


def stage_list(stages: list[str]) -> str:
    return "stage = [" + ", ".join(f"{{ {stage} }}" for stage in stages) + "]\n"


def kiln(folder: Path, *jobs: str) -> Command:
    """Writes a pipeline with one target for each job."""
    text = (
        'vars = { checkpoint = "checkpoint.pth" }\n' + stage_list(SHARED_STAGES) + (folder / "inputs.toml").read_text()
    )
    for job in jobs:
        gate = ", max_error = 100" if job == "prune" else ""  # Pruning ruins a model with random weights.
        stages = [*STAGES[job], f'use = "save", path = "{artifact(job)}"{gate}']
        text += f'[[target]]\nname = "{job}"\n{stage_list(stages)}'
    pipeline = folder / ("-".join(jobs) + ".toml")
    pipeline.write_text(text)
    return [BUILD / "bin" / "kiln", "run", pipeline]


def script(model: str, job: str, python: str | Path = sys.executable) -> Command:
    return [python, "-Wignore", HERE / "script.py", model, job]
