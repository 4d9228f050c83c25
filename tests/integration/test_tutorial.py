"""Follows docs/tutorial.md as a reader would, and runs the example that opens each other page.

The code blocks of a page are the script:
- a block whose first line is a comment with a file name is saved as that file;
- a `diff` block is an edit of kiln.toml;
- a `console` block has commands after `$`, each followed by what it prints, in which `...` stands for any lines
  and a line that is indented by four spaces continues the one before;
- a `crontab` block has a command that runs in the home folder and prints nothing.
A command must succeed, unless the page goes on to show its status with `echo $?`.
"""

import math
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from harness import KILN, ROOT, distance

DECIMAL = r"\d+\.\d+(?:e-\d+)?|\d+e-\d+"


def blocks_of(text):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)


def lines_of(output):
    """Without durations, and with each run of spaces as one."""
    return [" ".join(line.split()) for line in re.sub(r"in [\d.]+ s\b", "in a moment", output).splitlines()]


def line_matches(shown, printed):
    """Words and whole numbers must be equal. Other figures vary by machine, and need only be near."""
    found = re.fullmatch(rf"({DECIMAL}|\d+)".join(map(re.escape, re.split(DECIMAL, shown))), printed)
    return found is not None and all(
        math.isclose(float(ours), float(theirs), rel_tol=0.05, abs_tol=0.05)
        for ours, theirs in zip(re.findall(DECIMAL, shown), found.groups(), strict=True)
    )


def matches(shown, printed):
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(matches(shown[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
    return bool(printed) and line_matches(shown[0], printed[0]) and matches(shown[1:], printed[1:])


class Reader:
    """Does what a page says, in the working directory."""

    def __init__(self, **environment):
        self.environment = {"HOME": str(Path.cwd().parent), "OMP_NUM_THREADS": "1", **environment}
        self.statuses = []

    def follow(self, text):
        for language, block in blocks_of(text):
            if language == "console":
                self.converse(block)
            elif language == "diff":
                self.edit(Path("kiln.toml"), block)
            elif language == "crontab":
                self.run(block.split(maxsplit=5)[5], shown="", status=0, folder=self.environment["HOME"])
            else:
                name = re.match(r"# ([\w-]+\.\w+)\n", block)
                assert name, f"this block is neither a file nor a command:\n{block}"
                Path(name[1]).write_text(block)

    def converse(self, block):
        steps = [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", block)[1:]]
        for (command, shown), (following, its_output) in zip(steps, [*steps[1:], ("", "")], strict=True):
            if command != "echo $?":
                status = int(its_output) if following == "echo $?" else 0
                self.run(command, shown.replace("\n    ", " "), status)

    def edit(self, path, diff):
        lines = diff.splitlines()
        before, after = ("\n".join(line[1:] for line in lines if not line.startswith(mark)) for mark in "+-")
        assert path.read_text().count(before) == 1, f"{path} does not have these lines once:\n{before}"
        path.write_text(path.read_text().replace(before, after))

    def run(self, command, shown, status, folder=None):
        # The manual promises that an export needs no Python, so it gets none.
        tools = [] if command.startswith("kiln run") else [Path(sys.executable).parent, os.defpath]
        done = subprocess.run(
            ["/bin/sh", "-c", command],
            cwd=folder,
            env={**self.environment, "PATH": os.pathsep.join(map(str, [KILN.parent, *tools]))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        # On a terminal, `ls` puts its names on one line.
        printed = " ".join(done.stdout.split()) if command.startswith("ls ") else done.stdout
        story = f"$ {command}\nexited with {done.returncode} and printed:\n{done.stdout}\nThe page shows:\n{shown}"
        assert done.returncode == status, story
        assert matches(lines_of(shown), lines_of(printed)), story
        self.statuses.append(status)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's `~/digits`."""
    (tmp_path / "digits").mkdir()
    monkeypatch.chdir(tmp_path / "digits")
    return tmp_path / "digits"


@torch.no_grad()
def distance_from_eager(artifact, epoch):
    model = runpy.run_path("model.py")["Digits"]().eval()
    model.load_state_dict(torch.load(f"run/epoch-{epoch}.pth")["model"])
    images = np.load("valid.npz")["image"]
    [scores] = onnxruntime.InferenceSession(artifact).run(None, {"image": images})
    return distance(torch.from_numpy(scores), model(torch.from_numpy(images)))


def test_the_tutorial(folder):
    uncompressed, compressed = (ROOT / "docs/tutorial.md").read_text().split("## 6. Compress the model")
    reader = Reader()

    reader.follow(uncompressed)
    assert distance_from_eager("out/model.onnx", epoch=2) < 1e-5

    reader.follow(compressed)
    assert [status for status in reader.statuses if status] == [3, 75, 3]
    assert sorted(os.listdir("served")) == ["1", "2"]
    for artifact, epoch in [("out/model.onnx", 3), ("served/1/model.onnx", 2), ("served/2/model.onnx", 3)]:
        assert [other for other in (1, 2, 3, 4) if distance_from_eager(artifact, other) < 0.03] == [epoch]


def hub_settings():
    """What a download needs on this machine."""
    own = {name: value for name, value in os.environ.items() if re.match(r"(?i)HF_|SSL_|\w+_(PROXY|CA_BUNDLE)$", name)}
    return {"HF_HOME": str(Path.home() / ".cache/huggingface"), **own}


PAGES_OF_PIPELINES = [
    "pipelines",
    "checkpoints",
    "verification",
    "compression",
    "quantization",
    "gates",
    "scheduling",
    "serving",
    "security",
    "onnx",
]
PAGES_OF_PYTHON = ["python", "capturing", "models", "migrating", "wrapping", "exporting", "data", "generation"]
PAGES_OF_PYTHON += ["detectors", "images"]


@pytest.mark.parametrize(
    "page", [*PAGES_OF_PIPELINES, *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES_OF_PYTHON)]
)
def test_the_example_that_opens_a_page(folder, page):
    (folder / "pipelines").mkdir()
    (folder / "pipelines/quickstart").symlink_to(ROOT / "pipelines/quickstart")
    reader = Reader(PYTHONPATH=str(ROOT / "python"), **hub_settings())
    reader.follow((ROOT / f"docs/{page}.md").read_text().split("\n## ")[0])
    assert reader.statuses


def test_the_example_of_buckets(folder, bucket):
    bucket.put("digits.pt2", ROOT / "pipelines/quickstart/digits.pt2")
    bucket.put("run/checkpoint-1.pth", ROOT / "pipelines/quickstart/best.pth")
    reader = Reader(**bucket.environment)
    reader.follow((ROOT / "docs/buckets.md").read_text().split("\n## ")[0].replace("s3://models/", bucket / ""))
    assert reader.statuses == [0, 0]


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        ("load: done in 7.50 s\nother\nout: 4 weights, error 0, accuracy 0.88", True),
        ("load: done in 0.02 s\nout: 5 weights, error 2e-07, accuracy 0.9", False),
        ("load: done in 0.02 s\nout: 4 weights, error 2e-07, accuracy 0.5", False),
        ("load: done in 0.02 s\nout: 4 tensors, error 2e-07, accuracy 0.9", False),
        ("load: done in 0.02 s\nout: 4 weights, error 2e-07, accuracy 0.9\nwarning: new", False),
        ("load: done in 0.02 s", False),
    ],
)
def test_only_figures_may_differ_from_a_page(printed, is_same):
    shown = "load: done in 0.02 s\n...\nout: 4 weights, error 2.1e-07, accuracy 0.897"
    assert matches(lines_of(shown), lines_of(printed)) == is_same


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_of_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to {path}#{anchor}"
