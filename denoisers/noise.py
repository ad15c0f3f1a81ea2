"""Estimate the noise in an image, white or correlated.

CT noise has little power at the finest scale, so the whole spectrum is measured, in the cosine transforms of the blocks
that hold no structure. What texture those blocks still hold is told from noise by the shape of its spectrum. The blocks
are then tested for holding that much noise, and as far as they fail, a cautious estimate takes its place.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.functional import avg_pool2d, pad

from denoisers.noise_blocks import usable_blocks
from denoisers.noise_models import BlockModel, block_model, noise_spectra
from pnp_runtime.arrays import Array, as_tensor, like

_NEIGHBOURS = 3  # slices on each side with which a slice's estimate is pooled
_ALIKE = 1.3  # the factor within which two slices' estimates are taken for the same noise


@dataclass(frozen=True)
class Noise:
    """The noise in each of some images."""

    sigma: torch.Tensor  # (image,), where the noise is strongest; 0 for an image without any
    shares: torch.Tensor  # (image, model): how much of it has each of the `noise_spectra`

    def __getitem__(self, images: slice) -> Self:
        return type(self)(self.sigma[images], self.shares[images])

    @classmethod
    def of(cls, images: Iterable[torch.Tensor]) -> Self:
        """Estimated in each (y, x) image alone. Values that are not finite count as masked."""
        sigmas, shares = zip(*map(_estimate, images), strict=True)
        return cls(torch.stack(sigmas), torch.stack(shares))

    def spectra(self) -> torch.Tensor:
        """(image, 128, 128) in FFT order, each with a mean of 1."""
        return torch.tensordot(self.shares, noise_spectra().to(self.shares.device), 1)

    def pooled(self) -> Self:
        """For the slices of one volume: a running median, which evens out errors and still follows a change of dose.

        A slice that is far quieter than its neighbours is not raised to their level.
        """
        sigmas, shares = self.sigma.clone(), self.shares.clone()
        for index in self.sigma.nonzero().flatten().tolist():
            near = self[max(0, index - _NEIGHBOURS) : index + _NEIGHBOURS + 1]
            median = near.sigma[near.sigma > 0].median()
            sigmas[index] = median.minimum(_ALIKE * self.sigma[index])
            level = median if median <= sigmas[index] else self.sigma[index]
            shares[index] = near.shares[(near.sigma <= _ALIKE * level) & (_ALIKE * near.sigma >= level)].mean(0)
        return type(self)(sigmas, shares)


def estimate_sigma(images: torch.Tensor) -> torch.Tensor:
    """The noise's standard deviation in each (image, y, x), where it is strongest; 0 for an image without noise."""
    return Noise.of(images).sigma


def estimate_noise(image: Array) -> tuple[Array, Array]:
    """For each image of (..., y, x), sigma and the noise's power spectrum: 128 x 128 in FFT order, with a mean of 1."""
    values = as_tensor(image)
    noise, leading = Noise.of(as_images(values)), values.shape[:-2]
    spectra = noise.spectra()
    return like(noise.sigma.reshape(leading), image), like(spectra.reshape(leading + spectra.shape[1:]), image)


def as_images(values: torch.Tensor) -> torch.Tensor:
    """(..., y, x) as (image, y, x), once it is known to be finite."""
    if values.ndim < 2 or not values.numel():
        raise ValueError(f"Expected images of shape (..., y, x), but got {tuple(values.shape)}.")
    if not torch.stack(torch.aminmax(values.detach())).isfinite().all():
        raise ValueError(f"The image has {int((~values.isfinite()).sum())} values that are NaN or infinite.")
    return values.reshape(-1, *values.shape[-2:])


@torch.no_grad()
def _estimate(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Sigma, and the share of each of the noise spectra."""
    white = (torch.arange(len(noise_spectra()), device=image.device) == 0).float()
    if (found := usable_blocks(image)) is None:
        return image.new_zeros(()), white
    blocks = found.values - found.values.mean((1, 2), keepdim=True)
    model, unit = block_model(*blocks.shape[1:], image.device), blocks.abs().max()
    blocks = blocks / unit
    coefficients = model.down @ blocks @ model.across.T
    spectrum, chosen = _structureless(coefficients.square().flatten(1), model)
    count = float(chosen.sum()) * min(1, image.numel() / blocks.numel())  # overlapping blocks are not independent
    kurtosis = _excess_kurtosis(coefficients, spectrum, model, chosen)

    # Rounding adds white noise, which would hide the colour of smooth noise, so it is set aside for the fit.
    rounding = ((found.step / unit) ** 2 / 12).minimum(spectrum.min())
    fit = model.fit((spectrum - rounding).maximum(1e-3 * rounding), count, kurtosis[chosen].median())
    variance = fit.variance + rounding
    shares = fit.shares.lerp(white, rounding / variance)

    # Foam or fibres can fill every block and pass for noise by their spectrum. But noise leaves no patch calm, and no
    # sharp peak in the histogram. Nor is it believed where it would lie hidden under texture.
    calm = _calmest(blocks[chosen])
    widest = _widest(found.values[chosen] / unit, variance, found.step / unit, count)
    most = ((calm + rounding) / _calmest(model.sample(shares))).minimum(widest)
    doubt = _between((variance / most).log(), 0.5, 1).maximum(_between(fit.hidden, 0.55, 0.7))
    if_white = (calm / _calmest(model.sample(white))).maximum(rounding)
    cautious = torch.stack([variance, if_white, spectrum.quantile(0.2)]).min()

    # Only ramp-filtered noise, which has little at low frequencies, can be followed through an object's texture.
    ramp = shares @ (noise_spectra()[:, 0, 0] < 1).to(shares)
    levels = _levels(coefficients, shares @ model.noise, model).where(kurtosis < 0.6, torch.nan)
    strongest = variance.sqrt() * _peak(levels, found.places, chosen) ** ramp
    sigma = unit * strongest ** (1 - doubt) * cautious.sqrt() ** doubt
    return sigma.where(sigma > found.resolution / 100, 0), shares.lerp(white, doubt)


def _between(value: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """From 0 to 1 without a jump, so that like images get like estimates."""
    return ((value - low) / (high - low)).clamp(0, 1)


def _calmest(blocks: torch.Tensor) -> torch.Tensor:
    """The variance in a block's calmest 3 x 3 patch: a low quantile, with all blocks scaled to their mean variance."""
    values, patch = blocks.double(), [min(3, length) for length in blocks.shape[1:]]
    calmest = (avg_pool2d(values.square(), patch, 2) - avg_pool2d(values, patch, 2).square()).amin((1, 2)).clamp(min=0)
    whole = values.square().mean((1, 2))
    return ((calmest / whole).nan_to_num().quantile(0.15) * whole.mean()).float()


def _widest(values: torch.Tensor, variance: torch.Tensor, step: torch.Tensor, blocks: float) -> torch.Tensor:
    """The largest variance of Gaussian noise that leaves the peaks in the values' histogram as sharp as they are.

    Noise multiplies the histogram's Fourier transform by exp(-variance t^2 / 2). That is tried for the t at which
    noise of `variance` would leave nothing, and rounding to `step` adds nothing.
    """
    sample = values.flatten()[:: 1 + values.numel() // 8192 // 2 * 2]
    t = (torch.linspace(2, 6, 17, device=values.device) / variance.sqrt()).minimum(torch.pi / step)
    angles = t[:, None] * (sample - sample[0])
    height = torch.hypot(angles.cos().mean(1), angles.sin().mean(1)) - 0.05 - blocks**-0.5 / 2  # less chance
    return (-2 * height.clamp(min=0).log() / t**2).min()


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
