"""Estimate the noise in an image, white or correlated.

CT noise has little power at the finest scale, so the whole spectrum is measured, in the cosine transforms of the blocks
that hold no structure. What texture those blocks still hold is told from noise by the shape of its spectrum.
"""

import math

import torch
from torch.nn.functional import pad

from denoisers.noise_models import BlockModel, block_model, noise_spectra
from pnp_runtime.arrays import Array, as_tensor, like

_MOST_BLOCKS = 44  # along each axis


def estimate_sigma(images: torch.Tensor) -> torch.Tensor:
    """The noise's standard deviation in each (image, y, x), where it is strongest; 0 for an image without noise."""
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
    blocks, free = _blocks(image, min(16, max(4, min(image.shape) // 3)))
    if len(blocks) < 4 and min(image.shape) > 24:  # a small object in a mask
        blocks, free = _blocks(image, 8)
    if len(blocks) < min(4, 1 + min(image.shape) // 16):  # none, or only where a clean image's edges meet
        return image.new_zeros(()), (torch.arange(len(noise_spectra()), device=image.device) == 0).float()
    blocks = blocks - blocks.mean((1, 2), keepdim=True)
    model, unit = block_model(*blocks.shape[1:], image.device), blocks.abs().max()
    coefficients = model.down @ (blocks / unit) @ model.across.T
    spectrum, chosen = _structureless(coefficients.square().flatten(1), model)
    count = float(chosen.sum()) * min(1, image.numel() / blocks.numel())  # overlapping blocks are not independent
    kurtosis = _excess_kurtosis(coefficients, spectrum, model, chosen)
    variance, shares = model.fit(spectrum, count, kurtosis[chosen].median())
    # Only ramp-filtered noise, which has little at low frequencies, can be followed through an object's texture.
    ramp = shares @ (noise_spectra()[:, 0, 0] < 1).to(shares)
    levels = _levels(coefficients, shares @ model.noise, model).where(kurtosis < 0.6, torch.nan)
    return unit * variance.sqrt() * _peak(levels, free, chosen) ** ramp, shares


def _blocks(image: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """(block, y, x) on a grid, without those that are partly masked, padded or clipped; and their places on it."""
    if min(image.shape) < 3:
        return image[None][:0], image[:0].bool()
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
    return blocks[free], free.reshape(image.shape[:2])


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


def _excess_kurtosis(
    coefficients: torch.Tensor, spectrum: torch.Tensor, model: BlockModel, chosen: torch.Tensor
) -> torch.Tensor:
    """Of each block once whitened: about 0 for Gaussian noise of any colour, and more where there are edges."""
    gains = model.members.sum(0) @ (spectrum + 1e-3 * spectrum.max()).rsqrt()
    square = (model.down.T @ (coefficients * gains.reshape(coefficients.shape[1:])) @ model.across).square().flatten(1)
    square /= square.mean(1, keepdim=True)
    square /= square[chosen].nanmean(0)  # whitening smooth noise raises the blocks' borders
    return (square.square().mean(1) / square.mean(1).square()).nan_to_num() - 3


def _levels(coefficients: torch.Tensor, spectrum: torch.Tensor, model: BlockModel) -> torch.Tensor:
    """Each block's power at high frequencies over the noise's; NaN where its colour shows that structure adds to it."""
    share = (spectrum * model.sizes).cumsum(0) / (spectrum @ model.sizes)
    before = pad(share[:-1], (1, 0))
    bands = torch.stack([(share > low) & (before < high) for low, high in ((0.1, 0.4), (0.5, 0.97))], 1)
    weights = model.members.sum(0) @ (bands / spectrum[:, None] / (model.sizes @ bands.float()))
    middle, fine = (coefficients.square().flatten(1) @ weights).T
    return fine.where((middle < 1.6 * fine) & (fine < 2 * middle), torch.nan)


def _peak(levels: torch.Tensor, free: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """How many times stronger the noise is in the noisiest part of the image than in the `chosen` blocks.

    The middle of an object is often twice as noisy as the air, and too low a sigma costs far more than too high a one.
    """
    grid = levels.new_full(free.shape, torch.nan).masked_scatter(free, levels)
    around = pad(grid, (2, 2, 2, 2), value=torch.nan).unfold(0, 5, 1).unfold(1, 5, 1)[free].flatten(1)
    smooth = around.nanmedian(1).values.where(around.isfinite().sum(1) >= 11, torch.nan)
    ratio = (smooth.nanquantile(0.95) / smooth[chosen].nanmean()).sqrt()
    return (ratio - 0.07).nan_to_num().clamp(1, 2.2)  # uniform noise gives 1.07
