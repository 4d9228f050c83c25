"""COCO annotations as data, and `map` as a gate, against pycocotools."""

import json
import random
from contextlib import suppress
from pathlib import Path

import numpy
import pytest
import torch
import torchkiln
from detectors import coco_map_of, coco_scores, photograph, picture, tiny, write_coco
from harness import Function, capture, load, save, stage, target, tensor_input
from onnx_harness import serve
from PIL import Image
from torchkiln import KilnError
from torchkiln._commands import data as data_command
from torchkiln._data import Choices
from torchkiln._data.coco import store_annotated
from torchkiln._data.pixels import ImageEncoder
from torchkiln._progress import Progress
from torchvision.transforms.functional import to_tensor

FACTORY = f"""
import sys, torch
sys.path.append({str(Path(__file__).parent)!r})
import detectors

def build():
    torch.manual_seed(0)
    return detectors.tiny(), ([detectors.picture()],)
"""


def random_scene(images=9, objects=12, detections=130):
    """With crowds, equal scores, overlaps of just 0.5, a class that has no object, and an image that has none."""
    labels = torch.zeros(images, objects, 6, dtype=torch.float64)
    labels[..., 0] = torch.randint(-1, 3, (images, objects))
    labels[0, :, 0] = -1
    labels[..., 1:5] = torch.randint(1, 12, (images, objects, 4)) * 4
    labels[..., 5] = torch.rand(images, objects) < 0.15
    near = labels.gather(1, torch.randint(objects, (images, detections, 1)).expand(-1, -1, 6)).float()
    sides = near[..., 3:5] * torch.tensor([1, 1, 1, 2, 1.25, 0.8])[torch.randint(6, (images, detections, 2))]
    starts = near[..., 1:3] + torch.randint(3, (images, detections, 2)) // 2
    classes = torch.where(torch.rand(images, detections) < 0.1, 3, near[..., 0].clamp(min=0))
    classes[1] = 0  # More than count of one class.
    scores = torch.rand(images, detections).round(decimals=1)
    return torch.cat([starts, starts + sides, scores[..., None], classes[..., None]], -1), labels


def test_map_is_that_of_pycocotools(kiln):
    scenes = [random_scene() for _ in range(8)]
    capture(Function(lambda _, rows: rows + 0), scenes[0][0][:2], "traced")
    for number, (rows, labels) in enumerate(scenes):
        torch.save({"rows": rows, "labels": labels}, f"{number}.pt")
    gates = [
        [stage("evaluate", data=f"{n}.pt", metric=metric) for metric in ("map", "map50")] for n in range(len(scenes))
    ]
    targets = [target(f"t{number}", *stages) for number, stages in enumerate(gates)]
    report = kiln.run(load(), input=[tensor_input("rows", "batch", 130, 6)], target=targets).report
    scores = [each["metrics"].get("map", each["metrics"].get("map50")) for each in report["stages"][1:]]

    for number, (rows, labels) in enumerate(scenes):
        objects = [
            {"image_id": image, "category_id": int(kind), "bbox": box, "iscrowd": int(crowd), "area": box[2] * box[3]}
            for image, own in enumerate(labels.tolist())
            for kind, *box, crowd in own
            if kind >= 0
        ]
        coco = {
            "images": [{"id": image} for image in range(len(rows))],
            "annotations": [{"id": index + 1, **each} for index, each in enumerate(objects)],
            "categories": [{"id": kind} for kind in range(4)],
        }
        found = {
            image: {"boxes": own[:, :4], "scores": own[:, 4], "labels": own[:, 5].long()}
            for image, own in enumerate(rows)
        }
        expected = coco_scores(coco, found)
        assert 0.02 < expected[0] < 0.9
        assert scores[2 * number : 2 * number + 2] == pytest.approx(expected, abs=1e-12)


@pytest.fixture
def detector():
    Path("model.py").write_text(FACTORY)
    torch.manual_seed(0)
    model = tiny()
    write_coco(lambda image: model([to_tensor(image)])[0])
    return model


def kiln_data(*flags, path="coco/annotations.json"):
    data_command.main(["model.py:build", path, "-o", "data.npz", "-q", *flags])


def test_static_int8_of_a_backbone_goes_through_the_gate(kiln, detector):
    kiln_data()
    torchkiln.capture(detector, ([picture()],), "model.pt")
    int8 = stage("quantize", mode="static", calibration="data.npz", qconfig_spec=["backbone.*"])

    def gated(most):
        gate = stage("evaluate", data="data.npz", metric="map", max_drop=most)
        return load("model.pt"), int8, gate, stage("onnx"), save("out.onnx")

    scores = kiln.run(*gated(0.3)).metrics("save")
    served = serve("out.onnx")
    assert served.operators.count("QuantizeLinear") >= 2
    assert not any("first.1" in weight.name for weight in served.proto.graph.initializer), "the frozen norm is folded"
    assert scores["reference_map"] == pytest.approx(
        coco_map_of(lambda image: detector([to_tensor(image)])[0]), abs=1e-9
    )
    assert scores["map"] == pytest.approx(
        coco_map_of(lambda image: dict(zip(served.outputs, served(to_tensor(image)), strict=True))), abs=1e-9
    )
    assert scores["reference_map"] > 0.3

    ruined = stage("prune", pruning_fn="l1_unstructured", amount=0.8, layers_to_prune=["backbone.second"])
    kiln.refuse(*gated(0.99), status=3, saying="too low for `max_drop` to stop anything")
    first, *rest = gated(0.05)
    kiln.refuse(first, ruined, stage("remove-reparam"), *rest, status=3, saying="`max_drop` of `evaluate`")


