"""The onnx stage's options, the file that it gives, and what it refuses."""

from pathlib import Path
from typing import NamedTuple

import onnx
import pytest
import torch
from harness import IMAGE, Function, Net, capture, images, load, save, save_pruned, stage, target, tensor_input
from onnx_harness import assert_serves, error_of, export, serve
from torch import nn
from torch.nn.utils import prune
from zoo import ZOO

ROWS = [tensor_input("x", "batch", 4)]
TO_ONNX = stage("onnx"), save("out.onnx")


def shapes(ports):
    return {port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim] for port in ports}


def initializers(served):
    return {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in served.proto.graph.initializer}


def test_a_checkpoint_becomes_a_file_with_its_names_and_axes(kiln, kind):
    capture(Net(), images(2), kind)
    trained = Net()
    torch.save(trained.state_dict(), "best.pth")
    served = export(kiln, load(checkpoint="best.pth"), stage("set-mode"), input=IMAGE)
    assert_serves(served, trained, images(7))
    assert shapes(served.proto.graph.input) == {"x": ["batch", 3, 6, 6]}
    assert shapes(served.proto.graph.output) == {"output": ["batch", 5]}
    assert [(each.domain, each.version) for each in served.proto.opset_import] == [("", 18)]
    stored = initializers(served)
    assert stored.keys() == trained.state_dict().keys() - {"norm.num_batches_tracked"}
    for name, tensor in stored.items():
        assert torch.equal(tensor.t() if tensor.dim() == 2 else tensor, trained.state_dict()[name])
    (artifact,) = kiln.last.report["artifacts"]
    assert (artifact["format"], artifact["verified"]) == ("onnx", "outputs")
    assert artifact["verified_on"].startswith("ONNX Runtime 1.")


def test_the_same_sources_give_the_same_bytes(kiln, net):
    runs = [kiln.run(load(checkpoint="best.pth"), stage("onnx"), save(f"{n}/out.onnx"), input=IMAGE) for n in "ab"]
    assert len({run.report["artifacts"][0]["sha256"] for run in runs}) == 1


def test_a_tied_weight_is_stored_once(kiln, kind):
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50, bias=False)).eval()
    model[1].weight = model[0].weight
    capture(model, torch.randint(50, (2, 3)), kind)
    served = export(kiln, load(), input=[tensor_input("ids", "batch", 3, dtype="int64", range=[0, 50])])
    assert [tensor.numel() for tensor in initializers(served).values()] == [400]
    assert_serves(served, model, torch.randint(50, (5, 3)))


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ({"image": {"0": "n", "-1": "width"}, "scores": {"0": "n"}}, ["n", 3, 6, "width"]),
        ({"image": [0]}, ["image_0", 3, 6, 6]),
        ({}, [2, 3, 6, 6]),
    ],
)
def test_names_and_dynamic_axes(kiln, net, axes, expected):
    options = {"input_names": ["image"], "output_names": ["scores"], "dynamic_axes": axes}
    served = export(kiln, load(checkpoint="best.pth"), options=options, input=IMAGE)
    assert shapes(served.proto.graph.input) == {"image": expected}
    assert shapes(served.proto.graph.output) == {"scores": [expected[0], 5]}
    assert_serves(served, net, torch.randn([size if isinstance(size, int) else 9 for size in expected]))


def test_an_axis_that_the_capture_fixed_cannot_be_made_dynamic(kiln):
    capture(Net(), images(2), "pt2")
    kiln.refuse(load(), stage("onnx", dynamic_axes={"x": {"2": "rows"}}), save("out.onnx"), status=3, saying="`rows`")


@pytest.mark.parametrize(
    ("options", "status", "saying"),
    [
        ({"opset_version": 8}, 2, "opset_version"),
        ({"dynamic_axes": {"x": {"first": "n"}}}, 2, "`dynamic_axes` cannot give `x`"),
        ({"input_names": ["a"], "output_names": ["a"]}, 2, "`a` cannot be a name"),
        ({"custom_opsets": {"com.example": "1"}}, 2, "`com.example` cannot have the version"),
        ({"runtime_libraries": ["absent.so"]}, 2, "absent.so does not exist"),
        ({"dynamic_axes": {"outpt": [0]}}, 1, "did you mean `output`"),
        ({"dynamic_axes": {"x": [4]}}, 1, "dimension 4 of `x`, which has 4"),
        ({"input_names": ["a", "b"]}, 1, "has 2 names, but the model has only `x`"),
        ({"output_names": ["conv.weight"]}, 1, "has the name of a weight"),
    ],
)
def test_bad_options(kiln, net, options, status, saying):
    kiln.refuse(load(), stage("onnx", **options), save("out.onnx"), input=IMAGE, status=status, saying=saying)


