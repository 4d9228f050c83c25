"""The next checkpoint of a known architecture gets a shorter proof, which must stop whatever the full one would."""

import shutil
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import IMAGE, TEST_PLUGINS, Net, assert_agrees, capture, images, load, save, stage, target, tensor_input
from onnx_harness import Served, error_of
from torch import nn

PRUNING = stage("prune", pruning_fn="l1_unstructured", amount=0.1), stage("remove-reparam")


def export(kiln, model, *stages, **top):
    """Each checkpoint has a name of its own, as a trainer's do."""
    name = f"step-{len(list(Path().glob('step-*')))}.pth"
    torch.save(model.state_dict(), name)
    return kiln.attempt(load(checkpoint=name), *stages, **{"input": IMAGE, **top})


def proof_of(result):
    assert result.status == 0, result.stderr
    return result.report["artifacts"][0]["proof"]


@pytest.mark.parametrize(
    "stages",
    [
        (stage("trace"), save()),
        (stage("onnx"), save("out.onnx")),
        (stage("onnx", external_data=True), save("out.onnx", metadata={"step": "1"})),
        (stage("quantize"), stage("trace"), save(max_error=1)),
        (stage("quantize", per_channel=True), save(max_error=1)),
        (*PRUNING, stage("trace"), save(max_error=1)),
    ],
)
def test_the_next_checkpoint(kiln, kind, stages):
    capture(Net(), images(2), kind)
    assert proof_of(export(kiln, Net(), *stages)) == "full"
    short = export(kiln, trained := Net(), *stages)
    assert proof_of(short) == "known graph"
    if stages[0]["use"] == "trace":
        assert_agrees(torch.jit.load("out.pt"), trained, images(7))
    if stages[0]["use"] == "onnx":
        assert error_of(Served("out.onnx")(x := images(7)), trained(x)) < 1e-5

    forced = export(kiln, trained, *stages, flags=["--force"])
    assert proof_of(forced) == "full"
    for figure in ("sha256", "drift"):
        assert short.report["artifacts"][0][figure] == forced.report["artifacts"][0][figure]


def test_what_makes_the_full_proof_again(kiln, net):
    def proof(*stages, model=None, **top):
        return proof_of(export(kiln, model or Net(), *stages, save(), **top))

    assert [proof(), proof()] == ["full", "known graph"]
    assert proof(stage("trace")) == "full"
    assert proof(input=[tensor_input("x", "batch", 3, 8, 8)]) == "full"
    assert proof(plugins=[TEST_PLUGINS / "mischief.so"]) == "full"
    assert proof() == "known graph"

    zeroed = Net()
    zeroed.conv.bias.data.zero_()
    assert [proof(model=zeroed), proof(), proof()] == ["full", "full", "known graph"]
    for file in Path(".kiln/proofs").iterdir():
        file.write_bytes(file.read_bytes()[::-1])
    assert [proof(), proof()] == ["full", "known graph"]
    shutil.rmtree(".kiln/proofs")
    Path(".kiln/proofs").touch()
    assert [proof(), proof()] == ["full", "full"]
    Path(".kiln/proofs").unlink()
    proof()
    capture(Net(), images(2), "traced")
    assert proof() == "full"


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        y = self.layer(x)
        return y.sin() if y.sum() > 0 else y.cos()


def test_a_graph_that_the_weights_steer_is_proved_each_time(kiln):
    capture(Gated().eval(), (), "scripted")
    top = {"input": [tensor_input("x", "batch", 4)]}
    assert [proof_of(export(kiln, Gated(), stage("onnx"), save("m.onnx"), **top)) for _ in range(2)] == ["full"] * 2


class Positions(nn.Module):
    """The example sizes read only the first rows of its first table."""

    def __init__(self):
        super().__init__()
        self.table, self.far_table = (nn.Parameter(torch.randn(64, 4)) for _ in range(2))
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x + torch.cat([self.table, self.far_table])[: x.size(1)]).tanh()


@pytest.fixture
def top(kiln):
    """The top of a pipeline for a capture of Positions, with the sleeping faults."""
    torchkiln.capture(Positions(), torch.randn(2, 5, 4), "model", dynamic={"x": {0: "batch", 1: "length"}})
    return {"plugins": [TEST_PLUGINS / "sleeper.so"], "input": []}


