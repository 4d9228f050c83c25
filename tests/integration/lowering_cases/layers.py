import torch
from torch.nn import functional as F
from torch.nn.utils import rnn

from .common import aten, w


def packed(layer, steps, index):
    lengths = (steps.size(1) - index[:, 0]).sort(descending=True).values
    output, state = layer(rnn.pack_padded_sequence(steps, lengths, batch_first=True))
    return rnn.pad_packed_sequence(output, batch_first=True, padding_value=-1.0), state


def grid(image, spatial=2):
    return image[:, :spatial].movedim(1, -1)


def grouped_products(steps):
    rows = steps.flatten(0, 1)
    ends = torch.stack([(rows[:, 0] > limit).sum() for limit in (99, 0, -99)]).int()
    return [
        torch._grouped_mm(rows, w(3, 8, 4).mT, ends),
        torch._grouped_mm(w(3, 8, 4), rows.t(), ends),
        torch._grouped_mm(rows.t(), rows, ends),
        torch._grouped_mm(steps, steps.mT),
    ]


RESIZES = [{"size": 7}, {"size": 1}, {"scale_factor": 2.0}, {"scale_factor": 1.5}, {"scale_factor": 0.7}]
SAMPLINGS = [
    (mode, outside, aligned)
    for mode in ("bilinear", "nearest", "bicubic")
    for outside in ("zeros", "border", "reflection")
    for aligned in (False, True)
]


def resized(x, mode, **options):
    return [F.interpolate(x, mode=mode, **size, **options) for size in RESIZES]


def unpooled(pool, unpool, x, *arguments):
    return unpool(*pool(x, 2, return_indices=True), x.shape[2:], *arguments)


