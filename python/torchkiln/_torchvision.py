"""torchvision runs other code while it is traced, which was written for `torch.onnx`.

Some of that code computes something else than the eager model does, and some is slow. This takes its place.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads, transform
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.roi_heads import _onnx_paste_mask_in_image
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.transform import _resize_image_and_masks
from torchvision.ops import MultiScaleRoIAlign, boxes, poolers
from torchvision.ops.boxes import _batched_nms_coordinate_trick, _batched_nms_vanilla

from torchkiln._borrow import EagerModel
from torchkiln._calls import Call

_decode = BoxCoder.decode


@contextmanager
def traced_as_eager() -> Iterator[None]:
    replacements = [
        (transform, "_resize_image_and_masks", _resized),
        (BoxCoder, "decode", _decoded),
        (boxes, "batched_nms", _suppressed_by_class),
        (boxes, "_batched_nms_coordinate_trick", _suppressed_by_class),  # For code that has imported the other.
        (SSD, "postprocess_detections", _detections_of_ssd),
        (poolers, "_onnx_merge_levels", _in_order_of_regions),
        (roi_heads, "_onnx_paste_masks_in_image_loop", _pasted_masks),
    ]
    with ExitStack() as stack:
        for module, name, replacement in replacements:
            stack.enter_context(patch.object(module, name, replacement))
        yield


def settle_scales(eager: EagerModel, call: Call) -> None:
    """A pooler finds the scales of its levels from the first image that it sees, and keeps them."""
    fresh = [each for each in eager.model.modules() if isinstance(each, MultiScaleRoIAlign) and each.scales is None]
    if not fresh:
        return
    eager.first_outputs(call)
    found = [(pooler, pooler.scales, pooler.map_levels) for pooler in fresh]
    eager.rewind()
    for pooler, scales, levels in found:
        pooler.scales, pooler.map_levels = scales, levels
    eager.settle()


def _resized(image: Tensor, shorter: int, longest: int, target: Any = None, fixed_size: Any = None) -> Any:
    """In float64, as Python computes it. In float32, some sizes come out a pixel smaller or larger."""
    if target is not None or fixed_size is not None:
        return _resize_image_and_masks(image, shorter, longest, target, fixed_size)
    sides = torch.stack(image.shape[-2:]).double()
    limits = torch.tensor([shorter, longest], dtype=torch.float64)
    height, width = (sides * torch.minimum(limits[0] / sides.min(), limits[1] / sides.max())).long().unbind()
    return torch.nn.functional.interpolate(image[None], [height, width], mode="bilinear")[0], None


def _decoded(coder: BoxCoder, codes: Tensor, anchors: list[Tensor]) -> Any:
    """It has the same rank whether or not there is a box, so no branch is needed."""
    if codes.dim() != 2:
        return _decode(coder, codes, anchors)
    corners = coder.decode_single(codes, torch.cat(anchors))
    return corners.view(corners.size(0), corners.size(1) // 4, 4)


@torch.jit.script_if_tracing
def _suppressed_by_class(corners: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float) -> Tensor:
    """Moving the classes apart rounds the corners, and compares all pairs. So only a few boxes are treated so."""
    if corners.numel() > 4000:
        return _batched_nms_vanilla(corners, scores, classes, iou_threshold)
    return _batched_nms_coordinate_trick(corners, scores, classes, iou_threshold)


def _detections_of_ssd(ssd: SSD, heads: Any, all_anchors: list[Tensor], sizes: Any) -> list[dict[str, Tensor]]:
    """For each class it finds only the places of the candidates, and then it reads all their values at once."""
    results = []
    for image, (anchors, size) in enumerate(zip(all_anchors, sizes, strict=True)):
        corners = boxes.clip_boxes_to_image(ssd.box_coder.decode_single(heads["bbox_regression"][image], anchors), size)
        by_class = heads["cls_logits"][image].softmax(-1).T.contiguous()
        passes, count = by_class > ssd.score_thresh, by_class.size(1)
        places = []
        for label in range(1, by_class.size(0)):
            (own,) = passes[label].nonzero(as_tuple=True)
            best = by_class[label][own].topk(own.size(0).clamp(max=ssd.topk_candidates)).indices
            places.append(own[best] + label * count)
        chosen = torch.cat(places)
        found = {"boxes": corners[chosen % count], "scores": by_class.flatten()[chosen], "labels": chosen // count}
        kept = _suppressed_by_class(*found.values(), ssd.nms_thresh)[: ssd.detections_per_img]
        results.append({key: rows[kept] for key, rows in found.items()})
    return results


def _in_order_of_regions(levels: Tensor, by_level: list[Tensor]) -> Tensor:
    """With an index for each region, and not for each of its values."""
    return torch.cat(by_level).index_select(0, levels.argsort(stable=True).argsort())


@torch.jit.script_if_tracing
def _pasted_masks(masks: Tensor, corners: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """It joins them once, and not after each."""
    pasted = [torch.zeros(0, int(height), int(width))]
    for index in range(masks.size(0)):
        pasted.append(_onnx_paste_mask_in_image(masks[index][0], corners[index], height, width).unsqueeze(0))
    return torch.cat(pasted)
