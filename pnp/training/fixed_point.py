"""Train a prior through ADMM's fixed point.

Within a crop, A^T W A is close to a convolution: one spoke in the Fourier plane for each view. With that model the
data step is two FFTs, so a whole solve fits into a training step.
"""

import torch

from denoisers.insidenet.model import NonexpansiveINSIDEnet
from pnp.solvers.admm import OVERRELAXATION, firm_share
from pnp.solvers.prior import PILOT
from pnp.training.textures import log_uniform, uniform

ITERATIONS, DIFFERENTIATED = 10, 3  # the gradient runs back through the last few only
MOST_VIEWS = 200


def scan_spectra(count: int, size: int) -> torch.Tensor:
    """For random scans, dense or sparse, of absorption or differential phase: (scan, 2, y frequency, x frequency).

    The first of the two is the spectrum of A^T W A, with a mean of 1; the second leads from A^T W y to the FBP.
    """
    along_y, along_x = torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)
    views, first = (log_uniform(count, 0.25, 2) * size).round().clamp(2, MOST_VIEWS), uniform(count, 0, torch.pi)
    span, unevenness = torch.where(uniform(count, 0, 1) < 0.1, 0.7, 1) * torch.pi, uniform(count, -0.8, 0.8)
    spectra = torch.zeros(count, size, size // 2 + 1)
    for view in range(MOST_VIEWS):
        angle = first + span * view / views
        spoke = (1 - size * (along_x * angle.cos() + along_y * angle.sin()).abs()).clamp(min=0)
        spectra += (view < views) * (unevenness * (2 * angle).cos()).exp() * spoke
    derivative = torch.sin(torch.pi * torch.hypot(along_y, along_x).clamp(0.4 / size, 0.5)) ** 2
    envelope = torch.where(uniform(count, 0, 1) < 0.3, derivative, 1)
    spectra *= (along_y.sinc() * along_x.sinc()) ** 2 * envelope
    spectra /= spectra.mean((1, 2), keepdim=True)
    return torch.stack([spectra, 1 / (spectra + 0.02 * envelope)], 1)


def solve(
    network: NonexpansiveINSIDEnet, clean: torch.Tensor, sigma: torch.Tensor, scans: torch.Tensor
) -> torch.Tensor:
    """What `pnp.admm` makes of noisy scans of the `clean` crops, when it chooses this sigma."""
    size, (plain, prior) = clean.shape[1:], network.layers()
    share = firm_share(network.averagedness)
    spectra, inverse = scans.unbind(1)
    data = spectra * torch.fft.rfft2(clean) + sigma * spectra.sqrt() * torch.fft.rfft2(torch.randn_like(clean))
    point = previous = torch.fft.irfft2(data * inverse, s=size)
    differentiate = torch.is_grad_enabled()
    with torch.no_grad():
        estimate = network.run(plain, point, PILOT * sigma, point)
    for iteration in range(ITERATIONS):
        with torch.set_grad_enabled(differentiate and iteration >= ITERATIONS - DIFFERENTIATED):
            relaxed = torch.lerp(point, estimate, share)
            fitted = torch.fft.irfft2(
                (share * data + torch.fft.rfft2(2 * relaxed - point)) / (share * spectra + 1), s=size
            )
            following = point + OVERRELAXATION * (fitted - relaxed)
            point, previous = following + min(iteration / (iteration + 3), 0.4) * (following - previous), following
            estimate = network.run(prior, point, sigma, estimate)
    return estimate
