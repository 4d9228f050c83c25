"""A stranger's encoding, in each format. The oracle is the eager model with the same weights rounded by hand."""

import copy
from pathlib import Path

import pytest
import torch
from harness import IMAGE, TEST_PLUGINS, Function, Net, assert_agrees, capture, images, load, save, stage, target
from harness import tensor_input as tensor
from onnx_harness import error_of, serve
from safetensors.torch import load_file
from torch import nn

PLUGINS = [TEST_PLUGINS / "extensions.so"]


def in_steps(model):
    rounded = copy.deepcopy(model)
    for weight in rounded.parameters():
        if weight.dim() >= 2:
            weight.data = (weight.data * 64).round().clamp(-128, 127) / 64
    return rounded


@pytest.mark.parametrize(("options", "dtype"), [({"divisor": 64}, torch.int8), ({}, torch.float32)])
def test_an_encoding_reaches_torchscript_and_onnx(kiln, kind, options, dtype):
    model, x = Net(), images(3)
    capture(model, images(2), kind)
    targets = [target("a", save()), target("b", stage("onnx"), save("out.onnx"))]
    kiln.run(load(), stage("encode-in-steps", **options), target=targets, input=IMAGE, plugins=PLUGINS)

    module, served = torch.jit.load("out.pt"), serve("out.onnx")
    assert_agrees(module, in_steps(model), x, tolerance=1e-6)
    assert error_of(served(x), in_steps(model)(x)) < 1e-6 < error_of(served(x), model(x))
    assert module.conv.weight.dtype == dtype
    stored = {each.name: each.data_type for each in served.proto.graph.initializer}
    assert stored["conv.weight"] == stored["head.0.weight"] == {torch.int8: 3, torch.float32: 1}[dtype]


@pytest.mark.parametrize("last", [[save()], [stage("onnx"), save("out.onnx")]])
def test_a_file_that_decodes_wrongly_is_refused(kiln, net, last):
    stages = load(), stage("encode-in-steps", divisor=63.9), *last
    kiln.refuse(*stages, input=IMAGE, plugins=PLUGINS, status=3, saying="the written file differs from the model")


@pytest.mark.parametrize("fails", [False, True])
def test_a_write_into_a_shared_weight_stops_every_target(kiln, net, fails):
    targets = [target("a", stage("write-in-place", fails=fails), save("a.pt")), target("b", save("b.pt"))]
    saying = "b/save: stage `write-in-place` has written into `conv.weight`"
    kiln.refuse(load(), target=targets, input=IMAGE, plugins=PLUGINS, saying=saying)


def test_a_tied_table_is_stored_once(kiln):
    table, head = nn.Embedding(50, 8), nn.Linear(8, 50, bias=False)
    head.weight = table.weight
    model, ids = Function(lambda m, x: m.head(m.table(x)), table=table, head=head), torch.tensor([[3, 49, 0]])
    capture(model, ids, "traced")
    inputs = [tensor("x", "batch", 3, dtype="int64", range=[0, 50])]
    kiln.run(
        load(), stage("encode-in-steps", divisor=64), stage("onnx"), save("out.onnx"), input=inputs, plugins=PLUGINS
    )
    served = serve("out.onnx")
    assert [each.name for each in served.proto.graph.initializer if len(each.dims) == 2] == ["table.weight"]
    assert error_of(served(ids), in_steps(model)(ids)) < 1e-6


def test_later_stages_keep_an_encoding(kiln, net):
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.5, layers_to_prune=["conv"])
    stages = load(checkpoint="best.pth"), stage("encode-in-steps", divisor=64), pruning
    stored = kiln.export(*stages, input=IMAGE, plugins=PLUGINS).conv.weight
    assert (stored.dtype, (stored == 0).sum()) == (torch.int8, 54)
    assert torch.equal(stored[stored != 0] / 64, in_steps(net).conv.weight[stored != 0])


def test_a_format_of_plain_weights_refuses_an_encoding(kiln, net):
    stages = load(), stage("encode-in-steps"), save("out.safetensors")
    kiln.refuse(*stages, input=IMAGE, plugins=PLUGINS, saying="`conv.weight` is encoded as steps")


def test_a_format_that_encodes_and_renames_is_verified_and_gated(kiln, net):
    first, top, x = load(checkpoint="best.pth"), {"input": IMAGE, "plugins": PLUGINS}, images(64)
    [artifact] = kiln.run(first, save("out.steps"), **top).report["artifacts"]
    assert torch.equal(load_file("out.steps")["blk/conv.weight"] / 64, in_steps(net).conv.weight)
    assert artifact["verified"] == "weights"
    assert 0.2 < artifact["drift"] / error_of([in_steps(net)(x).detach()], net(x)) < 5

    kiln.refuse(first, save("tight.steps", max_error=1e-6), **top, status=3, saying="`max_error` is 1e-06")
    kiln.refuse(first, save("wrong.steps", offset=1), **top, status=3, saying="does not hold `conv.weight`")
    assert [path.name for path in Path().glob("*.steps")] == ["out.steps"]
