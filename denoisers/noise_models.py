"""The spectra that noise and texture can have, and their fit to a spectrum measured in blocks."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dct

GRID = 128  # spectra are (GRID, GRID), in FFT order
_LOWEST = 0.3 / GRID  # stands for the frequencies in the grid's zero cell
_FREQUENCY = torch.hypot(torch.fft.fftfreq(GRID)[:, None], torch.fft.fftfreq(GRID)).clamp(min=_LOWEST)


@cache
def noise_spectra() -> torch.Tensor:
    """(model, GRID, GRID), each of variance 1: white first, then blurred white noise, power laws and those of FBP."""
    blurs = [torch.exp(-((_FREQUENCY / width) ** 2)) for width in 0.7 * 0.9 ** np.arange(20)]
    pitches = 2 ** np.arange(-1, 2.1, 0.25)
    scans = [_backprojected(pitch, window) for pitch in pitches for window in (0, 0.25, 1)]
    spectra = torch.cat([torch.stack([_FREQUENCY**0, _FREQUENCY, 1 / _FREQUENCY, *blurs]), *scans])
    return spectra / spectra.mean((1, 2), keepdim=True)


def noise_field(shares: torch.Tensor) -> torch.Tensor:
    """Periodic (GRID, GRID) noise of variance 1 with this mixture of the spectra, always from the same seed."""
    spectrum = torch.tensordot(shares.cpu(), noise_spectra(), 1)
    return torch.fft.ifft2(_transformed_white() * spectrum.sqrt()).real.to(shares.device)


@cache
def _transformed_white() -> torch.Tensor:
    return torch.fft.fft2(torch.from_numpy(np.random.default_rng(0).standard_normal((GRID, GRID), np.float32)))


def _backprojected(pitch: float, window: float) -> torch.Tensor:
    """White detector noise after FBP with the Hilbert filter and with the ramp filter.

    A detector pixel is `pitch` voxels wide, and `window` goes from none (0) to Hann's (1).
    """
    folds = torch.fft.fftfreq(GRID) + torch.arange(-1, 2)[:, None]  # what the voxels are too coarse for folds back
    radius = torch.hypot(folds[:, None, :, None], folds[None, :, None, :]).clamp(min=_LOWEST) * pitch
    ramp = (radius - radius.round()).abs()
    response = (1 - window * torch.sin(torch.pi * ramp) ** 2) * torch.sinc(radius) ** 2  # with linear interpolation
    return (torch.stack([response, response * ramp]) ** 2 / radius).sum((1, 2))


class Fit(NamedTuple):
    variance: torch.Tensor  # of the noise
    shares: torch.Tensor  # the probability of each of the noise spectra
    hidden: torch.Tensor  # the share of the noise's power that lies under stronger texture


class BlockModel:
    """The cosine transform of blocks of one shape, its rings of like frequency, and what each model puts in them."""

    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        self.down, self.across = (
            torch.tensor(dct(np.eye(length, dtype=np.float32), axis=0, norm="ortho"), device=device)
            for length in (rows, columns)
        )
        y, x = torch.arange(rows, device=device)[:, None], torch.arange(columns, device=device)
        radius = torch.hypot(y / rows, x / columns).flatten() * max(rows, columns)
        ring = torch.minimum(radius, 4 + radius / 2).round()
        rings = ring[:, None] == ring[1:].unique()
        # (half, coefficient, ring). Coefficients of opposite symmetry are independent in any stationary noise.
        self.members = torch.stack([rings & ((y + x) % 2 == half).reshape(-1, 1) for half in (0, 1)]).float()
        self.sizes = self.members.sum((0, 1))

        shapes = [(knee**2 + _FREQUENCY**2) ** (-slope / 2) for slope in (2.5, 3.5) for knee in (0.01, 0.05, 0.1)]
        blurs = [torch.exp(-((_FREQUENCY / width) ** 2)) for width in (0.14, 0.23)]  # a scanner's limited resolution
        blurred = [(0.01**2 + _FREQUENCY**2) ** (-slope / 2) * blur for slope in (2, 3) for blur in blurs]
        shapes += blurred
        self.noise = self._in_rings(noise_spectra())
        noise, texture = self.noise[:, None], self._in_rings(torch.stack(shapes))
        amounts = torch.tensor([0, *1.6 ** np.arange(-4, 20, dtype=np.float32)], device=device)  # in the lowest ring
        mixed = noise + noise[..., :1] * (amounts[:, None, None] * texture / texture[:, :1]).flatten(0, 1)
        self._logs = self._log(mixed)  # (noise, texture, ring)
        self._textured = (noise * (1 - noise / mixed)) @ self.sizes / (noise @ self.sizes)
        # Minus the log of the prior: colour and texture are believed only on evidence.
        self._cost = torch.zeros_like(self._textured)
        self._cost[1:] += 5
        self._cost[:, len(shapes) :] += 4
        self._cost.unflatten(1, (len(amounts), -1))[:, 1:, -len(blurred) :] += 7  # smooth noise is the likelier cause

    def _in_rings(self, spectra: torch.Tensor) -> torch.Tensor:
        left, right = (torch.fft.fft(each, GRID).abs().square() / GRID for each in (self.down, self.across))
        return (left @ spectra.to(left.device) @ right.T).flatten(1) @ self.members.sum(0) / self.sizes

    def sample(self, shares: torch.Tensor) -> torch.Tensor:
        """(block, y, x) of noise of variance 1 with this mixture of spectra, each block less its mean."""
        blocks = noise_field(shares).unfold(0, len(self.down), 8).unfold(1, len(self.across), 8).flatten(0, 1)
        return blocks - blocks.mean((1, 2), keepdim=True)

    def floored(self, spectrum: torch.Tensor) -> torch.Tensor:
        """The spectrum plus a little white power, so that nearly empty rings decide nothing."""
        return spectrum + 0.03 * (spectrum @ self.sizes)[..., None] / self.sizes.sum()

    def _log(self, spectrum: torch.Tensor) -> torch.Tensor:
        return self.floored(spectrum).log()

    def fit(self, spectrum: torch.Tensor, blocks: float, kurtosis: torch.Tensor) -> Fit:
        """The noise that best explains the mean power in each ring of that many blocks.

        Noise is Gaussian, so excess `kurtosis` counts against the mixtures that have too little texture to cause it.
        """
        precision = 1 / (2 / (self.sizes * blocks) + 0.04**2)  # sampling error, and the models' own
        residual = self._log(spectrum) - self._logs
        scale = residual @ precision / precision.sum()
        misfit = (residual - scale[..., None]).square() @ precision
        misfit = misfit / (misfit.min() / len(spectrum)).clamp(min=1)
        unexplained = (kurtosis - blocks**-0.5 - 2 * self._textured**2).clamp(min=0)
        belief = (-misfit / 2 - self._cost - 100 * unexplained).flatten().softmax(0).reshape(scale.shape)
        mean = (belief * scale).sum()
        spread = (belief * (scale - mean).square()).sum().sqrt()  # the less sure the fit, the less it claims
        return Fit((mean - spread / 2).exp(), belief.sum(1), (belief * self._textured).sum())


block_model = lru_cache(8)(BlockModel)
