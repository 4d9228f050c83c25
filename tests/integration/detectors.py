"""The detectors of the zoo, photographs for them, and an oracle that pairs their rows."""

import json
from pathlib import Path

import torch
import torchvision
from PIL import Image
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_sample_image
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign
from zoo import enliven

STOCK = torchvision.models.list_models(detection)


def photograph(name="china", height=None, width=None):
    image = Image.fromarray(load_sample_image(f"{name}.jpg"))
    return image.resize((width, height)) if height else image


def picture(name="china", height=48, width=64):
    return torchvision.transforms.functional.to_tensor(photograph(name, height, width))


def lively(model):
    """Fresh weights give every box the same score."""
    images = [picture("china", 120, 160), picture("flower", 120, 160)]
    return enliven(model, (images,))


def stock(name, **options):
    """With smaller images and fewer regions than the defaults, but every layer."""
    sizes = {} if name.startswith("ssd") else {"min_size": 128, "max_size": 192}
    counts = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 8} if "rcnn" in name else {}
    classes = 2 if "keypoint" in name else 6
    return torchvision.models.get_model(
        name, weights=None, weights_backbone=None, num_classes=classes, **sizes | counts | options
    )


class Backbone(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), FrozenBatchNorm2d(8), nn.ReLU())
        self.second = nn.Conv2d(8, 8, 3, 2, 1)
        for buffer in self.first.buffers():
            buffer.uniform_(0.5, 1)

    def forward(self, x):
        fine = self.first(x)
        return {"0": fine, "1": self.second(fine)}


def tiny(masks=False, **options):
    """A Faster R-CNN or a Mask R-CNN of a few thousand weights."""
    parts = {
        "min_size": 56,
        "max_size": 100,
        "rpn_anchor_generator": AnchorGenerator(((12,), (28,)), ((0.5, 1.0),) * 2),
        "rpn_pre_nms_top_n_test": 60,
        "rpn_post_nms_top_n_test": 20,
        "box_roi_pool": MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=20, canonical_level=3),
        "box_head": detection.faster_rcnn.TwoMLPHead(72, 16),
        "box_predictor": detection.faster_rcnn.FastRCNNPredictor(16, 4),
        "box_detections_per_img": 12,
    }
    if masks:
        parts |= {
            "mask_roi_pool": MultiScaleRoIAlign(["0", "1"], 4, 2),
            "mask_head": nn.Conv2d(8, 4, 1),
            "mask_predictor": detection.mask_rcnn.MaskRCNNPredictor(4, 4, 4),
        }
    return lively((detection.MaskRCNN if masks else detection.FasterRCNN)(Backbone(), **parts | options))


def share_of_same_rows(actual, expected, tolerance=1e-4):
    """Of the longer side's rows, those that have a partner with the same label and all values as close as this."""
    assert sorted(actual) == sorted(expected)
    assert all(actual[key].shape[1:] == expected[key].shape[1:] for key in expected)
    counts = len(actual["boxes"]), len(expected["boxes"])
    if not min(counts):
        return float(not max(counts))

    def gaps(key):
        got, wanted = (each[key].double().unsqueeze(-1).flatten(1) for each in (actual, expected))
        return torch.cdist(got, wanted, torch.inf) / (wanted.abs().max() if key != "labels" else 1)

    differs = torch.stack([gaps(key) for key in expected]).amax(0) > tolerance
    return float((~differs[linear_sum_assignment(differs)]).sum()) / max(counts)


def detections_of(served, image):
    return dict(zip(served.outputs, served(image), strict=True))


def write_coco(detect, path="coco/annotations.json", sizes=((48, 64), (70, 50), (40, 90), (64, 64)), names=None):
    """Its objects are the model's own best detections, moved a little. `detect` takes an image of Pillow."""
    folder, images, objects = Path(path).parent / "images", [], []
    folder.mkdir(parents=True)
    for number, size in enumerate(sizes):
        image = photograph(["china", "flower"][number % 2], *size)
        image.save(folder / f"{number}.png")
        images.append({"id": 10 - number, "file_name": f"{number}.png", "height": size[0], "width": size[1]})
        with torch.no_grad():
            found = detect(image)
        for row in found["scores"].argsort(descending=True)[:5]:
            left, top, right, bottom = found["boxes"][row].tolist()
            box = [left, top, (right - left) * (1 + 0.07 * (len(objects) % 4)), bottom - top]
            kind = {"category_id": int(found["labels"][row]), "iscrowd": 0, "area": box[2] * box[3]}
            objects.append({"id": len(objects) + 1, "image_id": 10 - number, "bbox": box, **kind})
    used = sorted({each["category_id"] for each in objects})
    categories = [{"id": each, "name": names[each] if names else f"class {each}"} for each in used]
    Path(path).write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return path


def coco_scores(annotations, detections):
    """pycocotools' mAP, and its mAP at an overlap of 0.5. `detections` has a dictionary for each image's id."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = {"info": {}, **annotations}
    truth.createIndex()
    results = [
        {"image_id": image, "category_id": label, "bbox": [x, y, right - x, bottom - y], "score": score}
        for image, found in detections.items()
        for (x, y, right, bottom), label, score in zip(
            *(found[key].tolist() for key in ("boxes", "labels", "scores")), strict=True
        )
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return tuple(evaluation.stats[:2])


def coco_map_of(detect, path="coco/annotations.json"):
    coco = json.loads(Path(path).read_text())
    with torch.no_grad():
        found = {
            each["id"]: detect(Image.open(Path(path).parent / "images" / each["file_name"])) for each in coco["images"]
        }
    return coco_scores(coco, found)[0]
