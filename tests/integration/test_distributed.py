"""Checkpoints as large trainings write them: distributed, of DeepSpeed, and to be averaged."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from harness import Net, assert_same_weights, capture, images, load, save, target

WRITER = Path(__file__).with_name("write_distributed.py")


def weights(path="out.pth"):
    return torch.load(path, weights_only=True)["model_state_dict"]


def keep(path="out.pth"):
    return save(path, format="checkpoint")


@pytest.mark.parametrize("ranks", [4, pytest.param(3, marks=pytest.mark.slow), pytest.param(6, marks=pytest.mark.slow)])
def test_any_sharding_of_several_ranks(kiln, ranks):
    subprocess.run([sys.executable, WRITER, str(ranks)], check=True, capture_output=True)
    capture(Net(), images(2), "scripted")
    names = [path.name for path in Path("saved").iterdir()]
    assert len(names) >= 4
    kiln.run(target=[target(name, load("model", f"saved/{name}"), keep(f"{name}.pth")) for name in names])
    for name in names:
        assert len(list(Path("saved", name).glob("*.distcp"))) >= ranks
        assert_same_weights(weights(f"{name}.pth"), torch.load("whole.pth"))


def test_only_the_models_tensors_are_read(kiln, net):
    state = {"model": net.state_dict(), "optimizer": {"moments": torch.full((5000,), 7.0)}, "step": 12}
    dcp.save(state, checkpoint_id="run", no_dist=True)
    (piece,) = (
        each for key, each in dcp.FileSystemReader("run").read_metadata().storage_data.items() if "mom" in key.fqn
    )
    with open(f"run/{piece.relative_path}", "r+b") as file:
        file.seek(piece.offset)
        file.write(bytes(piece.length))
    assert kiln.run(load("model", "run"), keep()).metrics("load-checkpoint")["training_step"] == 12
    assert_same_weights(weights(), net.state_dict())


def changed(change):
    def damage(folder):
        index = pickle.loads((folder / ".metadata").read_bytes())
        change(index, next(key for key in index.storage_data if key.fqn == "conv.weight"))
        (folder / ".metadata").write_bytes(pickle.dumps(index))

    return damage


def set_size(index, key):
    index.state_dict_metadata["extra"].size = torch.Size([1 << 40])
    index.state_dict_metadata[key.fqn].chunks[0].sizes = torch.Size([2, 3, 3, 3])


class Command:
    def __reduce__(self):
        return os.system, ("touch ran",)


DAMAGE = {
    "no_index": (lambda folder: (folder / ".metadata").unlink(), ".metadata"),
    "no_rank": (lambda folder: (folder / "__0_0.distcp").unlink(), "__0_0.distcp"),
    "cut_short": (lambda folder: os.truncate(folder / "__0_0.distcp", 2000), "run"),
    "code": (lambda folder: (folder / ".metadata").write_bytes(pickle.dumps(Command())), "run"),
    "hole": (changed(set_size), "run"),
    "outside": (
        changed(lambda index, key: setattr(index.storage_data[key], "relative_path", "../best.pth")),
        "best.pth",
    ),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_folder_is_refused(kiln, net, case):
    dcp.save({**net.state_dict(), "extra": torch.ones(3)}, checkpoint_id="run", no_dist=True)
    damage, words = DAMAGE[case]
    damage(Path("run"))
    status = 75 if case in ("no_index", "cut_short") else 1  # It may still be being written.
    kiln.refuse(load("model", "run", ignore=["extra"]), keep(), saying=words, status=status)
    assert not Path("ran").exists()


def test_deepspeed_is_answered_with_its_command(kiln, net):
    Path("my run/global_step7").mkdir(parents=True)
    Path("my run/latest").write_text("global_step7")
    for name in ("zero_pp_rank_0_mp_rank_00_model_states.pt", "zero_pp_rank_0_mp_rank_00_optim_states.pt"):
        torch.save({"module": {}}, f"my run/global_step7/{name}")
    for path in ("my run", "my run/global_step7"):
        kiln.refuse(load("model", path), keep(), saying=["DeepSpeed", "zero_to_fp32 'my run' "])


def test_a_list_is_averaged_in_float64(kiln, net):
    states = [Net().state_dict() for _ in range(4)]
    for step, (state, large) in enumerate(zip(states, (0, 1e8, 3, -1e8), strict=True), 8):
        state["norm.num_batches_tracked"].fill_(step)
        state["conv.bias"][0] = large
        torch.save({"model": state}, f"step-{step}.pth")
    last_three = {"glob": "step-*.pth", "pick": "last", "count": 3}
    kiln.run(load("model", "${last}"), keep(), vars={"last": last_three})
    expected = {
        key: torch.stack([state[key] for state in states[1:]]).double().mean(0).float()
        if value.is_floating_point()
        else value
        for key, value in states[-1].items()
    }
    assert expected["conv.bias"][0] == 1
    assert_same_weights(weights(), expected)

    dcp.save(states[1], checkpoint_id="distributed", no_dist=True)
    kiln.run(load("model", ["distributed", "step-10.pth", "step-11.pth"]), keep())
    assert_same_weights(weights(), expected)


def test_what_cannot_be_averaged(kiln, net):
    torch.save({key: value for key, value in net.state_dict().items() if key != "conv.bias"}, "part.pth")
    shutil.copy("best.pth", "step-1.pth")
    kiln.refuse(load("model", ["part.pth", "best.pth"]), keep(), saying="conv.bias")
    kiln.refuse(load("model", ["part.pth", "best.pth"], strict=False), keep(), saying="cannot be averaged")
    too_many = {"last": {"glob": "step-*.pth", "pick": "last", "count": 2}}
    kiln.refuse(load("model", "${last}"), keep(), vars=too_many, status=2, saying="matches only 1")
