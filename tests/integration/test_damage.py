"""A few changed bytes in any file end in a documented status and a plain message, and never in other weights."""

import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import KINDS, Net, assert_same_weights, capture, images, load, rezip, save, stage, tensor_input

TRIALS = [3, pytest.param(40, marks=pytest.mark.slow)]
CRASH = re.compile(r"signal \d|bad_alloc|frame #|terminate called|enough memory|INTERNAL ASSERT")
WRITERS = {
    "zip": torch.save,
    "legacy": lambda weights, path: torch.save(weights, path, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
    "npz": lambda weights, path: np.savez_compressed(Path(path).open("wb"), **weights),  # noqa: SIM115
}


def damaged(content, rolls):
    content = bytearray(content)
    for _ in range(rolls.randint(1, 4)):
        content[rolls.randrange(len(content))] ^= rolls.choice([1, 2, 4, 32, 128, rolls.randint(1, 255)])
    return bytes(content)


def damage_in_place(path, rolls):
    Path(path).write_bytes(damaged(Path(path + ".whole").read_bytes(), rolls))


def damage_behind_the_checksums(path, rolls):
    """As a faulty writer would: a description is wrong, and the archive around it is sound."""
    entry = rolls.choice([r"data\.pkl$|/model\.json$", r"\.(pkl|json|py)$"])
    rezip(path + ".whole", path, change=lambda name, data: damaged(data, rolls) if re.search(entry, name) else data)


@pytest.fixture
def verdicts(kiln, record_property):
    """Damages a file again and again, and yields after each run that still succeeded."""

    def try_all(path, trials, damage=damage_in_place):
        Path(path).rename(path + ".whole")
        statuses = Counter()
        for trial in range(trials):
            damage(path, random.Random(trial))
            Path("out.safetensors").unlink(missing_ok=True)
            result = kiln.call("run", "pipeline.toml", "--force", "--timeout", "60")
            statuses[result.status] += 1
            assert result.status in (0, 1, 2, 3, 75) and not CRASH.search(result.stderr), (trial, result.stderr)
            assert "timed out" not in result.stderr
            if result.status == 0:
                yield
            else:
                assert "error: " in result.stderr and not Path("out.safetensors").exists()
        record_property("statuses", dict(statuses))

    return try_all


def write_pipeline(kiln, **top):
    kiln.write(load(checkpoint="best.pth"), stage("set-mode"), stage("trace"), save("out.safetensors"), **top)


def assert_published(net):
    assert_same_weights(safetensors.torch.load_file("out.safetensors"), net.state_dict())


INPUT = [tensor_input("x", 2, 3, 6, 6)]


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("form", WRITERS)
def test_a_checkpoint(kiln, net, verdicts, form, trials):
    WRITERS[form](net.state_dict(), "best.pth")
    write_pipeline(kiln, input=INPUT)
    for _ in verdicts("best.pth", trials):
        if form in ("zip", "npz"):  # The others have no checksums.
            assert_published(net)


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_model(kiln, net, verdicts, kind, trials):
    capture(Net(), images(2), kind)
    write_pipeline(kiln, input=INPUT)
    for _ in verdicts("model", trials):
        assert_published(net)


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("file", ["best.pth", "traced", "pt2"])
def test_a_description_inside_an_archive(kiln, net, verdicts, file, trials):
    capture(Net(), images(2), "pt2" if file == "pt2" else "traced")
    write_pipeline(kiln, input=INPUT)
    list(verdicts(file if file == "best.pth" else "model", trials, damage_behind_the_checksums))


@pytest.mark.parametrize("trials", TRIALS)
def test_a_pipeline(kiln, net, verdicts, trials):
    write_pipeline(kiln, input=INPUT, vars={"run": "a"}, name="${run}")
    list(verdicts("pipeline.toml", trials))


@pytest.mark.parametrize("trials", TRIALS)
def test_an_input_file(kiln, net, verdicts, trials):
    np.save("x.npy", images(1)[:, :, :2, :2])
    write_pipeline(kiln, input=[{"name": "x", "file": "x.npy"}])
    for _ in verdicts("x.npy", trials):
        assert_published(net)


def test_a_program_cut_short_after_the_zip_inside_it_means_try_later(kiln):
    content = Path(capture(Net(), images(2), "pt2")).read_bytes()
    assert content.count(b"PK\5\6") == 2
    Path("model").write_bytes(content[:-100])
    kiln.refuse(load(), status=75, saying="truncated")