LAYERS = {
    "convolution": lambda line, image, volume: [
        F.conv1d(line, w(6, 2, 3), w(6), 2, 3, 2, 2),
        F.conv2d(image, w(3, 4, 2, 4), padding="same", dilation=(3, 1)),
        F.conv2d(image[0], w(4, 1, 3, 3), groups=4),
        F.conv3d(volume, w(3, 2, 2, 3, 1), stride=(1, 2, 3), padding=(1, 0, 2)),
    ],
    "transposed convolution": lambda line, image, volume: [
        F.conv_transpose1d(line, w(4, 3, 3), w(6), 3, 1, 2, 2, 2),
        F.conv_transpose2d(image, w(4, 2, 3, 2), w(2), 2, (1, 0), 1),
        F.conv_transpose3d(volume, w(2, 1, 2, 2, 2), stride=2),
    ],
    "patches": lambda image: [
        F.unfold(image, (2, 3), (2, 1), (1, 2), (1, 2)),
        F.fold(F.unfold(image, 3, padding=1, stride=2), image.shape[2:], 3, padding=1, stride=2),
    ],
    "shuffles": lambda image, tile: [
        F.pixel_shuffle(image, 2),
        F.pixel_unshuffle(tile, 2),
        F.channel_shuffle(image, 2),
    ],
    "max pools": lambda line, image, volume: [
        F.max_pool1d(line, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(image, 3, 3, 1, ceil_mode=True),
        F.max_pool2d(image[0], 2, 3, 1, 3, True),
        F.max_pool3d(volume, (2, 3, 1)),
    ],
    "max pools with indices": lambda line, image, volume: [
        F.max_pool1d(line.round(), 3, 2, 1, return_indices=True),
        F.max_pool2d(image.round(), (3, 2), 2, 1, (1, 2), True, True),
        F.max_pool3d(volume, 2, return_indices=True),
        unpooled(F.max_pool2d, torch._C._nn.max_unpool2d, image),
        unpooled(F.max_pool3d, torch._C._nn.max_unpool3d, volume, [2] * 3, [0] * 3),
    ],
    "average pools": lambda line, image, volume: [
        F.avg_pool1d(line, 3, 2, 1, True),
        F.avg_pool2d(image, 3, 2, 1, True, False),
        F.avg_pool2d(image, (2, 4), 3, ceil_mode=True, divisor_override=5),
        F.avg_pool2d(image, 5, 2, (2, 1)),
        F.avg_pool3d(volume, 3, 2, 1, True),
        F.lp_pool2d(image, 2, 2),
    ],
    "pools of computed sizes": lambda image, line: [
        F.avg_pool2d(image, image.shape[2:]),
        F.max_pool2d(image, (image.size(2), 2)),
        F.avg_pool2d(image, (image.size(2) // 2, 3), (2, image.size(0)), 1, True),
        F.max_pool1d(line, (line.size(2) // 2,), ceil_mode=True),
    ],
    "fake quantization": lambda x, image: [
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 31),
        torch.fake_quantize_per_channel_affine(image, w(4).abs() + 0.1, torch.arange(4).int(), 1, -2, 5),
    ],
    "adaptive averages": lambda line, image, volume, tile: [
        F.adaptive_avg_pool1d(line, 3),
        F.adaptive_avg_pool2d(image, (4, 13)),
        F.adaptive_avg_pool2d(image, 1),
        F.adaptive_avg_pool2d(tile, 2),
        F.adaptive_avg_pool3d(volume, (2, 3, 5)),
    ],
    "adaptive maxima": lambda line, image, volume: [
        F.adaptive_max_pool1d(line, 3, True),
        F.adaptive_max_pool2d(image, (4, 5), True),
        F.adaptive_max_pool2d(image, 1),
        F.adaptive_max_pool3d(volume, 2, True),
    ],
    "fractional pools": lambda image, volume: [
        F.fractional_max_pool2d(image, 2, (4, 5), return_indices=True, _random_samples=image[:, :, 0, :2].sigmoid()),
        F.fractional_max_pool3d(volume, 2, (2, 3, 4), _random_samples=volume[:, :, 0, 0, :3].sigmoid()),
    ],
    "padding": lambda image, i: [
        *(
            F.pad(image, amounts, mode)
            for mode in ("reflect", "replicate", "circular")
            for amounts in ((1, 2, 3, 0), (-1, 2, 1, -2))
        ),
        F.pad(image, (1, -2, 0, 3), value=1.5),
        F.pad(i, (0, i.size(0)), value=7),
    ],
    "padding by name": lambda line: [
        aten.reflection_pad1d(line, [2, 1]),
        aten.replication_pad1d(line, [2, 1]),
        aten._pad_circular(line, [2, 1]),
    ],
    "nearest": lambda line, image, volume: [
        resized(x, mode) for x in (line, image, volume) for mode in ("nearest", "nearest-exact")
    ],
    "linear resizing": lambda line, image, volume: [
        resized(x, mode, align_corners=aligned)
        for x, mode in ((line, "linear"), (image, "bilinear"), (volume, "trilinear"))
        for aligned in (False, True)
    ],
    "cubic resizing": lambda image: [resized(image, "bicubic", align_corners=aligned) for aligned in (False, True)],
    "antialiased resizing": lambda image: [resized(image, mode, antialias=True) for mode in ("bilinear", "bicubic")],
    "resizing to a size": lambda image, volume: [
        F.interpolate(image, volume.shape[2:4], mode=mode) for mode in ("nearest", "bilinear", "area")
    ],
    "grid sampling": lambda image: [F.grid_sample(image, grid(image), *how) for how in SAMPLINGS],
    "grid sampling of volumes": lambda volume: [
        F.grid_sample(volume, grid(volume.repeat(1, 2, 1, 1, 1), 3), *how) for how in SAMPLINGS[:12]
    ],
    "affine grids": lambda square, image: [
        F.affine_grid(square[:, :2], image.shape, aligned) for aligned in (False, True)
    ],
    "batch norm": lambda image, x: [
        F.batch_norm(image, w(4), w(4).abs(), w(4), None, eps=0.1),
        F.batch_norm(image, None, None, None, w(4), training=True),
    ],
    "other norms": lambda image, line: [
        F.instance_norm(image, weight=w(4), eps=0.1),
        F.instance_norm(line, w(4), w(4).abs(), use_input_stats=False),
        F.group_norm(image, 2, w(4), w(4), 0.1),
        F.local_response_norm(image, 3),
        image.renorm(3, 1, 2.0),
        torch._weight_norm(line, w(1, 4, 1), 1),
    ],
    "layer norms": lambda tile: [
        F.layer_norm(tile, (6, 4), w(6, 4), w(6, 4), 0.1),
        F.layer_norm(tile.double(), (4,)),
        F.rms_norm(tile, (6, 4), w(6, 4), 0.1),
        aten.native_layer_norm(tile, [4], None, None, 0.1),
    ],
    "attention": lambda image, tile: [
        F.scaled_dot_product_attention(
            image, image[:, :2, 1:], image[:, 2:, 1:], is_causal=True, scale=0.7, enable_gqa=True
        ),
        F.scaled_dot_product_attention(tile, tile, tile, tile @ tile.mT),
    ],
    "attention to nothing": lambda steps, m: F.scaled_dot_product_attention(
        steps, steps, steps, m[:, :, None] & m[:, None]
    ),
    "multi-head attention": lambda net, steps, m: [
        net.attention(steps, steps, steps, m & (m.cumsum(1) > 1)),
        net.attention(steps, steps[:, 1:], steps[:, 1:], average_attn_weights=False),
    ],
    "recurrent layers": lambda net, steps: [
        layer(steps) for layer in (net.lstm, net.projected, net.gru, net.tanh, net.relu)
    ],
    "packed sequences": lambda net, steps, index: [
        packed(layer, steps, index) for layer in (net.lstm, net.gru, net.projected)
    ],
    "cells": lambda net, steps: [
        net.lstm_cell(steps[0], (steps[1, :, :3], steps[-1, :, :3])),
        *(cell(steps[0], steps[1, :, :3]) for cell in (net.gru_cell, net.tanh_cell, net.relu_cell)),
    ],
    "embeddings": lambda net, index: [
        net.table(index),
        F.embedding(index, net.table.weight * 2, max_norm=1.0, norm_type=1.0),
        F.one_hot(index, 4),
    ],
    "bags": lambda net, index, k, v: [
        *(F.embedding_bag(index, net.table.weight, mode=mode, padding_idx=-2) for mode in ("sum", "mean", "max")),
        F.embedding_bag(k, net.table.weight, torch.tensor([0, 0, 2]), mode="sum", per_sample_weights=v),
        aten.embedding_bag(net.table.weight, k, torch.tensor([0, 1]), False, 1)[0],
    ],
    "regression losses": lambda x, y: [
        F.mse_loss(x, y),
        F.l1_loss(x, y, reduction="sum"),
        F.huber_loss(x, y, "none", 0.7),
        F.smooth_l1_loss(x, y, beta=0.4),
        F.poisson_nll_loss(x, y.abs() * 2, full=True),
    ],
    "probability losses": lambda x, p, v: [
        F.binary_cross_entropy(p, p.flip(1), v),
        F.binary_cross_entropy_with_logits(x, p, v, pos_weight=v.abs()),
        F.kl_div(x, p, reduction="sum"),
        F.cross_entropy(x, p, v.abs(), label_smoothing=0.2),
    ],
    "class losses": lambda x, v, index, line: [
        F.cross_entropy(x, index[:, 0], v.abs(), ignore_index=4, label_smoothing=0.1),
        F.nll_loss(line, (line[:, 0] > 0).long(), ignore_index=1, reduction="none"),
        F.multi_margin_loss(x, index[:, 0], 2, 0.5, v),
    ],
    "margin losses": lambda x, y, j: [
        F.soft_margin_loss(x, j.sign().float()),
        F.hinge_embedding_loss(x, j.sign(), 0.5),
        F.margin_ranking_loss(x, y, j.sign(), 0.5),
        F.cosine_embedding_loss(x, y, j[:, 0].sign(), 0.1),
        F.triplet_margin_loss(x, y, y.flip(0), 2.0, 1, swap=True),
    ],
    "grouped products": grouped_products,
    "dropout in eval mode": lambda image: [
        F.dropout(image, 0.3, False),
        F.dropout2d(image, 0.3, False),
        F.alpha_dropout(image, 0.3, False),
    ],
}
