"""Check how much of what a denoiser removes is noise, by Stein's lemma, which needs no truth."""

import math

import torch

from denoisers.base import Denoiser
from denoisers.noise import Noise
from denoisers.noise_models import noise_field

_BANDS, _WIDTH, _SEAM = 4, 40, 3  # a large image is sampled where bands of rows cross bands of columns
_PROBE = 0.25  # in units of the noise
_NONE, _ALL = 0.25, 0.8  # the measured share scatters: below the first there is little to gain, above the last to lose


@torch.no_grad()
def share_to_remove(denoiser: Denoiser, image: torch.Tensor, noise: Noise) -> float:
    """How much of `image - denoiser(image)` to take from a (y, x) image with this noise: mostly 1, and never more.

    The error is least at <removed, noise> / <removed, removed>. The first product is measured by adding a little more
    such noise, and seeing how much of that is removed. It is small where fine structure goes with faint noise.
    """
    (rows, inner_rows), (columns, inner_columns) = (_bands(length, image.device) for length in image.shape)
    sample = image[rows][:, columns]
    counted = inner_rows[:, None] & inner_columns & sample.isfinite() & (sample != image[0, 0])  # nor is padding noisy
    if not ((sigma := float(noise.sigma)) and counted.any()):
        return 1.0
    sample = sample.where(sample.isfinite(), sample[counted].median())
    field = noise_field(noise.shares[0]).to(image.device)
    probe = field.tile([math.ceil(length / len(field)) for length in sample.shape])[: len(rows), : len(columns)]
    pair = torch.stack([sample, sample + _PROBE * sigma * probe])
    removed, with_probe = ((pair - denoiser(pair, sigma)) / sigma)[:, counted]
    share = probe[counted] @ (with_probe - removed) / _PROBE / (removed @ removed)
    return float(((share - _NONE) / (_ALL - _NONE)).nan_to_num(1).clamp(0, 1))


def _bands(length: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The sample's pixels along an axis, and which of them are clear of its seams."""
    if length <= _BANDS * _WIDTH:
        return torch.arange(length, device=device), torch.ones(length, dtype=torch.bool, device=device)
    within = torch.arange(_WIDTH, device=device)
    middles = (2 * torch.arange(_BANDS, device=device) + 1) * length // (2 * _BANDS)
    inner = (within >= _SEAM) & (within < _WIDTH - _SEAM)
    return (middles[:, None] - _WIDTH // 2 + within).flatten(), inner.tile(_BANDS)
