"""Structure that the prior removed, though it stands well above the noise in the residual."""

import torch
import torch.nn.functional as F

WINDOW = 32  # voxels across a Fourier window; each overlaps half of the next
EDGE = 3  # in sigmas: the step within five voxels from which on a place counts as an edge
FADE = (11, 18)  # times the noise's power: from here a coefficient comes back, and from here in full
DAMPING = 0.1  # keeps the step finite on patterns that the data hardly see
MEMORY = 160  # bytes for each voxel at once


def proved(estimate: torch.Tensor, gradient: torch.Tensor, noise: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    """The part of the data term's gradient that `noise`, a sample of its noise, cannot account for.

    Sharp edges are left out. The prior keeps those, their misfit is the voxels' own, and a part of it would ring.
    """
    images = (estimate.detach() / sigma).flatten(0, -3)
    step = F.max_pool2d(images, 5, 1, 2) + F.max_pool2d(-images, 5, 1, 2)
    plain = (2 - step / EDGE).clamp_(0, 1).reshape(gradient.shape)
    slices = zip(*(each.flatten(0, -3) for each in (plain * gradient / sigma, noise.detach() / sigma)), strict=True)
    return sigma * plain * torch.stack([_of_slice(*each) for each in slices]).reshape(gradient.shape)


def _of_slice(gradient: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    hop, (height, width) = WINDOW // 2, gradient.shape
    taper = torch.sin(torch.pi * (torch.arange(WINDOW, device=gradient.device) + 0.5) / WINDOW)
    taper = taper[:, None] * taper
    padded = F.pad(torch.stack([gradient, noise]), (hop, hop + -width % hop, hop, hop + -height % hop))
    spectrum, sample = torch.fft.fft2(padded.unfold(1, WINDOW, hop).unfold(2, WINDOW, hop) * taper)
    power = sample.real**2 + sample.imag**2
    for axis in (2, 3):  # its mean over adjacent frequencies, and then over adjacent windows
        power = (power + power.roll(1, axis) + power.roll(-1, axis)) / 3
    power = F.avg_pool2d(power.flatten(2).movedim(2, 0)[None], 3, 1, 1, count_include_pad=False)[0].movedim(0, 2)
    excess = (spectrum.real**2 + spectrum.imag**2).detach() / (power.unflatten(2, (WINDOW, WINDOW)) + 1e-6)
    windows = torch.fft.ifft2(spectrum * ((excess - FADE[0]) / (FADE[1] - FADE[0])).clamp(0, 1)).real * taper
    whole = F.fold(windows.flatten(2).flatten(0, 1).T, padded.shape[1:], WINDOW, stride=hop)
    return whole[0, hop : hop + height, hop : hop + width]
