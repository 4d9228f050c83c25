"""Detectors export as they are, and a file that gives a wrong box is refused."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torchkiln
import torchvision
from detectors import STOCK, detections_of, lively, picture, share_of_same_rows, stock, tiny
from harness import KILN, ROOT, TEST_PLUGINS, Function, capture, load, save, stage
from onnx_harness import error_of, serve
from outside import run
from torch import nn
from torchkiln import KilnError

FAULTS = {"plugins": [TEST_PLUGINS / "detector_faults.so"]}
# At 49 by 57 and 41 by 47, torchvision's own traced code resizes to another size than its eager code.
SIZES = [(49, 57), (41, 47), (90, 33), (48, 64)]


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """A Mask R-CNN, and a Faster R-CNN that detects nothing in its example, which is dark."""
    folder = tmp_path_factory.mktemp("detectors")
    torch.manual_seed(0)
    masking, blind = tiny(masks=True), tiny()
    dark = picture() * 0.1 + 0.4
    with torch.no_grad():
        blind.roi_heads.score_thresh = float(blind([dark])[0]["scores"].max()) + 0.02
        assert len(blind([picture()])[0]["scores"]) > 3
    torchkiln.capture(masking, ([picture()],), folder / "masking.pt")
    torchkiln.capture(blind, ([dark],), folder / "blind.pt")
    return folder, masking, blind, dark


together = pytest.mark.xdist_group("detectors")


@together
@torch.no_grad()
def test_a_detector_follows_its_checkpoint_at_any_size(kiln, captures):
    trained = tiny(masks=True)
    torch.save(trained.state_dict(), "best.pth")
    kiln.run(load(captures[0] / "masking.pt", "best.pth"), save("out.pt"), stage("onnx"), save("out.onnx"))
    served, scripted = serve("out.onnx"), torch.jit.load("out.pt")
    assert served.outputs == ["boxes", "labels", "scores", "masks"]
    assert served.session.get_inputs()[0].shape == [3, "height", "width"]
    for image in (picture("flower", *size) for size in SIZES):
        (expected,) = trained([image])
        assert len(expected["boxes"]) > 3
        assert share_of_same_rows(detections_of(served, image), expected) == 1
        assert share_of_same_rows(scripted([image])[0], expected) == 1


@together
@torch.no_grad()
def test_the_number_of_detections_is_not_that_of_the_example(kiln, captures):
    folder, _, blind, dark = captures
    kiln.run(load(folder / "blind.pt", expect=folder / "blind.pt.expect.pt"), stage("onnx"), save("out.onnx"))
    served = serve("out.onnx")
    assert [tuple(each.shape) for each in served(dark)] == [(0, 4), (0,), (0,)]
    assert share_of_same_rows(detections_of(served, picture()), blind([picture()])[0]) == 1


@together
@pytest.mark.parametrize(
    "fault", ["overlaps", "drops a box", "regions", "one box", "repeats", "not the best", "scores"]
)
def test_a_wrong_lowering_is_refused(kiln, captures, fault):
    stages = load(captures[0] / "masking.pt"), stage("onnx"), save("out.onnx")
    kiln.refuse(*stages, status=3, saying="the written file differs", env={"KILN_TEST_FAULT": fault}, **FAULTS)


@together
@pytest.mark.parametrize("fault", ["right", "scores", "one box", "regions"])
def test_scores_are_compared_where_nothing_is_detected(kiln, captures, fault):
    stages = load(captures[0] / "blind.pt"), stage("onnx"), save("out.onnx")
    options = {
        "input": [{"name": "images.0", "file": "dark.pt", "shape": [3, 48, 64]}],
        "env": {"KILN_TEST_FAULT": fault},
        **FAULTS,
    }
    torch.save(captures[3], "dark.pt")
    if fault == "right":
        kiln.run(*stages, **options)
    else:
        kiln.refuse(*stages, status=3, saying="what goes into", **options)


@together
def test_masks_of_no_detection(kiln, captures):
    idle = tiny(masks=True)
    idle.roi_heads.box_predictor.cls_score.bias.data[0] = 9
    torch.save(idle.state_dict(), "idle.pth")
    kiln.run(load(captures[0] / "masking.pt", "idle.pth"), stage("onnx"), save("out.onnx"))
    assert serve("out.onnx")(picture("flower", 30, 50))[-1].shape == (0, 1, 30, 50)


@together
def test_ties_may_fall_either_way(kiln, captures):
    """All regions get one score, and PyTorch picks others among them than ONNX does."""
    tied = tiny(masks=True)
    nn.init.zeros_(tied.rpn.head.cls_logits.weight)
    torch.save(tied.state_dict(), "tied.pth")
    stages = load(captures[0] / "masking.pt", "tied.pth"), stage("onnx"), save("out.onnx")
    kiln.refuse(*stages, status=3, saying="repeated", env={"KILN_TEST_FAULT": "repeats"}, **FAULTS)
    kiln.run(*stages)
    with torch.no_grad():
        assert share_of_same_rows(detections_of(serve("out.onnx"), picture()), tied([picture()])[0]) < 1


@together
def test_expect_takes_rows_in_any_order_but_no_other_rows(kiln, captures):
    model, record = captures[0] / "masking.pt", torch.load(captures[0] / "masking.pt.expect.pt")
    (found,) = record["outputs"]
    torch.save({**record, "outputs": [{key: rows.flip(0) for key, rows in found.items()}]}, "turned.pt")
    kiln.run(load(model, expect="turned.pt"))
    torch.save({**record, "outputs": [{key: rows[1:] for key, rows in found.items()}]}, "fewer.pt")
    found["boxes"][3, 0] += 0.5
    torch.save(record, "moved.pt")
    for name in ("fewer.pt", "moved.pt"):
        kiln.refuse(load(model, expect=name), status=3, saying="does not compute what `expect` records")


@together
def test_no_stage_leaves_a_detector_with_results_for_another_image(kiln, captures):
    model = load(captures[0] / "masking.pt")
    kiln.refuse(model, stage("preprocess", resize=40), saying="`0.masks` would be for the resized image")
    kiln.refuse(model, stage("postprocess"), saying="gives detections already")
    kiln.run(load(captures[0] / "blind.pt"), stage("preprocess", resize=[48, 64]), stage("onnx"), save("out.onnx"))
    pixels = (picture() * 255).round().byte().permute(1, 2, 0)
    served = serve("out.onnx")
    small, large = served(pixels), served(pixels.repeat_interleave(2, 0).repeat_interleave(2, 1))
    assert small[0].numel() and small[0].max() <= 64 < large[0].max() <= 128


def test_a_scripted_detector_needs_no_library(kiln):
    model, image = tiny(), picture()
    torch.jit.script(model).save("model")
    torch.save(image, "image.pt")
    artifact = kiln.export(load(), input=[{"name": "images.0", "file": "image.pt"}])
    with torch.no_grad():
        assert share_of_same_rows(artifact([image])[1][0], model([image])[0]) == 1


def test_a_scripted_module_can_be_exported():
    model, x = nn.Sequential(nn.Linear(3, 2)).eval(), torch.rand(2, 3)
    assert torch.allclose(torchkiln.export(torch.jit.script(model), x, load=True)(x), model(x))


class OneStage(nn.Module):
    """It loops over its images and skips an empty one, as YOLO's suppression does."""

    def __init__(self, threshold):
        super().__init__()
        self.head, self.threshold = nn.Conv2d(3, 5, 8, 8), threshold

    def scores(self, rows):
        return rows[:, 4].sigmoid()

    def forward(self, images):
        results = []
        for rows in self.head(images).flatten(2).mT:
            scores = self.scores(rows)
            rows, scores = rows[scores > self.threshold], scores[scores > self.threshold]
            boxes = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4].exp()], 1)
            kept = torchvision.ops.nms(boxes, scores, 0.8) if len(boxes) else torch.zeros(0, dtype=torch.long)
            results.append(torch.cat([boxes[kept], scores[kept, None]], 1))
        return results


