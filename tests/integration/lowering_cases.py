"""Small programs that together reach every ONNX lowering, with arguments off their defaults.

A program's parameters name its inputs, from INPUTS. `net` is a module with the layers of `layers()`.
"""

import math

import torch
from torch import fft, linalg, nn, special
from torch.nn import functional as F
from torch.nn.utils import rnn

aten = torch.ops.aten
INF, NAN = math.inf, math.nan


def drawn_from(*values):
    return lambda shape: torch.tensor(values)[torch.randint(len(values), shape)]


ROWS = ("b", "n")
INPUTS = {
    "x": (ROWS, lambda shape: torch.randn(shape) * 2),
    "y": (ROWS, torch.randn),
    "p": (ROWS, lambda shape: torch.rand(shape) * 0.8 + 0.1),
    "ties": (ROWS, drawn_from(-1.5, 0.0, 0.5, 2.5)),
    "odd": (ROWS, drawn_from(-INF, -2.0, -0.0, 0.0, 1.0, 3.0, INF, NAN)),
    "i": (ROWS, lambda shape: torch.randint(-7, 8, shape)),
    "j": (ROWS, drawn_from(-3, -2, 1, 2, 5)),
    "big": (ROWS, drawn_from(-(2**62) - 1, -(2**31) - 5, 7, 2**31 + 3, 2**53 + 1, 2**53 + 2)),
    "index": (ROWS, lambda shape: torch.randint(3, shape)),
    "m": (ROWS, drawn_from(False, True)),
    "v": (("n",), torch.randn),
    "k": (("n",), lambda shape: torch.randint(3, shape)),
    "square": (("b", 3, 3), lambda shape: torch.randn(shape) + 3 * torch.eye(3).flip(0)),
    "steps": (("b", "n", 4), torch.randn),
    "line": (("b", 4, "w"), torch.randn),
    "image": (("b", 4, "h", "w"), torch.randn),
    "volume": (("b", 2, "n", "h", "w"), torch.randn),
    "tile": (("b", 4, 6, 4), torch.randn),
}


def layers():
    return {
        "lstm": nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        "projected": nn.LSTM(4, 5, proj_size=2, bidirectional=True, bias=False),
        "gru": nn.GRU(4, 3, 2, batch_first=True, bidirectional=True),
        "tanh": nn.RNN(4, 3, batch_first=True),
        "relu": nn.RNN(4, 3, nonlinearity="relu", batch_first=True, bidirectional=True),
        "lstm_cell": nn.LSTMCell(4, 3),
        "gru_cell": nn.GRUCell(4, 3, bias=False),
        "tanh_cell": nn.RNNCell(4, 3),
        "relu_cell": nn.RNNCell(4, 3, nonlinearity="relu"),
        "attention": nn.MultiheadAttention(4, 2, batch_first=True),
        "table": nn.Embedding(3, 4),
    }


def w(*shape):
    """A constant that is the same in every call."""
    return (torch.arange(math.prod(shape)) * 12.9898).sin().reshape(shape)


def each(x, *functions):
    return [function(x) for function in functions]


def pairs(a, b, *functions):
    return [function(a, b) for function in functions]


def packed(layer, steps, index):
    lengths = (steps.size(1) - index[:, 0]).sort(descending=True).values
    output, state = layer(rnn.pack_padded_sequence(steps, lengths, batch_first=True))
    return rnn.pad_packed_sequence(output, batch_first=True, padding_value=-1.0), state


def grid(image, spatial=2):
    return image[:, :spatial].movedim(1, -1)


def real(*tensors):
    return [torch.view_as_real(z.resolve_conj()) if z.is_complex() else z for z in tensors]


