"""A detector's noise, measured in its projections: the gain, the floor, and how far it is correlated."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch

from denoisers.training import draw_corners, windows

TILE = 64  # pixels whose variance is judged together
TILES = 8192
CORRELATED = 0.04  # pixels whose noise correlates by less count as independent
FARTHEST = 4  # pixels; the widest correlation that is looked for
# The orders of the differences along the views and along the columns, the latter between pixels that share no noise.
STENCILS, LAG = ((4, 0), (2, 2), (0, 2)), FARTHEST + 2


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

    Differences leave the noise plus some of the object, so the quietest tiles of the quietest difference count.
    """
    generator = torch.Generator().manual_seed(0)
    views, rows, columns = frames.shape[1:]
    height = min(rows, math.isqrt(TILE))
    size = (1, min(views, 5), height, min(columns, TILE // height + 2 * LAG))
    count = min(TILES, max(frames.numel() // TILE, 1))
    index = windows(draw_corners(frames.shape, size, count, generator).to(frames.device), size)
    beams = beam[index[0], 0, index[2], index[3]].cpu().double()[:, 0]
    counts = frames[index].cpu().double()[:, 0] * beams
    typical = float(beams.median())
    best = DetectorNoise(0, 0, 0, float((counts / beams).mean()), typical, (0, 0))
    for orders in STENCILS:
        if orders[0] < size[1] and orders[1] * LAG < size[3] - 2:
            found = _fit(counts, beams, orders, best)
            if not best.sigma or 0 < found.sigma < 0.9 * best.sigma:
                best = found
    return best


def _fit(counts: torch.Tensor, beams: torch.Tensor, orders: tuple[int, int], typical: DetectorNoise) -> DetectorNoise:
    """The noise that one stencil sees in (tile, view, row, column)."""
    noise = (counts / beams).diff(orders[0], dim=1)[:, 0]
    for _ in range(orders[1]):
        noise = noise[..., LAG:] - noise[..., :-LAG]
    noise = noise[..., : TILE // noise.shape[1]]
    inner = slice(orders[1] * LAG // 2, orders[1] * LAG // 2 + noise.shape[-1])
    noise = noise * beams[:, 0, :, inner] / math.sqrt(math.prod(math.comb(2 * order, order) for order in orders))
    live = (noise != 0).double().mean((1, 2)) > 0.5  # masks and padding have no noise
    if live.sum() < 0.05 * len(live) or not live.any():
        return replace(typical, gain=0, floor=0, least=0)
    noise, levels = noise[live], counts[live][..., inner].mean((1, 2, 3))
    energy, order = noise.square().mean((1, 2)), levels.argsort()

    quiet = torch.zeros_like(energy, dtype=torch.bool)
    for part in order.tensor_split(max(min(len(order) // 32, 12), 1)):
        quiet[part] = energy[part] <= energy[part].quantile(0.15)
    expected = energy
    for _ in range(12):
        weights = quiet / expected**2
        mean_level, mean_energy = (weights @ each / weights.sum() for each in (levels, energy))
        offsets = levels - mean_level
        gain = max(float(weights @ (offsets * energy) / (weights @ offsets**2 + 1e-300)), 0)
        least = 0.25 * float(energy.quantile(0.01))
        expected = (mean_energy + gain * offsets).clamp(min=least)
        excess = energy / expected - 1  # the object only ever adds, so the negative ones show the sampling error
        quiet = excess <= (2.5 * (2 * excess.clamp(max=0).square().sum() / quiet.sum()).sqrt()).clamp(0.1, 1)
    whitened = (noise / expected.sqrt()[:, None, None])[quiet]
    radius = (_reach(whitened, 1), _reach(whitened, 2))
    return replace(typical, gain=gain, floor=float(mean_energy - gain * mean_level), least=least, radius=radius)


def _reach(noise: torch.Tensor, axis: int) -> int:
    """How many lags in a row are correlated, beyond what chance explains."""
    length = noise.shape[axis]
    for lag in range(1, FARTHEST + 1):
        if lag >= length:
            return lag - 1
        products = noise.narrow(axis, 0, length - lag) * noise.narrow(axis, lag, length - lag)
        if products.mean() / noise.square().mean() < max(CORRELATED, 4 / math.sqrt(products.numel())):
            return lag - 1
    return FARTHEST