@pytest.mark.parametrize("before", [[], [stage("onnx"), stage("quantize")]])
def test_save_needs_a_current_onnx_model(kiln, net, before):
    kiln.refuse(load(), *before, save("out.onnx"), input=IMAGE, status=2, saying="`onnx`")


class Named(nn.Module):
    def forward(self, x):
        return {"b": x + 1, "a": x * 2}


@pytest.mark.parametrize("names", [[], ["a", "b"]])
def test_each_key_of_a_dictionary_keeps_its_value(kiln, kind, names):
    capture(Named().eval(), torch.randn(2, 4), kind)
    served = export(kiln, load(), options={"output_names": names}, input=ROWS)
    assert served.outputs == (names or ["b", "a"])
    x = torch.randn(3, 4)
    assert error_of(served(x), [Named()(x)[name] for name in served.outputs]) == 0


def test_a_key_cannot_name_another_output(kiln):
    capture(Named().eval(), torch.randn(2, 4), "scripted")
    kiln.refuse(load(), stage("onnx", output_names=["a", "c"]), input=ROWS, saying="another one has that key")


class Pair(NamedTuple):
    total: torch.Tensor
    rows: int


class Nested(nn.Module):
    def forward(self, batch: dict[str, torch.Tensor], scale: float, extra: torch.Tensor | None = None):
        return Pair(batch["a"] * scale + batch["b"], batch["a"].size(0)), extra

    @torch.jit.export
    def shout(self, x: torch.Tensor, how: str = "twice"):
        return x * 2 if how == "twice" else x


def test_nested_inputs_and_numbers(kiln):
    capture(Nested().eval(), None, "scripted")
    inputs = [tensor_input("batch.a", "n", 4), tensor_input("batch.b", "n", 4), {"name": "scale", "value": 1.5}]
    served = export(kiln, load(), input=inputs)
    assert served.inputs == ["batch.a", "batch.b", "scale"]
    a, b = torch.randn(2, 5, 4)
    assert error_of(served(a, b, torch.tensor(-3.0).double()), Nested()({"a": a, "b": b}, -3.0)) < 1e-6


def test_method_name_and_metadata(kiln):
    capture(Nested().eval(), None, "scripted")
    stages = load(), stage("onnx", method_name="shout", verbose=True), save("out.onnx", metadata={"né": "ü", "n": 3})
    result = kiln.run(*stages, input=ROWS)
    served = serve("out.onnx")
    assert_serves(served, Nested().shout, torch.randn(3, 4))
    assert {entry.key: entry.value for entry in served.proto.metadata_props} == {"né": "ü", "n": "3"}
    assert "Mul(" in result.stderr


def test_text_inputs_are_refused(kiln):
    capture(Nested().eval(), None, "scripted")
    inputs = [*ROWS, {"name": "how", "value": "once"}]
    kiln.refuse(load(), stage("onnx", method_name="shout"), input=inputs, saying=["`how`", "predict_params"])


@pytest.mark.parametrize("folds", [True, False])
def test_constant_folding(kiln, folds):
    model = Function(lambda _, x: x + torch.arange(4.0).cos())
    capture(model, torch.randn(2, 4), "traced")
    served = export(kiln, load(), options={"do_constant_folding": folds}, input=ROWS)
    assert ("Cos" in served.operators) != folds
    assert_serves(served, model, torch.randn(3, 4))


@pytest.mark.parametrize("name", ["mlp", pytest.param("resnet18", marks=pytest.mark.slow)])
def test_old_opsets(kiln, name, kind):
    if name == "mlp":
        layers = nn.Flatten(), nn.Linear(108, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)
        model, batch, top = nn.Sequential(*layers, nn.Softmax(1)).eval(), (images(5),), {"input": IMAGE}
        capture(model, images(2), kind)
    else:
        model, batch, top = ZOO[name].model(), ZOO[name].batch(2), ZOO[name].pipeline()
        ZOO[name].capture(kind)
    torch.save(model.state_dict(), "best.pth")
    targets = [target(f"v{n}", stage("onnx", opset_version=n), save(f"{n}.onnx")) for n in range(9, 13)]
    kiln.run(load(checkpoint="best.pth"), target=targets, **top)
    for opset in range(9, 13):
        served = serve(f"{opset}.onnx")
        assert served.proto.opset_import[0].version == opset
        assert_serves(served, model, *batch)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x) + torch.special.bessel_j0(x).sum()