def edited(change):
    coco = json.loads(Path("coco/annotations.json").read_text())
    change(coco)
    Path("coco/annotations.json").write_text(json.dumps(coco))


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda coco: coco.pop("categories"), "no list of `categories`"),
        (lambda coco: coco["annotations"][1].update(bbox=[1, 2, -3, 4]), "annotation 2 of .* has the `bbox`"),
        (lambda coco: coco["annotations"][0].update(image_id=99), "the `image_id` 99"),
        (lambda coco: coco["annotations"][0].update(category_id=99), "the `category_id` 99"),
        (lambda coco: coco["images"][1].update(id=10), "a number of their own"),
        (lambda coco: coco["images"][0].update(width=640), "says 640 by 48"),
        (lambda coco: coco["images"][-1].update(file_name="gone.png"), "`--images`"),
        (lambda coco: coco["images"][0].update(file_name="gone.png"), "gone.png cannot be read"),
    ],
)
def test_annotations_that_do_not_fit_are_refused(detector, change, saying):
    edited(change)
    with pytest.raises(KilnError, match=saying):
        kiln_data()
    assert not Path("data.npz").exists()


def test_damaged_annotations_are_read_or_refused(detector):
    whole, draw = Path("coco/annotations.json").read_text(), random.Random(0)
    junk = [None, True, -1, 1.5, 1e400, 10**30, "", "x", "\0", [], [1, 2], {}, {"id": 1}]
    encoder, refused = ImageEncoder(None), 300
    for _ in range(300):
        coco = json.loads(whole)
        entry = draw.choice(coco[draw.choice(list(coco))])
        holder = entry["bbox"] if "bbox" in entry and draw.random() < 0.3 else entry
        holder[draw.choice(list(holder) if holder is entry else range(4))] = draw.choice(junk)
        Path("coco/annotations.json").write_text(json.dumps(coco))
        with suppress(KilnError):
            store_annotated(
                encoder, None, Path("coco/annotations.json"), Path("data.npz"), Choices(), Progress(is_quiet=True)
            )
            refused -= 1
    assert 100 < refused < 300


def test_damaged_rows_of_their_own_shapes_are_refused(kiln):
    capture(Function(lambda _, x: x.mean((2, 3))), torch.rand(2, 3, 4, 4), "traced")
    items, palette = torch.zeros(96, dtype=torch.uint8), torch.rand(3, 256)
    all_shapes = [[[3, 4, 4]] * 2, [[3, 4, 4]], [[3, -4, -4]] * 2, [[4, 3, 4]] * 2, [[3, 1 << 62, 4]] * 2, [[48]] * 2]
    for number, shapes in enumerate(all_shapes):
        torch.save({"x:items": items, "x:shapes": torch.tensor(shapes), "x:palette": palette}, f"{number}.pt")
    gates = [target(f"t{n}", stage("evaluate", data=f"{n}.pt", metric="cosine")) for n in range(len(all_shapes))]
    result = kiln.attempt(load(), input=[tensor_input("x", "batch", 3, 4, 4)], target=gates)
    assert [each["status"] for each in result.report["stages"][1:]] == ["ok"] + ["failed"] * 5
    assert result.stderr.count("do not fit together") == 5


def test_the_noted_size_tells_whether_a_photograph_was_labelled_upright(detector):
    kiln_data("--raw-images")
    upright = dict(numpy.load("data.npz"))
    turned = Image.Exif()
    turned[0x0112] = 6
    photograph("china", 48, 64).rotate(90, expand=True).save("coco/images/0.png", exif=turned)
    kiln_data("--raw-images")
    assert all(numpy.array_equal(each, upright[name]) for name, each in numpy.load("data.npz").items())
    turned[0x0112] = 3
    photograph("china", 48, 64).save("coco/images/0.png", exif=turned)
    with pytest.raises(KilnError, match="is stored turned"):
        kiln_data()


def test_classes_are_found_by_name_where_they_have_names(detector):
    kiln_data()
    numbers = numpy.load("data.npz")["labels:items"][::8]
    kiln_data("--classes", "class 3", "class 2", "class 1", "class 0")
    assert (numpy.load("data.npz")["labels:items"][::8] == 3 - numbers).all()
    with pytest.raises(KilnError, match="has the categories"):
        kiln_data("--classes", "background", "cat", "dog", "fish")
    with pytest.raises(KilnError, match="has 2 names, and the model 4 classes"):
        kiln_data("--classes", "cat", "dog")


def test_ids_may_have_a_decimal_point(detector):
    kiln_data()
    plain = Path("data.npz").read_bytes()
    edited(lambda coco: [each.update(image_id=float(each["image_id"])) for each in coco["annotations"]])
    kiln_data()
    assert Path("data.npz").read_bytes() == plain


def test_images_are_found_by_their_names_in_the_folder_that_is_given(detector):
    edited(lambda coco: [each.update(file_name=f"C:\\labelling\\{each['file_name']}") for each in coco["images"]])
    kiln_data("--images", "coco/images")
    assert Path("data.npz").exists()
