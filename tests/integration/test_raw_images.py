"""`preprocess` and `postprocess`, against Pillow, torchvision, timm and transformers on photographs."""

import json
import random
from pathlib import Path

import numpy
import pytest
import torch
import torchkiln
import transformers
from detectors import coco_map_of, detections_of, photograph, share_of_same_rows, write_coco
from harness import Function, Net, capture, load, save, stage, target, tensor_input
from onnx_harness import error_of, serve
from PIL import Image
from saved_models import edit_json, export_here, kiln_capture, resnet, scrambled
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2
from transformers.image_transforms import get_size_with_aspect_ratio

ANY_SIZE = [tensor_input("x", "batch", 3, "height", "width")]
NORMALISED = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}


def photographs():
    """As they were taken, and cut to seeded sizes from a few pixels up."""
    draw = random.Random(0)
    cuts = [
        photograph().crop((90, 10, 90 + draw.randint(3, most), 10 + draw.randint(3, most)))
        for most in (9, 40, 99, 400, 400)
    ]
    return [photograph("china"), photograph("flower").rotate(90, expand=True), *cuts]


def as_bytes(image):
    return torch.from_numpy(numpy.array(image))


def by_pillow(*steps):
    return lambda image: as_bytes(transforms.Compose(steps)(image)).permute(2, 0, 1)


