"""Noise and resolution, from two images that were each made of half the views."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.signal.windows import tukey

from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.linear import Operator
from pnp.findings import Finding
from pnp.solvers.setup import alternating
from pnp_runtime.arrays import Floats

SIDE = 96  # voxels across the part of a slice that is looked at
CORRELATED = 1 / 7  # between the halves, which is 1/2 between the whole and the truth


def busiest(image: Floats, side: int = SIDE) -> tuple[slice, slice]:
    """The square with the most structure, of those in the middle three quarters of the image."""
    step = max(min(image.shape) // 256, 1)
    small = ndimage.uniform_filter(image, step)[::step, ::step] if step > 1 else image
    energy = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(small, 2), max(side // step, 1))
    reach = [max(0.7 * 0.75 * length - side, 0) / 2 for length in image.shape]  # the corners stay in that circle
    y, x = (np.abs(np.arange(0, n, step) - n // 2) <= max(far, step) for n, far in zip(image.shape, reach, strict=True))
    middle = np.unravel_index(np.argmax(np.where(y[:, None] & x, energy, -1)), energy.shape)
    firsts = (
        int(np.clip(at * step - side // 2, 0, max(n - side, 0))) for at, n in zip(middle, image.shape, strict=True)
    )
    rows, columns = (slice(first, min(first + side, n)) for first, n in zip(firsts, image.shape, strict=True))
    return rows, columns


def part_of(grid: Grid, area: tuple[slice, slice]) -> Grid:
    places = [grid.coordinates(axis)[part] for axis, part in enumerate((slice(None), *area))]
    return Grid([len(each) for each in places], grid.voxel_size, [float(each.mean()) for each in places])


def signs(A: Operator, device: Any) -> torch.Tensor:
    """(view, 1, 1): which half each view is in."""
    return alternating(A.geometry, torch.ones(A.geometry.views, 1, 1, device=device))


def halves(A: Operator, method: Callable[..., torch.Tensor], *sinograms: torch.Tensor) -> Floats:
    """`method(A, *sinograms)` on every other view, and on the rest."""
    assert isinstance(A.geometry, CircularGeometry)
    chosen = [np.flatnonzero(signs(A, "cpu").flatten() == sign) for sign in (1, -1)]
    parts = [(A.on(A.grid, A.geometry.select(views=views)), views) for views in chosen]
    return np.stack([method(part, *(each[views] for each in sinograms)).cpu().numpy() for part, views in parts])


def measured(pair: Floats) -> tuple[float, float]:
    """From (half, y, x): the noise of their mean, and the shortest period in voxels that both show."""
    first, second = pair.astype(np.float64)
    noise = np.std(first - second) / 2
    window = np.outer(*(tukey(length, 0.3) for length in first.shape))
    a, b = (np.fft.fft2((each - np.average(each, weights=window)) * window) for each in (first, second))
    count = min(min(first.shape) // 4, 48)
    frequency = np.hypot(np.fft.fftfreq(len(first))[:, None], np.fft.fftfreq(first.shape[1]))
    rings = np.ceil(frequency * 2 * count).astype(int).ravel()
    cross, *powers = (
        np.bincount(rings, (p * q.conj()).real.ravel())[1 : count + 1] for p, q in ((a, b), (a, a), (b, b))
    )
    correlation = ndimage.uniform_filter1d(cross / np.sqrt(powers[0] * powers[1] + 1e-300), 3)
    below = np.flatnonzero(correlation < CORRELATED)
    return float(noise), 2 * count / max(float(below[0]), 1) if below.size else 2.0


def check(figures: dict[str, float], voxel: float, units: str, length_unit: str) -> Finding:
    """`figures` has the noise and the period of FBP, and those of the result if that differs."""
    values: dict[str, Any] = {name: value * voxel if "period" in name else value for name, value in figures.items()}
    values |= {"units": units, "length_unit": length_unit.replace("pixel", "pixels")}
    wording = "Noise and streaks are {fbp_noise:.2g} {units}. "
    wording += "Strong edges show periods down to {fbp_period:.2g} {length_unit}."
    if "noise" in figures:
        wording = (
            "Noise and streaks are {noise:.2g} {units}, against {fbp_noise:.2g} by FBP. "
            "Strong edges show periods down to {period:.2g} {length_unit}, against {fbp_period:.2g}."
        )
    if values.pop("eased", False):  # the part is easier to solve for than the whole slice
        wording += " With so few views, these are the best case."
    return Finding("resolution", wording, values)
