"""kiln's own kernels and lowerings of torchvision's operators, against torchvision."""

import itertools
import json

import pytest
import torch
import torchvision
from harness import TEST_PLUGINS, Function, capture, load, save, stage, target, tensor_input
from onnx_harness import error_of, serve
from torchvision import ops


def random_boxes(count, side=20):
    """Among them are boxes outside the image, on whole and half pixels, of no size, and with swapped corners."""
    corners = torch.rand(count, 2) * side * 1.6 - side * 0.3
    boxes = torch.cat([corners, corners + torch.rand(count, 2) * side * 0.7], 1)
    boxes[::3] = (boxes[::3] * 2).round() / 2
    boxes[1::7, 2:] = boxes[1::7, :2]
    boxes[2::11] = boxes[2::11].roll(2, 1)
    return boxes


def suppression_inputs(count):
    boxes = random_boxes(count)
    boxes[count // 2 :: 5] = torch.tensor([0.0, 0, 10, 10])
    boxes[count // 2 + 1 :: 5] = torch.tensor([0.0, 0, 10, 3])  # They overlap by just 0.3.
    return boxes, torch.randn(count).round(decimals=1)


def region_inputs(count):
    images = torch.randint(2, (count, 1)).float()
    return torch.randn(2, 12, 9 + count % 5, 13), torch.cat([images, random_boxes(count)], 1)


GRIDS = list(itertools.product([(2, 3), (1, 1), (3, 2)], [1.0, 0.5, 0.3]))
# The stride, padding and dilation, the groups of the weight and the offsets, and whether it has a mask.
DEFORMATIONS = [
    ((1, 1), (1, 1), (1, 1), 1, 1, True),
    ((2, 1), (0, 2), (1, 2), 2, 3, False),
    ((1, 3), (2, 0), (2, 1), 3, 2, True),
]


def deformed(_model, x, offsets, weight):
    results = []
    for stride, padding, dilation, groups, parts, has_mask in DEFORMATIONS:
        filters = weight[:, : 6 // groups]
        plain = torch.conv2d(x, filters, None, stride, padding, dilation, groups)
        own = offsets[:, :, : plain.size(2), : plain.size(3)]
        mask, bias = (own[:, -6 * parts :].sigmoid(), weight[:, 0, 0, 0]) if has_mask else (None, None)
        results.append(ops.deform_conv2d(x, own[:, : 12 * parts], filters, bias, stride, padding, dilation, mask))
    return results


def deformation_inputs(count):
    offsets = torch.randn(min(count, 3), 36, 16, 16) * 3
    offsets[:, ::5] = offsets[:, ::5].round()
    return torch.randn(len(offsets), 6, 7 + count % 4, 9), offsets, torch.randn(6, 6, 3, 2)


REGIONS = [(2, 12, "height", 13), ("count", 5)]
CASES = {
    "nms": (
        lambda _, boxes, scores: [ops.nms(boxes, scores, overlap) for overlap in (0, 0.1, 0.3, 0.5, 0.7, 1, 2)],
        suppression_inputs,
        [("count", 4), ("count",)],
    ),
    "roi_align": (
        lambda _, x, rois: [
            ops.roi_align(x, rois, *grid, samples, aligned)
            for grid, samples, aligned in itertools.product(GRIDS, (-1, 1, 2), (False, True))
        ],
        region_inputs,
        REGIONS,
    ),
    "ps_roi_align": (
        lambda _, x, rois: [ops.ps_roi_align(x, rois, *grid, samples) for grid in GRIDS for samples in (-1, 2)],
        region_inputs,
        REGIONS,
    ),
    "roi_pool": (lambda _, x, rois: [ops.roi_pool(x, rois, *grid) for grid in GRIDS], region_inputs, REGIONS),
    "ps_roi_pool": (lambda _, x, rois: [ops.ps_roi_pool(x, rois, *grid) for grid in GRIDS], region_inputs, REGIONS),
    "deform_conv2d": (deformed, deformation_inputs, [("count", 6, "height", 9), ("count", 36, 16, 16), (6, 6, 3, 2)]),
}
COUNTS = [0, 1, 7, 60, 301]


@pytest.mark.parametrize("name", CASES)
def test_an_operator_computes_what_torchvision_does(kiln, name):
    function, make_inputs, shapes = CASES[name]
    model, trials = Function(function), [make_inputs(count) for count in COUNTS]
    capture(model, trials[2], "traced")
    names = [f"x{i}" for i in range(len(shapes))]
    for number, inputs in enumerate(trials):
        torch.save({"inputs": dict(zip(names, inputs, strict=True)), "outputs": model(*inputs)}, f"{number}.pt")
    torch.save(dict(zip(names, trials[3], strict=True)), "batch.pt")

    kernels = [target(f"t{number}", load(expect=f"{number}.pt")) for number in range(len(trials))]
    inputs = [tensor_input(each, *shape, file="batch.pt") for each, shape in zip(names, shapes, strict=True)]
    kiln.run(input=inputs, target=[*kernels, target("onnx", load(), stage("onnx"), save("out.onnx"))])
    served = serve("out.onnx")
    for inputs in trials:
        assert error_of(served(*inputs), model(*inputs)) <= 1e-5


class Pooler(torch.nn.Module):
    def forward(self, x, boxes, scores):
        kept = boxes[torchvision.ops.nms(boxes, scores, 0.9)]
        return torch.ops.torchvision.roi_align(x, torch.nn.functional.pad(kept, [1, 0]), 1.0, 2, 2, 2, False)


def pooler_inputs():
    return torch.randn(1, 2, 9, 9), torch.arange(20.0).view(5, 4), torch.rand(5)


def test_each_kind_of_file_opens_with_no_set_up(kiln, kind):
    capture(Pooler().eval(), pooler_inputs(), kind, dynamic=())
    assert kiln.call("inspect", "model").status == kiln.call("init", "model").status == 0
    inputs = pooler_inputs()
    torch.save(dict(zip(("x", "boxes", "scores"), inputs, strict=True)), "batch.pt")
    artifact = kiln.export(load(), input=[{"name": name, "file": "batch.pt"} for name in ("x", "boxes", "scores")])
    assert artifact(*inputs).equal(Pooler()(*inputs))


def test_a_library_of_the_user_comes_first(kiln):
    x, boxes, scores = pooler_inputs()
    capture(Pooler().eval(), (x, boxes, scores), "scripted")
    best = scores.argsort(descending=True)[:2]
    outputs = Pooler()(x, boxes[best], scores[best])
    torch.save({"inputs": {"x": x, "boxes": boxes, "scores": scores}, "outputs": outputs}, "expect.pt")
    kiln.refuse(load(expect="expect.pt"), status=3, saying="does not compute what `expect` records")
    kiln.run(load(expect="expect.pt"), op_libraries=[TEST_PLUGINS / "own_nms.so"])


def test_commands_take_the_library_of_a_custom_operator(kiln):
    library = torch.library.Library("kiln_test", "FRAGMENT")
    if not hasattr(torch.ops.kiln_test, "shifted_square"):
        library.define("shifted_square(Tensor x, float shift) -> Tensor")
        library.impl("shifted_square", lambda x, shift: (x + shift).square(), "CompositeExplicitAutograd")
    capture(Function(lambda _, x: torch.ops.kiln_test.shifted_square(x, 1.0)), torch.randn(2, 3), "traced")
    library._destroy()
    assert "`--op-library`" in kiln.call("inspect", "model").stderr
    flags = "--op-library", TEST_PLUGINS / "operators.so"
    assert json.loads(kiln.call("inspect", "model", "--json", *flags).stdout)["format"] == "torchscript"
    (kiln.folder / "kiln.toml").write_text(kiln.call("init", "model", *flags).stdout)
    assert kiln.call("run", "kiln.toml").status == 0
