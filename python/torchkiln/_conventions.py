"""What a model's library knows of the meaning of its inputs and outputs. docs/python.md describes the format."""

from typing import Any

from torch import nn

from torchkiln._detectors import images_in, is_torchvision_detector
from torchkiln._layouts import pretrained_parts
from torchkiln._origin import Origin
from torchkiln._trials import Subject


def conventions_of(model: nn.Module, subject: Subject, origin: Origin) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if "" in pretrained_parts(model):
        found = {**_of_transformers(model, subject.example.expected), "preprocessing": origin.preprocessing}
    elif hasattr(model, "pretrained_cfg") and subject.call.method == "forward":
        found = _of_timm(model, subject)
    elif is_torchvision_detector(model):
        found = {"preprocessing": {"scale": 1 / 255}}
    return {key: value for key, value in found.items() if value}


def knows_preprocessing(model: nn.Module, origin: Origin) -> bool:
    """Before a capture, which may yet find that `preprocess` cannot do what timm does."""
    return bool(origin.preprocessing) or hasattr(model, "pretrained_cfg") or is_torchvision_detector(model)


def _of_transformers(model: nn.Module, outputs: Any) -> dict[str, Any]:
    head, config = type(model).__name__, model.config
    if not any(word in head for word in ("Classification", "ObjectDetection", "Segmentation")):
        return {}
    labels = [str(config.id2label[index]) for index in sorted(config.id2label)]
    problem = getattr(config, "problem_type", None)
    if isinstance(outputs, dict) and {"logits", "pred_boxes"} <= outputs.keys():
        # Only a softmax needs a further class, for no object.
        activation = "softmax" if outputs["logits"].size(-1) > len(labels) else "sigmoid"
    elif "Classification" in head or "SemanticSegmentation" in head:
        is_each_apart = problem == "multi_label_classification" or len(labels) == 1
        activation = "" if problem == "regression" else "sigmoid" if is_each_apart else "softmax"
    else:
        activation = ""
    return {"labels": labels if labels[:1] != ["LABEL_0"] else [], "activation": activation}


def _of_timm(model: nn.Module, subject: Subject) -> dict[str, Any]:
    import timm

    from torchkiln._preprocessing import steps_of_timm

    classes = getattr(model, "num_classes", 0)
    labels = model.pretrained_cfg.get("label_names") or ()
    if len(labels) != classes:
        subset = timm.data.infer_imagenet_subset(model) if classes == model.pretrained_cfg.get("num_classes") else None
        labels = timm.data.ImageNetInfo(subset).label_descriptions() if subset else ()
    sizes = [image.shape[1:] for image in images_in(subject.call).values()]
    return {
        "labels": [str(name) for name in labels] if len(labels) == classes else [],
        "activation": "softmax" if classes > 1 else "",
        "preprocessing": steps_of_timm(model, sizes[0]) if len(sizes) == 1 else {},
    }
