"""A detector's noise, measured in its projections: the gain, the floor, and how far it is correlated."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch

from denoisers.training import draw_corners, windows

TILE = 64  # pixels whose variance is judged together
TILES = 4096
CORRELATED = 0.04  # pixels whose noise correlates by less count as independent
READOUT = 30  # photons; the most that a floor's standard deviation is believed to be
FARTHEST = 4  # pixels; the widest correlation that is looked for
MARGIN = 2 * (FARTHEST + 1)  # what a second difference between pixels that share no noise takes from a tile


@dataclass(frozen=True)
class DetectorNoise:
    """Frames hold counts / beam, and a count's variance is `gain * count + floor`, but no less than `least`."""

    gain: float
    floor: float
    least: float
    level: float  # a typical value in the frames
    beam: float  # a typical beam
    radius: tuple[int, int]  # the (rows, columns) over which the noise is correlated

    def variance(self, frames: torch.Tensor, beam: torch.Tensor) -> torch.Tensor:
        """Of frames with this mean."""
        return (self.gain * frames * beam + self.floor).clamp(min=self.least) / beam**2

    @property
    def sigma(self) -> float:
        """The standard deviation at the typical level and beam."""
        return math.sqrt(max(self.gain * self.level * self.beam + self.floor, self.least)) / self.beam

    def with_sigma(self, sigma: float) -> Self:
        """The same kind of noise at another strength."""
        if not self.sigma:
            return replace(self, least=(sigma * self.beam) ** 2)
        factor = (sigma / self.sigma) ** 2
        return replace(self, gain=factor * self.gain, floor=factor * self.floor, least=factor * self.least)

    def stabilise(self, frames: torch.Tensor) -> torch.Tensor:
        """Anscombe's generalised transform, shifted so that it holds without gain too. See `unit` for its noise."""
        slope, root = self._anscombe()
        offset = (frames - self.level) / root
        return 2 * offset / ((1 + slope * offset).clamp(min=0).sqrt() + 1)

    def unit(self, beam: torch.Tensor) -> torch.Tensor:
        """The standard deviation of stabilised frames."""
        return (self.beam / beam).sqrt()

    def restore(self, stabilised: torch.Tensor, beam: torch.Tensor) -> torch.Tensor:
        """The mean of the frames whose stabilised mean this is."""
        slope, root = self._anscombe()
        frames = self.level + root * stabilised * (1 + slope / 4 * stabilised)
        # Their variance adds a quarter of a photon. It is 1 but for few photons, where this fit is right within 0.03.
        photons = (frames * beam + self.floor / self.gain) / self.gain if self.gain else torch.zeros_like(frames)
        return frames - self.gain / 4 / beam * torch.expm1(-1.6 * photons.clamp(0, 10))

    def _anscombe(self) -> tuple[float, float]:
        photon = self.gain / self.beam
        root = math.sqrt(self.sigma**2 + 3 / 8 * photon**2)
        return photon / root, root