def test_one_error_lists_every_missing_operator(kiln, kind):
    model = nn.Sequential(nn.Linear(4, 4), Spectrum(), nn.Tanh()).eval()
    capture(model, torch.randn(3, 4), kind, dynamic=())
    result = kiln.refuse(load(), *TO_ONNX, input=[tensor_input("x", 3, 4)])
    lines = [line for line in result.stderr.splitlines() if line.startswith("    `aten::")]
    assert [line.split("`")[1] for line in lines] == ["aten::linalg_svdvals", "aten::special_bessel_j0"]
    place = f"{Path(__file__).name}:{Spectrum.forward.__code__.co_firstlineno + 1}"
    assert all("layer `1`" in line and place in line for line in lines)


def test_a_random_model_is_verified_by_structure(kiln, net):
    served = export(kiln, load(), stage("set-mode", mode="train"), input=IMAGE)
    assert kiln.last.report["artifacts"][0]["verified"] == "structure"
    x = images(8)
    assert not torch.equal(served(x)[0], served(x)[0])


def test_the_file_rejects_what_the_export_ruled_out(kiln):
    model = Function(lambda _, x: x * 2 if x.size(0) < 9 else x)
    capture(model, torch.randn(3, 4), "pt2", dynamic_shapes=(({0: torch.export.Dim("n", max=8)},),))
    served = export(kiln, load())
    assert_serves(served, model, torch.randn(8, 4))
    with pytest.raises(Exception, match="at most 8"):
        served(torch.randn(9, 4))


class Checked(nn.Module):
    def forward(self, x):
        if bool(x.max() > 100):
            raise ValueError("too hot")
        return x + 1


def test_the_file_fails_where_the_script_raises(kiln):
    capture(Checked().eval(), None, "scripted")
    served = export(kiln, load(), input=ROWS)
    assert_serves(served, Checked(), torch.randn(3, 4))
    with pytest.raises(Exception, match="too hot"):
        served(torch.full((3, 4), 101.0))


def exported_control_flow(net, x):
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import scan, while_loop

    chosen = torch.cond(x.sum() > 0, net.layer, torch.cos, (x,))
    (grown,) = while_loop(lambda y: y.sum() < 99, lambda y: (y * 2 + 1,), (x.abs(),))
    running = scan(lambda total, row: (total + row, total * row), torch.ones(4), x)
    return chosen, grown, map_rows(lambda row: row.softmax(0), x), running


def test_the_control_flow_of_an_exported_program(kiln):
    model = Function(exported_control_flow, layer=nn.Linear(4, 4)).requires_grad_(False)
    capture(model, torch.randn(3, 4), "pt2")
    served = export(kiln, load())
    assert {"If", "Loop"} <= set(served.operators)
    for x in (torch.rand(5, 4), -torch.rand(7, 4)):
        assert_serves(served, model, x)


@pytest.mark.slow
def test_weights_past_2_gb_go_to_a_data_file_named_by_content(kiln, monkeypatch):
    model = nn.Sequential(nn.Embedding(540_000, 1024), nn.Linear(1024, 2)).eval()
    capture(model, None, "scripted")
    ids = torch.tensor([0, 539_999, 77])
    top = {"input": [tensor_input("ids", "batch", dtype="int64", range=[0, 540_000])]}

    def published(*stages):
        kiln.run(load(), *stages, stage("onnx"), save_pruned("out/big.onnx"), **top)
        return sorted(Path("out").glob("big.onnx.*.data"))

    (first,) = published()
    assert published(stage("benchmark", runs=2)) == [first] and 2**31 < first.stat().st_size < 2.3e9
    Path("out/previous.onnx").write_bytes(Path("out/big.onnx").read_bytes())
    assert len(published(stage("prune", pruning_fn="l1_unstructured", amount=0.5, layers_to_prune=["1"]))) == 2
    monkeypatch.chdir("/")
    assert_serves(serve(kiln.folder / "out/previous.onnx"), model, ids)
    prune.l1_unstructured(model[1], "weight", 0.5)
    assert_serves(serve(kiln.folder / "out/big.onnx"), model, ids)


@pytest.mark.slow
def test_two_quantized_models_past_2_gb_share_a_folder(kiln):
    model = nn.Sequential(nn.Embedding(540_000, 1024), nn.Linear(1024, 2)).eval()
    capture(model, None, "scripted")
    targets = [
        target(name, stage("quantize", per_channel=name == "a"), stage("onnx"), save(f"out/{name}.onnx"))
        for name in "ab"
    ]
    kiln.run(load(), target=targets, input=[tensor_input("ids", "batch", dtype="int64", range=[0, 540_000])])
    assert sorted(path.name[0] for path in Path("out").glob("*.data")) == ["a", "b"]
    for name in "ab":
        assert_serves(serve(f"out/{name}.onnx"), model, torch.tensor([0, 539_999, 77]), tolerance=0.1)