def letterboxed(image):
    ratio = 64 / max(image.size)
    small = image.resize([max(round(side * ratio), 1) for side in image.size], Image.Resampling.BILINEAR)
    canvas = Image.new("RGB", (64, 64), (114,) * 3)
    canvas.paste(small, [(64 - side) // 2 for side in small.size])
    return canvas


def within_limits(image):
    size = get_size_with_aspect_ratio((image.height, image.width), 48, 80)
    return v2.functional.resize(as_bytes(image).permute(2, 0, 1), size, Image.Resampling.BICUBIC)


FRAMINGS = [
    ({"resize": 37, "crop": 32}, by_pillow(transforms.Resize(37), transforms.CenterCrop(32))),
    (
        {"resize": [40, 56], "interpolation": "bicubic"},
        by_pillow(transforms.Resize((40, 56), Image.Resampling.BICUBIC)),
    ),
    ({"resize": 30, "interpolation": "lanczos"}, by_pillow(transforms.Resize(30, Image.Resampling.LANCZOS))),
    ({"crop": [21, 50]}, by_pillow(transforms.CenterCrop((21, 50)))),
    ({"max_size": 64, "crop": 64, "fill": 114}, by_pillow(letterboxed)),
    ({"resize": 48, "max_size": 80, "interpolation": "bicubic", "resizer": "torchvision"}, within_limits),
]


@pytest.fixture
def identity():
    capture(Function(lambda _, x: x + 0), torch.rand(2, 3, 8, 8), "traced")


def export_each(kiln, all_options):
    stages = [
        (stage("preprocess", **options), save(f"{n}.pt"), stage("onnx"), save(f"{n}.onnx"))
        for n, options in enumerate(all_options)
    ]
    kiln.run(
        load(),
        input=ANY_SIZE,
        axes={"height": 20, "width": 24},
        target=[target(f"t{n}", *each) for n, each in enumerate(stages)],
    )
    return [(serve(f"{n}.onnx"), torch.jit.load(f"{n}.pt")) for n in range(len(stages))]


def test_every_byte_is_that_of_the_library(kiln, identity):
    artifacts = export_each(kiln, [{**options, "scale": 1} for options, _ in FRAMINGS])
    for (options, oracle), (served, scripted) in zip(FRAMINGS, artifacts, strict=True):
        for image in photographs():
            expected = oracle(image)[None].float()
            assert served(as_bytes(image)[None])[0].equal(expected), (options, image.size)
            assert scripted(as_bytes(image)[None]).equal(expected), (options, image.size)


def test_layouts_channels_and_normalising(kiln, identity):
    image = photograph("flower", 30, 44)
    pixels, expected = as_bytes(image), transforms.Normalize(**NORMALISED)(transforms.ToTensor()(image))[None]
    plain = nn.functional.interpolate(pixels.permute(2, 0, 1)[None].float(), (9, 11), mode="bilinear")
    cases = [
        ({"layout": "HWC", "channels": "BGR"}, pixels.flip(2), expected),
        ({"layout": "CHW"}, pixels.permute(2, 0, 1), expected),
        (
            {"layout": "NCHW", "model_channels": "BGR"},
            pixels.flip(2).permute(2, 0, 1).expand(3, -1, -1, -1),
            expected.expand(3, -1, -1, -1),
        ),
    ]
    *artifacts, (unsmoothed, scripted) = export_each(
        kiln, [*(options | NORMALISED for options, *_ in cases), {"resize": [9, 11], "antialias": False, "scale": 1}]
    )
    for (_, given, wanted), (served, _) in zip(cases, artifacts, strict=True):
        assert error_of(served(given.contiguous()), wanted) <= 1e-6
    assert (unsmoothed(pixels[None])[0] - plain.round()).abs().max() <= 1
    for wrong in (pixels[None] / 255, pixels.permute(2, 0, 1)[None]):
        with pytest.raises(torch.jit.Error, match="must be uint8, with the dimensions NHWC"):
            scripted(wrong)


@pytest.mark.parametrize(
    ("stages", "status", "saying"),
    [
        ([stage("preprocess", resize=6)], 1, "does not record how its images are normalised"),
        ([stage("preprocess", resize=6, mean=0)], 1, "set `crop` or `resize` to [6, 6]"),
        ([stage("preprocess", crop=6, mean=[123, 116, 103])], 1, "set `scale = 1`"),
        ([stage("preprocess", crop=6, mean=[0.5, 0.5])], 1, "`mean` has 2 numbers"),
        ([stage("preprocess", resize=0.5)], 2, "whole numbers of pixels"),
        ([stage("postprocess", top_k=6)], 1, "only 5 to choose from"),
        ([stage("postprocess"), stage("postprocess")], 1, "holds probabilities already"),
    ],
)
def test_steps_that_cannot_be_meant_are_refused(kiln, net, stages, status, saying):
    kiln.refuse(load(), *stages, save(), input=[tensor_input("x", "batch", 3, 6, 6)], status=status, saying=saying)


def labels_of(served):
    return json.loads(served.session.get_modelmeta().custom_metadata_map["labels"])


def test_the_best_classes_come_with_their_names(kiln, net):
    names = ["cat", 'a "dog"', "crème", "${fish}", "e"]
    Path("names.txt").write_text("\r\n".join(names) + "\r\n\r\n", encoding="utf-8-sig")
    stages = stage("trace"), stage("preprocess", crop=6, mean=0.5), stage("postprocess", top_k=2), save(), stage("onnx")
    options = {"input": [tensor_input("x", "batch", 3, 6, 6)]}
    kiln.run(load(checkpoint="best.pth", labels_file="names.txt"), *stages, save("out.onnx"), **options)
    served, pixels, stored = serve("out.onnx"), torch.randint(256, (4, 6, 6, 3), dtype=torch.uint8), {"labels": ""}
    assert served.outputs == ["scores", "labels"]
    assert error_of(served(pixels), net(pixels.permute(0, 3, 1, 2) / 255 - 0.5).softmax(1).topk(2)) <= 1e-5
    torch.jit.load("out.pt", _extra_files=stored)
    assert labels_of(served) == json.loads(stored["labels"]) == names
    kiln.refuse(
        load(labels=["cat", "dog"]), *stages, save("out.onnx"), saying="5 classes, and there are 2 labels", **options
    )


@torch.no_grad()
def test_a_saved_classifier_needs_no_options(kiln):
    model = resnet("saved", crop_pct=0.8)
    for label in ("cat", "dog"):
        Path("photos", label).mkdir(parents=True)
        photograph("china", 40, 30 + len(list(Path("photos").iterdir()))).save(f"photos/{label}/1.png")
    export_here(kiln, "hf:saved", "--raw-images", "--data=photos")
    served, processor = serve("out/model.onnx"), transformers.AutoImageProcessor.from_pretrained("saved")
    assert served.outputs == ["probabilities"] and labels_of(served) == ["cat", "dog", "fish"]
    for image in photographs()[:2]:
        assert (
            error_of(served(as_bytes(image)[None]), model(**processor(image, return_tensors="pt")).logits.softmax(1))
            <= 1e-5
        )

    resnet("next", labels=("a", "b", "c"), crop_pct=0.8)
    assert kiln.call("run", "out.kiln", "--set", "checkpoint=next").status == 0
    assert labels_of(serve("out/model.onnx")) == ["a", "b", "c"]
    edit_json("next/preprocessor_config.json", image_mean=[0.1, 0.2, 0.3])
    assert "sets `image_mean`" in kiln.call("run", "out.kiln", "--set", "checkpoint=next").stderr


def test_a_processor_that_does_more_is_not_recorded(kiln):
    resnet("saved")
    transformers.ViTImageProcessor(size={"height": 24, "width": 24}, resample=0).save_pretrained("saved")
    kiln_capture("hf:saved")
    assert "its file records none" in kiln.call("init", "model.pt", "--raw-images").stderr


@torch.no_grad()
def test_a_live_timm_model_records_its_own_steps(kiln):
    import timm

    model = scrambled(timm.create_model("test_resnet", pretrained=False))
    torchkiln.export(model, torch.randn(2, 3, 160, 160), "out.onnx", stages=["preprocess", "postprocess"])
    served, transform = serve("out.onnx"), timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert labels_of(served)[1].startswith("goldfish")
    assert error_of(served(as_bytes(photograph())[None]), model(transform(photograph())[None]).softmax(1)) <= 1e-4


def test_boxes_come_back_in_the_pixels_of_the_image(kiln):
    def bounds_of_bright(_model, x):
        rows, columns = (x[:, 0].amax(axis) > 0.9 for axis in (2, 1))
        first = [each.float().argmax(1) for each in (columns, rows)]
        return {"boxes": torch.stack([*first, first[0] + columns.sum(1), first[1] + rows.sum(1)], 1).float()}

    capture(Function(bounds_of_bright), torch.rand(2, 3, 64, 64), "traced")
    steps = stage("preprocess", max_size=64, crop=64, fill=114, mean=0)
    kiln.run(
        load(),
        steps,
        stage("onnx"),
        save("out.onnx"),
        input=[tensor_input("x", "batch", 3, 64, 64, range=[0.5, 0.9005])],
    )
    image = torch.zeros(1, 120, 256, 3, dtype=torch.uint8)
    image[:, 40:100, 60:200] = 255
    assert (serve("out.onnx")(image)[0] - torch.tensor([60, 40, 200, 100])).abs().max() <= 4


def detr(folder):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_features=["stage4"]
    )
    sizes = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_layers": 1, "decoder_layers": 1}
    names = dict(enumerate(["N/A", "tower", "flower"]))
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=7, id2label=names, **sizes)
    model = scrambled(transformers.DetrForObjectDetection(config))
    model.save_pretrained(folder)
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 80})
    processor.save_pretrained(folder)
    return model, processor


