"""Fails unless YOLO, with either of Ultralytics' suppressions, finds in ONNX Runtime what it finds in PyTorch."""

from types import SimpleNamespace

import numpy
import onnxruntime
import torch
import torchkiln
from PIL import Image
from torch import nn
from ultralytics import YOLO
from ultralytics.engine.exporter import NMSModel
from ultralytics.utils import ASSETS
from ultralytics.utils.nms import non_max_suppression


class Suppressed(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return non_max_suppression(self.model(images), conf_thres=0.45)


def picture(name, *size):
    image = torch.from_numpy(numpy.array(Image.open(ASSETS / name))).permute(2, 0, 1)[None] / 255
    return nn.functional.interpolate(image, size, mode="bilinear", antialias=True)


def lively_yolo():
    """Fresh weights detect nothing."""
    model = YOLO("yolo11n.yaml").model
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.cat([picture("bus.jpg", 256, 256), picture("zidane.jpg", 256, 256)]))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_var += 0.3 * layer.running_var.mean()
    for head in model.model[-1].cv3:
        head[-1].weight *= 4
        head[-1].bias.fill_(-1.5)
    return model.eval()


def require_same_rows(path, model, images):
    session = onnxruntime.InferenceSession(path)
    got = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: images.numpy()})[0]).view(-1, 6)
    wanted = model(images)[0]
    assert got.shape == wanted.shape and (wanted[:, 4] > 0).sum() > 5, (got.shape, wanted.shape)
    assert torch.cdist(wanted, got, torch.inf).amin(1).max() < 0.01


torch.manual_seed(0)
torch.set_grad_enabled(False)
yolo = lively_yolo()
settings = {
    "format": "onnx",
    "dynamic": False,
    "batch": 1,
    "max_det": 300,
    "conf": 0.45,
    "iou": 0.7,
    "agnostic_nms": False,
}
for model in (Suppressed(yolo), NMSModel(yolo, SimpleNamespace(**settings))):
    torchkiln.export(model, torch.full((1, 3, 96, 128), 0.5), "yolo.onnx")
    require_same_rows("yolo.onnx", model, picture("zidane.jpg", 192, 288))
