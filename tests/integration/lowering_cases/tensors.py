import torch
from torch.nn.utils import rnn

from .common import aten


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