def detecting(model, processor):
    def detect(image):
        outputs = model(**processor(image, return_tensors="pt"))
        return processor.post_process_object_detection(outputs, 0, [(image.height, image.width)])[0]

    return detect


@torch.no_grad()
def test_detr_takes_any_size_and_its_mask(kiln):
    model, processor = detr("saved")
    write_coco(detecting(model, processor), names=model.config.id2label)
    export_here(kiln, "hf:saved", "--data=coco/annotations.json", "--arg=attn_implementation=eager")
    served, batch = serve("out/model.onnx"), processor(photographs()[:2], return_tensors="pt")
    assert (served.inputs, served.outputs) == (["pixel_values", "pixel_mask"], ["logits", "pred_boxes"])
    assert labels_of(served) == ["N/A", "tower", "flower"] and not batch["pixel_mask"].all()
    outputs = model(**batch)
    assert error_of(served(batch["pixel_values"], batch["pixel_mask"]), (outputs.logits, outputs.pred_boxes)) <= 1e-4
    scores = kiln.call("run", "out.kiln", "--force", "--report", "report.json").metrics("save")
    assert scores["map"] == pytest.approx(coco_map_of(detecting(model, processor)), abs=1e-9) and scores["map"] > 0.2

    raw = load("out.kiln/model.pt"), stage("preprocess"), stage("postprocess"), stage("onnx"), save("raw.onnx")
    kiln.run(*raw)
    served = serve("raw.onnx")
    for image in photographs()[:2]:
        found = {key: rows[0] for key, rows in detections_of(served, as_bytes(image)[None]).items()}
        assert share_of_same_rows(found, detecting(model, processor)(image)) == 1


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.Identity()

    def forward(self, photo):
        if photo.size(1) < 9:
            raise ValueError("the photograph is too small")
        return self.model(nn.functional.adaptive_avg_pool2d(photo.permute(0, 3, 1, 2) / 255, 6))