@pytest.mark.parametrize(
    ("fault", "path"),
    [
        ("stage", "m.pt"),
        ("stage", "m.onnx"),
        ("stage before pruning", "m.pt"),
        ("graph", "m.pt"),
        ("lowering", "m.onnx"),
        ("bytes", "m.onnx"),
    ],
)
def test_a_fault_that_comes_with_a_later_checkpoint(kiln, top, fault, path):
    """None shows at the one size that the short proof runs."""
    stages = [stage("sleeper"), *PRUNING * ("pruning" in fault), *[stage("onnx")] * path.endswith("onnx")]
    stages.append(save(path, max_error=1, **({"format": "sleeper"} if fault == "bytes" else {})))
    assert [proof_of(export(kiln, Positions(), *stages, **top)) for _ in range(2)] == ["full", "known graph"]
    published = Path(path).read_bytes()
    for flags in ([], ["--force"]):
        result = export(kiln, Positions(), *stages, env={"FAULT": fault.split()[0]}, flags=flags, **top)
        assert (result.status, Path(path).read_bytes() == published) == (3, True), result.stderr


def test_a_fault_that_equal_weights_hid_from_the_proof(kiln, top):
    top |= {"env": {"FAULT": "twin"}}
    untrained = Positions()
    untrained.far_table.data.copy_(untrained.table)
    assert [export(kiln, each, stage("sleeper"), save(), **top).status for each in (untrained, Positions())] == [0, 3]


def test_a_runtime_that_fails_on_the_values_of_a_late_position(kiln, top):
    top |= {"env": {"FAULT": "large values"}}
    stages = stage("onnx"), save("m.onnx")
    assert [proof_of(export(kiln, Positions(), *stages, **top)) for _ in range(2)] == ["full", "known graph"]
    trained = Positions()
    trained.table.data[40] = 1e5
    assert export(kiln, trained, *stages, **top).status == 3
    assert [proof_of(export(kiln, Positions(), *stages, **top)) for _ in range(2)] == ["full", "full"]


def test_what_a_forced_run_refuses_is_neither_up_to_date_nor_known(kiln, top):
    stages = load(), stage("sleeper"), save()
    kiln.run(*stages, **top)
    assert kiln.attempt(*stages, flags=["--force"], env={"FAULT": "stage"}, **top).status == 3
    again = kiln.attempt(*stages, **top)
    assert (again.report["status"], proof_of(again)) == ("ok", "full")


def test_a_forced_refusal_counts_for_the_same_export_with_other_flags(kiln, top):
    top |= {"target": [target("only", stage("sleeper"), save("${name}.pt"))], "vars": {"name": "out"}}
    elsewhere = ["--set", "name=other"]
    for flags in ([], elsewhere):
        kiln.run(load(), flags=flags, **top)
    assert kiln.attempt(load(), flags=["--force", "--target", "only"], env={"FAULT": "stage"}, **top).status == 3
    assert [kiln.run(load(), flags=flags, **top).report["status"] for flags in ([], elsewhere)] == ["ok", "up-to-date"]


def test_a_forced_refusal_counts_after_another_target_has_failed(kiln, top):
    first = target("first", save("folder/first.pt"))
    top |= {"target": [first, target("second", stage("sleeper"), save())]}
    kiln.run(load(), **top)
    Path("folder").rename("moved")
    Path("folder").touch()
    assert kiln.attempt(load(), flags=["--force"], env={"FAULT": "stage"}, **top).status == 1
    Path("folder").unlink()
    Path("moved").rename("folder")
    assert kiln.attempt(load(), **top).report["status"] == "ok"


@pytest.mark.parametrize(("value", "saying"), [(0.0, "do not depend on the inputs"), (3e38, "on the example inputs")])
def test_a_ruined_checkpoint_is_still_stopped(kiln, net, value, saying):
    assert [proof_of(export(kiln, Net(), save())) for _ in range(2)] == ["full", "known graph"]
    net.head[0].bias.data.fill_(2)
    net.head[2].weight.data.fill_(value)
    result = export(kiln, net, save())
    assert (result.status, saying in result.stderr) == (3, True), result.stderr


def test_the_memory_may_lie_in_a_bucket(kiln, net, bucket):
    flags = ["--state-dir", bucket / "state"]
    assert [proof_of(export(kiln, Net(), save(), flags=flags)) for _ in range(2)] == ["full", "known graph"]