def test_a_detector_that_loops_over_its_batch_gets_a_dynamic_height_and_width(kiln):
    model = OneStage(0.6).eval()
    torchkiln.export(model, torch.zeros(1, 3, 32, 32), "out.onnx")
    with pytest.raises(KilnError, match="its boxes would be for the resized image"):
        torchkiln.export(model, torch.zeros(1, 3, 32, 32), "raw.onnx", stages=[stage("preprocess", resize=32, mean=0)])
    served, images = serve("out.onnx"), torch.randn(1, 3, 56, 40)
    assert served.session.get_inputs()[0].shape == [1, 3, "height", "width"]
    assert len(model(images)[0]) > 1 and error_of(served(images), model(images)) <= 1e-4


def test_a_capture_compares_scores_where_nothing_is_detected():
    class Shy(OneStage):
        def scores(self, rows):
            return rows[:, 4].sigmoid() * (0.9 if torch.jit.is_tracing() else 1)

    with pytest.raises(KilnError, match="among the scores before the threshold"):
        torchkiln.capture(Shy(1.5), torch.randn(1, 3, 32, 32), "model.pt", kind="trace")


def test_sizes_that_python_computes_from_a_ratio_are_exact(kiln):
    def resized(_model, x):
        return nn.functional.interpolate(x, scale_factor=56 / x.size(3), recompute_scale_factor=True)

    model = Function(resized)
    torchkiln.capture(model, torch.rand(1, 1, 9, 20), "model.pt", kind="trace", dynamic={"inputs_0": {3: "width"}})
    captured = torch.jit.load("model.pt")
    for x in (torch.rand(1, 1, 9, width) for width in range(20, 200)):
        assert captured(x).shape == model(x).shape


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK)
@torch.no_grad()
def test_a_stock_detector_exports_as_it_is(kiln, name, record_property):
    model = lively(stock(name))
    report = torchkiln.export(model, ([picture("china", 100, 150)],), "out.onnx")
    assert report["warnings"] == []
    served = serve("out.onnx")
    images = [picture("flower", *size) for size in ((141, 97), (75, 203))]
    shares = [share_of_same_rows(detections_of(served, image), model([image])[0], 1e-3) for image in images]
    record_property("shares", shares)
    record_property("error", report["artifacts"][0]["error"])
    assert min(len(served(image)[0]) for image in images) > 0
    # Random weights amplify rounding until a score is just beyond 1e-3, and a box that ends on a whole pixel may get
    # a mask that is a pixel wider.
    assert min(shares) >= 0.85
    for image in images:
        both = detections_of(served, image), model([image])[0]
        assert (
            share_of_same_rows(*({key: each[key] for key in ("boxes", "labels", "scores")} for each in both), 3e-3) == 1
        )


@pytest.mark.slow
def test_yolo_exports_with_its_suppression(kiln):
    python = Path(run(ROOT / "dev", "env", "yolo").strip(), "bin/python")
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(kiln.folder)}
    environment = {**os.environ, **offline, "PYTHONPATH": str(ROOT / "python"), "KILN_PROGRAM": str(KILN)}
    script = shutil.copy(ROOT / "tests/integration/export_yolo.py", kiln.folder)
    subprocess.run([python, script], env=environment, check=True)


def test_expect_holds_a_ranking_to_its_order(kiln):
    scores = torch.randn(1, 50)
    capture(Function(lambda _, x: tuple(x[0].topk(5))), scores, "traced")
    for order, status in (([0, 1, 2, 3, 4], 0), ([1, 0, 2, 3, 4], 3)):
        torch.save({"inputs": scores, "outputs": [each[order] for each in scores[0].topk(5)]}, "expect.pt")
        assert kiln.attempt(load(expect="expect.pt")).status == status