@pytest.mark.parametrize("before", [[], [stage("trace")], [stage("quantize")]], ids=["first", "traced", "quantized"])
def test_axes_may_be_those_of_a_wrapper(kiln, before):
    torchkiln.capture(Net(), torch.rand(2, 3, 6, 6), "model.pt", kind="trace")
    torch.jit.script(Scaled()).save("wrapper.pt")
    wrap = stage(
        "wrap", wrapper="wrapper.pt", inputs=[tensor_input("photo", "batch", "rows", "columns", 3, dtype="uint8")]
    )
    stages = load("model.pt"), *before, wrap, save()
    kiln.run(*stages, axes={"rows": 12, "columns": 18, "batch": 3})
    kiln.refuse(*stages, axes={"rows": 8}, saying="too small")
    kiln.refuse(*stages, axes={"rows": 12, "colums": 18}, saying="did you mean `columns`?")


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    ["timm:resnet18.a1_in1k", "hf:microsoft/resnet-50", "hf:google/vit-base-patch16-224", "hf:facebook/detr-resnet-50"],
)
@torch.no_grad()
def test_pretrained_models_agree_with_their_libraries_on_photographs(kiln, source, record_property):
    import timm

    export_here(kiln, source, "--raw-images")
    served, (scheme, name), images = serve("out/model.onnx"), source.split(":"), photographs()[:2]
    assert len(labels_of(served)) in (91, 1000)
    if "detr" in name:
        detect = detecting(
            transformers.AutoModelForObjectDetection.from_pretrained(name),
            transformers.AutoImageProcessor.from_pretrained(name),
        )
        found = [
            {key: rows[0] for key, rows in detections_of(served, as_bytes(image)[None]).items()} for image in images
        ]
        assert [share_of_same_rows(each, detect(image), 1e-3) for each, image in zip(found, images, strict=True)] == [
            1,
            1,
        ]
        return
    if scheme == "timm":
        model = timm.create_model(name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        logits = [model(transform(image)[None]) for image in images]
    else:
        model, processor = (
            transformers.AutoModelForImageClassification.from_pretrained(name),
            transformers.AutoImageProcessor.from_pretrained(name),
        )
        logits = [model(**processor(image, return_tensors="pt")).logits for image in images]
    error = max(
        error_of(served(as_bytes(image)[None]), each.softmax(1)) for image, each in zip(images, logits, strict=True)
    )
    record_property("error", error)
    assert error <= 1e-4
