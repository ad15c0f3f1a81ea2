"""Estimate the noise in an image, white or correlated.

CT noise has little power at the finest scale, so the whole spectrum is measured, in the cosine transforms of the blocks
that hold no structure. What texture those blocks still hold is told from noise by the shape of its spectrum.
"""

import math

import torch

from denoisers.noise_models import BlockModel, block_model, noise_spectra
from pnp_runtime.arrays import Array, as_tensor, like

_MOST_BLOCKS = 44  # along each axis


def estimate_sigma(images: torch.Tensor) -> torch.Tensor:
    """The noise's standard deviation in each (image, y, x); 0 for an image without noise."""
    return torch.stack([_estimate(image)[0] for image in images])


def estimate_noise(image: Array) -> tuple[Array, Array]:
    """For each image of (..., y, x), sigma and the noise's power spectrum: 128 x 128 in FFT order, with a mean of 1."""
    values = as_tensor(image)
    sigmas, shares = zip(*map(_estimate, as_images(values)), strict=True)
    spectra = torch.tensordot(torch.stack(shares).reshape(*values.shape[:-2], -1), noise_spectra().to(values.device), 1)
    return like(torch.stack(sigmas).reshape(values.shape[:-2]), image), like(spectra, image)


def as_images(values: torch.Tensor) -> torch.Tensor:
    """(..., y, x) as (image, y, x), once it is known to be finite."""
    if values.ndim < 2 or not values.numel():
        raise ValueError(f"Expected images of shape (..., y, x), but got {tuple(values.shape)}.")
    if not torch.stack(torch.aminmax(values.detach())).isfinite().all():
        raise ValueError(f"The image has {int((~values.isfinite()).sum())} values that are NaN or infinite.")
    return values.reshape(-1, *values.shape[-2:])


@torch.no_grad()
def _estimate(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Sigma, and the probability of each of the noise spectra."""
    blocks = _blocks(image, min(16, max(4, min(image.shape) // 3)))
    if len(blocks) < 4 and min(image.shape) > 24:  # a small object in a mask
        blocks = _blocks(image, 8)
    if len(blocks) < min(4, 1 + min(image.shape) // 16):  # none, or only where a clean image's edges meet
        return image.new_zeros(()), (torch.arange(len(noise_spectra()), device=image.device) == 0).float()
    blocks = blocks - blocks.mean((1, 2), keepdim=True)
    model, unit = block_model(*blocks.shape[1:], image.device), blocks.abs().max()
    coefficients = model.down @ (blocks / unit) @ model.across.T
    spectrum, chosen = _structureless(coefficients.square().flatten(1), model)
    count = float(chosen.sum()) * min(1, image.numel() / blocks.numel())  # overlapping blocks are not independent
    variance, shares = model.fit(spectrum, count, _excess_kurtosis(coefficients[chosen], spectrum, model))
    return unit * variance.sqrt(), shares


def _blocks(image: torch.Tensor, size: int) -> torch.Tensor:
    """(block, y, x) from all over the image, without those that are partly masked, padded or clipped."""
    if min(image.shape) < 3:
        return image[None][:0]
    for axis, length in enumerate(image.shape):
        side = min(size, length)
        image = image.unfold(axis, side, max(side // 2, math.ceil((length - side) / _MOST_BLOCKS)))
    blocks = image.flatten(0, 1)
    down, across = blocks[:, 1:] == blocks[:, :-1], blocks[:, :, 1:] == blocks[:, :, :-1]
    constant = across[:, :, 1:] & across[:, :, :-1]
    constant = constant[:, :-2] & constant[:, 1:-1] & constant[:, 2:] & down[:, 1:, 2:] & down[:, :-1, 2:]  # 3 x 3
    ties = across.flatten(1).sum(1) / across[0].numel()
    free = ~constant.flatten(1).any(1) & (ties < 0.6) & (down.flatten(1).sum(1) < 0.6 * down[0].numel())
    if free.any():  # whole numbers tie by chance, so the best blocks set the standard
        free &= ties <= 2 * ties[free].quantile(0.1) + 0.04
    return blocks[free]


def _structureless(power: torch.Tensor, model: BlockModel) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean power in each ring over the blocks that hold only noise, and a mask of those blocks.

    Blocks are chosen by one half of their coefficients and measured by the other, so that choosing does not bias.
    """
    halves, sizes = power @ model.members + 1e-20, model.members.sum(1)[:, None]  # (half, block, ring)

    def measure(chosen: torch.Tensor) -> torch.Tensor:
        weights = (chosen / chosen.sum(1, keepdim=True)).flip(0)
        return (halves * weights[..., None]).sum((0, 1)) / model.sizes

    energy = halves.sum(2)
    quiet = energy <= energy.quantile(min(1, max(0.15, 6 / len(power))), dim=1, keepdim=True)
    # Noise is stronger inside an object than round it, so louder blocks count too if they have the quiet ones' colour.
    shape = measure(quiet)
    ratios = 1 + (halves / sizes.clamp(min=1) - shape) / model.floored(shape)
    gain = (ratios * sizes).sum(2) / sizes.sum(2)
    misfit = (sizes * (gain[..., None] / ratios).log()).sum(2)  # Bartlett's test: chi-squared for noise alone
    alike = (misfit <= 0.8 * (sizes > 0).sum(2)) & (gain < 16)
    chosen = torch.where(alike.sum(1, keepdim=True) > quiet.sum(1, keepdim=True), alike, quiet)
    return measure(chosen), chosen[0]


def _excess_kurtosis(coefficients: torch.Tensor, spectrum: torch.Tensor, model: BlockModel) -> torch.Tensor:
    """Of the typical block once whitened: 0 for Gaussian noise of any colour, and more for the edges in a texture."""
    gains = model.members.sum(0) @ (spectrum + 1e-3 * spectrum.max()).rsqrt()
    square = (model.down.T @ (coefficients * gains.reshape(coefficients.shape[1:])) @ model.across).square().flatten(1)
    square /= (square / square.mean(1, keepdim=True)).nanmean(0)  # whitening smooth noise raises the blocks' borders
    return (square.square().mean(1) / square.mean(1).square()).nan_to_num().median() - 3
