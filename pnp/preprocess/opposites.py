"""A ray and its opposite measure the same. This pairs them up, and scores how well they mirror each other."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from operators.geometry import CircularGeometry, DivergentBeam
from pnp.preprocess.region import around_circle, full_circle
from pnp_runtime.arrays import Doubles

MAX_PAIRS = 200
MIN_OVERLAP = 0.03  # the least share of the columns that must have a mirror image
MIN_RAYS = 200  # with an opposite; fewer can favour either direction by chance


@dataclass(frozen=True)
class Sinogram:
    samples: NDArray[Any]  # (view, column)
    angles: Doubles  # ascending
    focal: float | None  # from a point source to the detector, in columns
    differential: bool

    @classmethod
    def of(cls, lines: NDArray[Any], geometry: CircularGeometry, differential: bool = False) -> Self:
        """From (view, column) samples in the geometry's order."""
        order, angles = around_circle(geometry.angles)
        focal = geometry.source_to_detector / geometry.pixel_size[1] if isinstance(geometry, DivergentBeam) else None
        return cls(lines[order], angles, focal, differential)

    def fan_angles(self, center: float) -> Doubles:
        """Of rays evenly spread about `center`. Among those, moving the axis is a plain shift, as in parallel beam."""
        return (np.arange(self.samples.shape[1]) - center) / self.focal if self.focal else np.zeros(1)

    def parallel(self, angles: Doubles, center: float) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Parallel views at these angles, and where they were measured."""
        views, columns = self.samples.shape
        fan, start = self.fan_angles(center), self.angles[0] - 1e-6
        wanted = start + np.mod(angles[:, None] + fan - start, 2 * np.pi)
        known = np.append(self.angles, self.angles[0] + 2 * np.pi)
        place = np.interp(wanted, known, np.arange(views + 1))
        bridged = np.diff(known) < 4 * np.ptp(self.angles) / views
        bridged[-1] = full_circle(self.angles)
        view = np.minimum(place.astype(int), views - 1)
        share = (place - view).astype(np.float32)
        measured = bridged[view] | (np.abs(share - 0.5) > 0.499)
        if not self.focal:
            low, high = self.samples[view[:, 0]], self.samples[(view[:, 0] + 1) % views]
            return low + share * (high - low), np.broadcast_to(measured, low.shape)
        column = center + self.focal * np.tan(np.clip(fan, -1.5, 1.5))
        looped = np.concatenate([self.samples, self.samples[:1]])
        result = ndimage.map_coordinates(looped, np.broadcast_arrays(place, column), order=1, mode="nearest")
        return result, measured & (column >= 0) & (column <= columns - 1)

    def whole_views(self, center: float) -> tuple[Doubles, NDArray[Any]]:
        """The angles at which a parallel view was measured from end to end, and those views."""
        angles, fan = self.angles, self.fan_angles(center)
        if not full_circle(angles):
            angles = angles[(angles + fan.min() >= angles[0]) & (angles + fan.max() <= angles[-1])]
        return angles, self.parallel(angles, center)[0]

    def opposites(self, center: float) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_], NDArray[np.bool_]]:
        """Parallel views, those half a turn later, and where each was measured."""
        fan = np.abs(self.fan_angles(center)).max()
        angles = self.angles[self.angles < self.angles[0] + np.pi - 1e-6]
        if not full_circle(self.angles):
            angles = angles[angles <= self.angles[-1] - np.pi + 2 * fan + 1e-6] - fan
        angles = angles[:: len(angles) // MAX_PAIRS + 1]
        (first, here), (second, there) = self.parallel(angles, center), self.parallel(angles + np.pi, center)
        return first, second, here, there

    def column(self, position: float, center: float) -> float:
        """The detector's column of a position in the parallel views about `center`."""
        return float(center + self.focal * np.tan((position - center) / self.focal) if self.focal else position)


def misfits_by_direction(samples: Doubles, angles: Doubles, focal: float) -> tuple[float, float]:
    """How far opposite rays of a (view, column) fan differ, with these angles and with them negated.

    Each is a share of the rays' variance over the views, and is 1 where too few rays were measured twice.
    """
    columns, smooth = samples.shape[1], ndimage.gaussian_filter1d(samples, 1.0)
    ways = [Sinogram(smooth[order], turned, focal, False) for order, turned in map(around_circle, (angles, -angles))]
    # Both are judged about one axis, or the wrong direction would find a chance match elsewhere.
    matches = [mirror_match(*way.opposites((columns - 1) / 2), 2, differential=False) for way in ways]
    peak = int(np.argmax(np.max(matches, 0) * overlap(columns) ** 0.2))
    found = []
    for way in ways:
        pairs = way.opposites(peak / 2)
        found.append(min(_misfit(*pairs, twice_axis) for twice_axis in range(peak - 3, peak + 4)))
    (forward, backward), rays = zip(*found, strict=True)
    return (forward, backward) if min(rays) >= MIN_RAYS else (1, 1)


def _misfit(
    first: Doubles, second: Doubles, here: NDArray[Any], there: NDArray[Any], twice_axis: int
) -> tuple[float, int]:
    """The misfit about one axis, and how many rays it rests on. Each column's mean, and so any stripe, is left out."""
    shared = shared_columns(twice_axis, first.shape[1])
    both = here[:, shared] & there[:, twice_axis - shared]
    count = both.sum(0).clip(1)
    a, b = ((each - (each * both).sum(0) / count) * both for each in (first[:, shared], second[:, twice_axis - shared]))
    spread, floor = np.sum(a * a + b * b), 1e-9 * np.sum(np.square(first[:, shared] * both))
    return float(np.sum((a - b) ** 2) / spread) if spread > floor else 1, int(np.sum(count - 1))


def shared_columns(twice_axis: int, columns: int) -> NDArray[np.intp]:
    """Those that have a mirror image about the column `twice_axis` / 2."""
    return np.arange(max(twice_axis - columns + 1, 0), min(twice_axis + 1, columns))


def overlap(columns: int) -> Doubles:
    """For an axis at each half column, the share of the columns that have a mirror image."""
    return 1 - np.abs(np.arange(2 * columns - 1) - (columns - 1)) / columns


def mirror_match(
    first: NDArray[Any], second: NDArray[Any], here: NDArray[Any], there: NDArray[Any], blur: float, differential: bool
) -> Doubles:
    """For an axis at each half column, how well the slopes of two sets of views mirror each other: 1 at best.

    `here` and `there` say where the two were measured. The result is 0 where too few columns overlap.
    """
    columns = first.shape[1]
    size, radius = fft.next_fast_len(2 * columns), round(2.5 * blur)
    spectra = []
    for views, mask in ((first, here), (second, there)):
        slope = ndimage.gaussian_filter1d(views, blur, order=int(not differential), radius=radius, output=np.float32)
        inside = ndimage.minimum_filter1d(mask, 2 * radius + 1, mode="constant").astype(np.float32)
        slope *= inside
        spectra.append(fft.rfft(np.stack([slope, slope**2, inside]), size))
    (a, a_squared, a_mask), (b, b_squared, b_mask) = spectra
    products = (-2 * a * b, a_squared * b_mask + a_mask * b_squared)
    cross, energy = (fft.irfft(each.sum(0, dtype=complex), size)[: 2 * columns - 1] for each in products)
    enough = overlap(columns) * columns - 2 * radius >= max(MIN_OVERLAP * columns, 4)
    return enough * cross / (np.abs(energy) + 1e-4 * energy.max() + 1e-12)
