import torch
from torch import fft

from .common import aten


def real(*tensors):
    return [torch.view_as_real(z.resolve_conj()) if z.is_complex() else z for z in tensors]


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


def mix(steps):
    z = torch.complex(steps, steps.flip(1))
    written = torch.zeros_like(z)
    written[:, 1:] = z[:, :-1]
    written[0] = steps[1]
    return real(
        written,
        torch.einsum("bnk,bmk,bmj->bnj", z, z.conj(), z),
        torch.tensordot(z, z.flip(0), ([2], [2])),
        z.slice_scatter(z[:, :1], 1, 1, 2),
        z.select_scatter(z[0], 0, 1),
    )


COMPLEX = {
    "complex arithmetic": rotate,
    "complex products and writes": mix,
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