def measure_noise(frames: torch.Tensor, beam: torch.Tensor) -> DetectorNoise:
    """From (series, view, row, column) and its beam, (series, 1, row, column).

    Differences leave the noise plus some of the object, which adds variance and correlation. So the least counts.
    """
    views, rows, columns = frames.shape[1:]
    height = min(rows, math.isqrt(TILE))
    size = (1, min(views, 5), min(rows, height + MARGIN), min(columns, TILE // height + MARGIN))
    count = min(TILES, max(frames.numel() // TILE, 1))
    index = windows(draw_corners(frames.shape, size, count, torch.Generator().manual_seed(0)).to(frames.device), size)
    values, beams = frames[index].cpu()[:, 0].double(), beam[index[0], 0, index[2], index[3]].cpu()[:, 0].double()
    nothing = DetectorNoise(0, 0, 0, float(values.mean()), float(beams.median()), (0, 0))

    def fit(*stencil: tuple[int, int]) -> DetectorNoise:
        """For each axis, a difference's order and lag."""
        noise, spread, tile = values, 1, [slice(None)]
        for axis, (order, lag), side in zip((1, 2, 3), stencil, (1, height, TILE // height), strict=True):
            order = min(order, (noise.shape[axis] - 1) // lag)
            for _ in range(order):
                length = noise.shape[axis] - lag
                noise = noise.narrow(axis, lag, length) - noise.narrow(axis, 0, length)
            noise, spread = noise.narrow(axis, 0, min(side, noise.shape[axis])), spread * math.comb(2 * order, order)
            tile.append(slice(order * lag // 2, order * lag // 2 + noise.shape[axis]))
        flat, levels = beams[:, 0, tile[2], tile[3]], values[:, :, tile[2], tile[3]].mean(1)
        return (
            _fit(noise[:, 0] * flat / math.sqrt(spread), (levels * flat).mean((1, 2)), nothing)
            if spread > 1
            else nothing
        )

    plain = fit((4, 1), (0, 1), (0, 1) if views > 1 else (2, FARTHEST + 1))
    # Where the object changes much from view to view, differences within a view leave less of it.
    sharp = fit((2, 1), *((2, reach + 1) for reach in plain.radius))
    if 0 < sharp.sigma < 0.8 * plain.sigma or not plain.sigma:  # then the correlation was the object's too
        return sharp
    # Blurred noise has a tail beyond its radius, so there `sharp` finds too little.
    better = 0 < sharp.sigma < 0.96 * plain.sigma and not min(plain.radius)
    return replace(sharp, radius=plain.radius) if better else plain


def _fit(noise: torch.Tensor, levels: torch.Tensor, nothing: DetectorNoise) -> DetectorNoise:
    """From (tile, row, column) differences, and each tile's mean count."""
    live = (noise != 0).double().mean((1, 2)) > 0.5  # masks and padding have no noise
    if live.sum() < 0.05 * len(live) or not live.any():
        return nothing
    noise, levels = noise[live], levels[live]
    energy, order = noise.square().mean((1, 2)), levels.argsort()

    quiet = torch.zeros_like(energy, dtype=torch.bool)
    for part in order.tensor_split(max(min(len(order) // 32, 12), 1)):
        quiet[part] = energy[part] <= energy[part].quantile(0.15)
    expected = energy
    for _ in range(12):
        weights = quiet / expected**2
        mean_level, mean_energy = (weights @ each / weights.sum() for each in (levels, energy))
        offsets = levels - mean_level
        gain = max(float(weights @ (offsets * energy) / (weights @ (offsets**2 + energy / TILE / 5))), 0)
        least = 0.25 * float(energy.quantile(0.01))
        expected = (mean_energy + gain * offsets).clamp(min=least)
        excess = energy / expected - 1  # the object only ever adds, so the negative ones show the sampling error
        quiet = excess <= (2.5 * (2 * excess.clamp(max=0).square().sum() / quiet.sum()).sqrt()).clamp(0.1, 1)
    whitened = (noise / expected.sqrt()[:, None, None])[order[quiet[order]]]
    groups = whitened.tensor_split(max(min(len(whitened) // 64, 6), 1))  # by level: the air beside the object is one
    radius = min(((_reach(group, 1), _reach(group, 2)) for group in groups), key=sum)
    floor = float(mean_energy - gain * mean_level)
    if (READOUT * gain) ** 2 < floor < 4 * gain * levels.max() and levels.min() > 0:
        # No detector of photons has such a floor: it is fine structure in every shaded tile. Go by the quietest ones.
        gain, floor = float((energy / levels).quantile(0.1)) / 0.85, 0
    return replace(nothing, gain=gain, floor=floor, least=least, radius=radius)


def _reach(noise: torch.Tensor, axis: int) -> int:
    """How many lags in a row are correlated, beyond what chance explains."""
    length = noise.shape[axis]
    for lag in range(1, FARTHEST + 1):
        if lag >= length:
            return lag - 1
        products = noise.narrow(axis, 0, length - lag) * noise.narrow(axis, lag, length - lag)
        if products.mean() / noise.square().mean() < max(CORRELATED, 3 / math.sqrt(products.numel())):
            return lag - 1
    return FARTHEST