MATH = {
    "trigonometry": lambda p: each(p, torch.sin, torch.cos, torch.tan, torch.asin, torch.acos, torch.atan, torch.sinc),
    "hyperbolic": lambda p: [*each(p, torch.sinh, torch.cosh, torch.tanh, torch.asinh, torch.atanh), (p + 1).acosh()],
    "exponentials": lambda p: each(
        p, torch.exp, torch.exp2, torch.log, torch.log2, torch.log10, torch.sqrt, torch.rsqrt, torch.reciprocal
    ),
    "near zero": lambda x, p: [*each(x * 1e-6, torch.expm1, torch.log1p), x.expm1(), p.log1p()],
    "of integers": lambda j: each(
        j, torch.sin, torch.exp, torch.reciprocal, torch.sigmoid, torch.floor, torch.square, torch.relu
    ),
    "error functions": lambda x, p: [
        *each(x, torch.erf, torch.erfc, special.ndtr),
        (x.abs() + 4).erfc(),
        (p - 0.5).erfinv(),
        special.ndtri(p),
    ],
    "special": lambda x, p: [
        x.lgamma(),
        x.digamma(),
        special.entr(p),
        p.logit(eps=0.2),
        x.deg2rad(),
        x.rad2deg(),
        x.angle(),
    ],
    "rounding": lambda x, ties: [
        *each(ties, torch.round, torch.floor, torch.ceil, torch.trunc, torch.frac, torch.sign, torch.abs, torch.neg),
        x.round(decimals=1),
        (x * 50).round(decimals=-1),
    ],
    "not finite": lambda odd: [
        *each(odd, torch.isnan, torch.isinf, torch.isfinite, torch.isposinf, torch.isneginf, torch.isreal),
        odd.nan_to_num(2.0, 9.0, -9.0),
    ],
    "alpha": lambda x, i: [x.add(i, alpha=2.5), x.sub(3, alpha=2), torch.rsub(x, i, alpha=3), i.add(i, alpha=-2)],
    "promotion": lambda x, i, m: [
        i * 0.5,
        i / 2,
        m + m,
        m * 3,
        i.int() + i[0, 0],
        x + x[0, 0].double(),
        i.to(torch.int8) + m.to(torch.uint8),
        i.int() * 2.5,
        m * x,
    ],
    "integer division": lambda i, j: [
        i // j,
        i % j,
        i.fmod(j),
        i.div(j, rounding_mode="trunc"),
        i.div(-2, rounding_mode="floor"),
        7 % j,
        torch.floor_divide(i, j),
    ],
    "float division": lambda x, j: [x // j, x % j, x.fmod(j), x.div(j, rounding_mode="trunc"), (j * 0 + 1.0) // 0.1],
    "large integers": lambda big, j: [
        big // j,
        big % j,
        big.fmod(j),
        big.maximum(j),
        big.clamp(max=2**31),
        big.amax(1),
        big.min(1).values,
        big.abs(),
        big.sign(),
        big.sort().values,
        big.argmax(1),
        big.cumsum(1),
        big.sum(1),
        big.where(j > 0, j),
    ],
    "powers": lambda p, i, j: [p**2.5, 2**p, p**j, i**3, j**j, (j * 1000003) ** 2, p.float_power(2), p.ldexp(j)],
    "pairs": lambda x, y: [
        *pairs(x, y, torch.atan2, torch.copysign, torch.hypot, torch.logaddexp, torch.logaddexp2),
        x.lerp(y, 0.7),
        x.addcmul(y, y, value=2),
        x.addcdiv(x, y, value=-3),
    ],
    "zeros in pairs": lambda ties, p: [
        ties.atan2(ties.flip(1)),
        ties.xlogy(p),
        special.xlog1py(ties, p),
        ties.heaviside(p),
        ties.signbit(),
    ],
    "comparisons": lambda i, ties: pairs(i, ties, torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    "extremes of pairs": lambda odd: pairs(odd, odd.flip(1), torch.maximum, torch.minimum, torch.fmax, torch.fmin),
    "closeness": lambda odd, x: odd.isclose(x, rtol=0.5, atol=1, equal_nan=True),
    "clamps": lambda x, y, i: [x.clamp(-1, 0.5), x.clamp(1, -1), x.clamp(min=y), i.clamp(-1.5, 2.5), i.clamp_max(2)],
    "choices": lambda x, i, m: [
        torch.where(m, x, i),
        torch.where(m, 1.0, 0),
        torch.where(m, m, i > 0),
        x.masked_fill(m[:1], -INF),
        i.masked_fill(m, 2.7),
    ],
    "logic": lambda x, m, i: [
        *pairs(m, i, torch.logical_and, torch.logical_or, torch.logical_xor),
        i.logical_not(),
        ~m,
        m & (x > 0),
        m | (x > 0),
        m ^ (x > 0),
    ],
    "bits": lambda i, j, index: [~i, i & j, i | 6, i ^ j, i << index, i >> index, i >> 1],
    "activations": lambda x: each(
        x, F.relu, F.relu6, torch.sigmoid, F.logsigmoid, F.silu, F.mish, F.selu, F.hardsigmoid, F.hardswish, F.gelu
    ),
    "activations with arguments": lambda x: [
        F.elu(x, 0.3),
        aten.elu(x, 0.3, 2, 1.5),
        F.celu(x, 0.4),
        F.leaky_relu(x, 0.3),
        F.hardshrink(x, 0.9),
        F.softshrink(x, 0.9),
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        F.hardtanh(x, -0.3, 2),
        F.rrelu(x, 0.2, 0.4),
        F.threshold(x, 0.3, -5),
    ],
    "gated": lambda image: [F.prelu(image, w(4)), F.prelu(image, w(1)), F.glu(image, 1)],
    "softmax": lambda x, m: [
        x.softmax(0),
        x.log_softmax(-1, dtype=torch.float64),
        aten._safe_softmax(x.masked_fill(m[:, :1], -INF), 1),
        x[0, 0].softmax(0),
    ],
    "sums": lambda image, m, odd: [
        image.sum((0, -1), keepdim=True),
        m.sum(1),
        m.sum(dtype=torch.float32),
        image.mean((1, 2)),
        image[:, :, :2].prod(2),
        odd.clamp(-5, 5).nansum(1),
        odd.clamp(-5, 5).nanmean(0),
        m.count_nonzero(0),
        image.sum_to_size(4, 1, 1),
    ],
    "logsumexp": lambda x, odd: [
        (x * 100).logsumexp(1, keepdim=True),
        x.logcumsumexp(1),
        odd.nan_to_num(-INF, 1, -INF).logsumexp(0),
    ],
    "of nothing": lambda x: [x[x > 99].mean(), x[x > 99].sum()],
    "truth": lambda m, i: [m.any(), m.all(1, keepdim=True), i.any((0, 1)), i.to(torch.uint8).all(0)],
    "spread": lambda image: [
        image.var((0, 2), correction=2, keepdim=True),
        image.std(1, unbiased=False),
        torch.var_mean(image),
        torch.std_mean(image, -1),
    ],
    "extremes with ties": lambda ties, i: [
        ties.max(1),
        i.min(0, keepdim=True),
        ties.argmax(),
        ties.argmin(1, keepdim=True),
        ties.amax((0, 1)),
        i.min(),
        ties.aminmax(dim=0),
    ],
    "extremes with NaN": lambda odd: [odd.max(1), odd.amin(0), odd.argmin(1), odd.cummax(1).values],
    "running": lambda x, ties, m: [
        x.cumsum(0),
        m.cumsum(-1),
        x.cumprod(1),
        ties.cummax(1),
        ties.cummin(0),
        x.diff(2, prepend=x),
        m.diff(),
        torch.trapezoid(x, dx=2),
        torch.cumulative_trapezoid(x, ties),
    ],
    "norms": lambda x, image: [
        *(linalg.vector_norm(x, p, 1, keepdim=True) for p in (0, 1, 2, 3, -1, INF, -INF)),
        F.normalize(x, dim=0),
        linalg.matrix_norm(image, 1),
        linalg.norm(x, "fro"),
        linalg.norm(x, INF),
    ],
    "sorting": lambda ties, odd, x: [
        ties.sort(dim=0, descending=True, stable=True),
        odd.sort(stable=True),
        ties.argsort(stable=True),
        x.msort(),
        x.topk(2, largest=False),
        x.kthvalue(2, 0, keepdim=True),
    ],
    "order statistics": lambda x, ties, odd: [
        x.median(),
        x.median(1),
        odd.nanmedian(1).values,
        odd.median(0).values,
        ties.mode(1).values,
        x.quantile(w(3).abs(), 1, keepdim=True),
        odd.clamp(-4, 4).nanquantile(0.3, interpolation="lower"),
    ],
    "searching": lambda x, ties, i, j: [
        torch.searchsorted(ties.sort().values, ties, right=True),
        torch.bucketize(x, w(4).sort().values, out_int32=True),
        torch.isin(i, j[0], invert=True),
    ],
    "counting": lambda i, k, v: [
        i.unique(return_inverse=True, return_counts=True),
        k.unique_consecutive(return_inverse=True, return_counts=True),
        k.bincount(v, minlength=5),
        v.histc(4, -1, 1),
    ],
    "products": lambda x, y, v, i, image: [
        x @ y.T,
        x @ v,
        v @ x.T,
        v @ v,
        i @ i.T,
        image @ image[0].mT,
        v.outer(v),
        x.inner(y),
        linalg.vecdot(x, y, dim=0),
        linalg.multi_dot([x, y.T, x]),
    ],
    "accumulated products": lambda x, y, v, square: [
        torch.addmm(v, x.T, y),
        torch.addmm(v, x.T, y, beta=0.5, alpha=2),
        torch.addmv(v, x.T @ y, v, alpha=3),
        square.baddbmm(square, square, beta=0),
        square[0].addbmm(square, square, beta=2),
        (x.T @ y).addr(v, v, alpha=2),
    ],
    "linear": lambda steps: [
        F.linear(steps, w(3, 4), w(3)),
        F.linear(steps[0], w(3, 4), w(3)),
        F.linear(steps[0, 0], w(3, 4)),
        F.bilinear(steps, steps, w(2, 4, 4), w(2)),
    ],
    "einsum": lambda image, square, v: [
        torch.einsum("bChw,bDhw->bDC", image, image),
        torch.einsum("...ii -> ...i", square),
        torch.einsum("i,j", v, v),
        torch.einsum("bij->jb", square),
        torch.einsum("bchw,n->", image, v),
        torch.einsum("...w,...w", image, image[:1, :1]),
        torch.tensordot(image, image, ([0, 2], [0, 2])),
    ],
    "square matrices": lambda square: [
        square.det(),
        square.inverse(),
        linalg.solve(square, square[..., 0]),
        square.matrix_power(3),
        square.cross(square.mT, dim=1),
        torch.kron(square, w(2, 2)),
        square[0].trace(),
    ],
    "distances": lambda x, y: [
        torch.cdist(x, y, p=3),
        F.pdist(x, 1),
        F.pairwise_distance(x, y, 1, keepdim=True),
        x.dist(y, 3),
        F.cosine_similarity(x, y[:1], 0, 0.5),
    ],
}


def rotate(steps):
    z = torch.view_as_complex(steps.unflatten(-1, (2, 2)))
    turn = torch.polar(torch.ones_like(z.real), z.imag)
    return real(
        z * turn,
        z / turn,
        z.abs(),
        z.angle(),
        z.conj(),
        z.exp(),
        z @ z.transpose(1, 2),
        z + turn,
        z - 1,
        z.to("cpu").view(z.size(0), -1),
    )


def rearrange(steps):
    z = torch.complex(steps, steps.flip(1))
    views = (
        z[:, 1:],
        z[0],
        z.permute(2, 0, 1),
        z.flatten(1),
        z.reshape(-1),
        z.unsqueeze(0).squeeze(0),
        z.narrow(2, 1, 2),
        aten.alias(z),
        z.detach(),
    )
    copies = (
        z.clone(),
        z.mT.contiguous(),
        z[:1].expand(2, -1, -1),
        z.repeat(1, 2, 1),
        z.roll(1, 1),
        z.flip(0),
        -z,
        z.sum(),
        z.mean(),
    )
    picks = z[torch.tensor([1, 0])], z.index_select(2, torch.tensor([3])), fft.fftshift(z), fft.ifftshift(z, 1)
    return real(*views, *copies, *picks, *z.chunk(2, 2), torch.cat([z, z], 1), torch.stack([z, z], -1))


COMPLEX = {
    "complex arithmetic": rotate,
    "complex shapes": rearrange,
    "fourier": lambda x: real(
        fft.fft(x, 7),
        fft.ifft(x, dim=0, norm="ortho"),
        fft.rfft(x, norm="forward"),
        fft.irfft(fft.rfft(x), 8),
        fft.fftshift(x),
        fft.ifftshift(x, 1),
    ),
    "fourier in planes": lambda image: real(
        fft.fft2(image),
        fft.ifft2(image, (4, 11)),
        fft.irfft2(fft.rfft2(image)),
        fft.fftn(image, dim=(1, 3)),
        fft.ifftn(image[0]),
        fft.irfftn(fft.rfftn(image, dim=(0, 2)), dim=(0, 2)),
    ),
    "inverse spectrogram": lambda image: [
        torch.istft(torch.complex(image[:, 0, :5], image[:, 1, :5]), 8, 2, 6, torch.hann_window(6), **options)
        for options in ({}, {"normalized": True, "length": 9})
    ],
    "spectrogram": lambda line: real(
        torch.stft(line.flatten(1), 8, 3, 6, torch.hann_window(6), normalized=True, return_complex=True)
    ),
}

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
    "dropout in eval mode": lambda image: [
        F.dropout(image, 0.3, False),
        F.dropout2d(image, 0.3, False),
        F.alpha_dropout(image, 0.3, False),
    ],
}


def put(x, index, values, accumulate=False):
    return aten.index_put(x, index, values, accumulate)


TENSORS = {
    "casts": lambda x, i: [
        x.long(),
        x.bool(),
        i.to(torch.uint8),
        x.half().float(),
        i.type_as(x),
        x.double().to(i),
        x.clone().detach(),
        aten.copy(x, i[0]),
    ],
    "autocast": lambda ties: aten._autocast_to_full_precision(
        aten._autocast_to_reduced_precision(ties, True, True, torch.half, torch.bfloat16), True, True
    ),
    "sizes": lambda x: [x * x.size(0) / x.numel(), torch._shape_as_tensor(x)],
    "filled": lambda x, i: [
        torch.zeros(x.size(1), 2),
        torch.ones_like(i),
        x.new_full(x.shape, 2, dtype=torch.int32),
        torch.full_like(i, 2.7),
        torch.eye(x.size(0), x.size(1)),
    ],
    "ranges": lambda x: [
        torch.arange(x.size(1)),
        torch.arange(x.size(1), -3, -2),
        torch.arange(0.5, x.size(0), 0.3),
        torch.linspace(-1, 2, x.size(1)),
        torch.logspace(0, 1, x.size(1), 3),
        torch.hann_window(x.size(1)),
        torch.hamming_window(x.size(1), False),
        torch.tril_indices(x.size(0), x.size(1), 1),
        torch.triu_indices(x.size(0), x.size(1), -1),
    ],
    "reshapes": lambda image: [
        image.view(image.size(0), -1, 2),
        image.flatten(1, 2),
        image.ravel().view_as(image),
        image.unflatten(1, (2, -1)),
        image.unsqueeze(-2),
        image[:, :1].squeeze((1, 3)),
        image[:, :1].expand(2, -1, 3, -1, -1),
    ],
    "transposes": lambda image: [
        image.permute(3, -3, 0, 2),
        image.transpose(0, -1),
        image[0, 0].t(),
        image.mT,
        image.movedim((0, 1), (2, 0)),
    ],
    "slices": lambda x: [
        x[:, 1:-1],
        x[-100:100, ::3],
        x[2:1],
        x[-1],
        x.narrow(1, -3, 2),
        x[:, x.size(0) :],
        x[1:0].sum(0),
        x.unfold(1, 3, 2),
        x.as_strided((2, 2), (1, 3), 2),
    ],
    "diagonals": lambda image, v, x: [
        image.diagonal(-1, 3, 2),
        v.diag(2),
        x.diag(1),
        x.diagflat(-1),
        x.diag_embed(1, 0, 2),
        x.tril(1),
        x.triu(-1),
        x.clone().fill_diagonal_(3.0),
    ],
    "scatters into views": lambda x, v: [
        x.slice_scatter(x[:, 1::2] * 2, 1, 1, None, 2),
        x.select_scatter(v, 0, -2),
        x.diagonal_scatter(-x.diagonal(1), 1),
        x.as_strided_scatter(v[:2], (2,), (3,), 1),
    ],
    "joins": lambda x, i, v: [
        torch.cat([x, i, torch.empty(0)], -1),
        torch.stack([x, x], -1),
        torch.hstack([v, v]),
        torch.vstack([v, x]),
        torch.dstack([x, x]),
        torch.column_stack([v, x.T]),
        torch.block_diag(x, v),
        rnn.pad_sequence([x[1:], x], True, 2.0),
        torch.atleast_1d(v[0]),
        torch.atleast_2d(v),
        torch.atleast_3d(v),
    ],
    "splits": lambda image, tile: [
        image.split([1, 3], 1),
        tile.split(4, 2),
        image.chunk(3, 1),
        image.chunk(2, -1),
        image.tensor_split(3, 2),
        image.hsplit([1]),
        image.vsplit([1, 2]),
        tile.dsplit(3),
        image.unbind(1),
    ],
    "repeats": lambda x, v, k: [
        x.repeat(2, 1, 3),
        x.tile(2),
        x.repeat_interleave(2, 0),
        x.repeat_interleave(k, 1),
        torch.meshgrid(v, x[:, 0], indexing="xy"),
        torch.cartesian_prod(v, v),
        torch.broadcast_tensors(x[:, :1], v),
    ],
    "turns": lambda x: [x.roll((-1, 9), (0, 1)), x.roll(3), x.flip(0, 1), x.flipud(), x.fliplr(), x.rot90(3)],
    "indexing": lambda image, k, index: [
        image[k],
        image[:, k - 3, :, k],
        image[:, :, index, k],
        image[..., None, k],
        image[k, 1],
    ],
    "masks": lambda x, m, steps: [
        x[m],
        steps[m],
        steps[:, m[0]],
        x.masked_select(m[0]),
        x.masked_scatter(m, steps),
        m.nonzero(),
        torch.where(m),
    ],
    "gathers": lambda x, index, k: [
        x.gather(1, index[:2]),
        x.index_select(0, k),
        x.take(index - 2),
        x.take_along_dim(index[:1], 0),
    ],
    "index_put": lambda image, x, m, k, v: [
        put(x, [None, k], v, True),
        put(image, [k, None, k], torch.tensor(2.0)),
        put(x, [m], torch.tensor(1.0)),
        put(x, [m], x[m] * 2),
        put(image, [None, k[:1] - 3], image[0, 0]),
        x.put(k, v, True),
    ],
    "scatters": lambda x, y, index: [
        x.scatter(1, index[:2, :1], y),
        x.scatter(0, index, 2.5),
        x.scatter_add(1, index, y),
        *(
            x.scatter_reduce(1, index, y, how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (False, True)
        ),
    ],
    "scatters of slices": lambda x, y, k: [
        x.index_add(1, k, y, alpha=2),
        x.index_fill(0, k, 3),
        x.index_copy(1, k[:1], y[:, :1]),
        x.index_reduce(1, k, y, "amax", include_self=False),
    ],
}

CASES = MATH | COMPLEX | LAYERS | TENSORS

# What these give is compared with PyTorch's in mean and deviation.
RANDOM = {
    "uniform": lambda x: torch.empty_like(x).uniform_(-1, 3),
    "normal": lambda x: torch.empty_like(x).normal_(2, 0.5),
    "integers": lambda x: torch.randint_like(x, -2, 5),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "exponential": lambda x: torch.empty_like(x).exponential_(2),
    "permutation": lambda x: torch.randperm(x.numel()) / x.numel(),
    "multinomial": lambda x: torch.multinomial(x[:, :4].cumsum(1), 50, True),
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout of channels": lambda x: F.dropout1d(x[..., None], 0.3),
}
