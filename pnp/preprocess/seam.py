"""The axis of a half turn: where its last views run on most smoothly into the mirror image of its first.

At one spatial frequency w, the views of an object within radius R are samples on a circle of its Fourier transform, so
two views an angle d apart have the covariance 2 J1(z) / z, with z = 2 w R sin(d / 2). With R and the noise fitted to
the views, this gives the likelihood of each axis, for any angles, with or without a gap or an overlap at the seam.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from pnp_runtime.arrays import Doubles

GROUPS = 16  # of views on each side of the seam, for each band of frequencies
RADII = np.array([0.5, 1, 2, 4])  # of the object, over the half-width of the window about the axis
NOISES = np.logspace(-4, 2, 13)  # variance, over the object's
PHASE_ERROR = 0.01  # radians in each band, from rings and an uneven background
ALIASING = 0.03  # and more, where the phase at the window's edge turns by a radian from one view to the next


class Seam(NamedTuple):
    center: float
    error: float  # columns, one standard deviation
    agreement: float  # 1 where every frequency gives the same centre


class _Band(NamedTuple):
    frequencies: slice
    views: NDArray[Any]  # (2 x group, column): the last views, then the first
    coupling: Doubles  # (group, group): the inverse covariance between the two sides
    phase_error: float  # radians that no number of photons removes


def seam_center(views: NDArray[Any], angles: Doubles, guess: float, sign: int) -> Seam:
    """Refine `guess` on parallel (view, column) data in order of angle. Opposite rays differ by the factor `sign`."""
    columns = views.shape[1]
    size = fft.next_fast_len(2 * columns, real=True)
    frequency = 2 * np.pi * fft.rfftfreq(size)
    half = min(guess, columns - 1 - guess) + 0.5
    lowest = max(round(size / (4 * half)), 1)
    edges = np.unique(np.round(lowest * 1.6 ** np.arange(30)).astype(int))
    edges = edges[edges * 2 * np.pi / size < min(2.5, 3 * len(angles) / half)]  # beyond, no view foretells the next
    if len(edges) < 2 or angles[-1] <= angles[0]:
        return Seam(guess, np.inf, 0)
    bands = [_fit(views, angles, slice(low, high), size, guess) for low, high in pairwise(edges)]
    center = guess
    for _ in range(6):
        coupled, trust = np.zeros(len(frequency), complex), np.zeros(len(frequency))
        for band in bands:
            last, first = np.split(_spectra(band.views, center, size)[:, band.frequencies], 2)
            terms = -2 * sign * (last * np.einsum("ij,jf->if", band.coupling, first)).sum(0)
            trust[band.frequencies] = 1 / (1 + band.phase_error**2 * np.abs(terms).sum())
            coupled[band.frequencies] = terms * trust[band.frequencies]
        likelihood = fft.irfft(coupled, 16 * size) * 8 * size  # of the axis at each 32nd of a column
        near = np.arange(32 * max(center - half / 4, 2), 32 * min(center + half / 4, columns - 3)).astype(int)
        peak = near[np.argmax(likelihood[near % len(likelihood)])]
        previous, center = center, peak / 32
        if abs(center - previous) < 0.1:
            break
    aligned = coupled * np.exp(2j * frequency * center)
    slope, curvature = -2 * frequency @ aligned.imag, 4 * frequency**2 @ aligned.real
    if curvature <= 0 or max(abs(center - previous), abs(slope) / curvature) > 0.5:
        return Seam(center, np.inf, 0)
    # The slope's variance: what the noise predicts, and what the frequencies' disagreement shows.
    variance = 4 * frequency**2 @ (trust * np.abs(coupled) + aligned.imag**2 * size / (2 * half))
    return Seam(
        float(center + slope / curvature), variance**0.5 / curvature, aligned.real.sum() / np.abs(coupled).sum()
    )


def _spectra(views: NDArray[Any], center: float, size: int) -> NDArray[Any]:
    """Of the columns that have a mirror image, less each view's mean, faded out so that no edge is left."""
    columns = views.shape[1]
    half = min(center, columns - 1 - center) + 0.5
    window = np.sin(np.pi / 2 * np.clip((1 - np.abs(np.arange(columns) - center) / half) / 0.3, 0, 1)) ** 2
    return fft.rfft(
        (views - np.average(views, 1, window, keepdims=True).astype(np.float32)) * window.astype(np.float32), size
    )


def _fit(views: NDArray[Any], angles: Doubles, frequencies: slice, size: int, center: float) -> _Band:
    half = min(center, views.shape[1] - 1 - center) + 0.5
    harmonic = 2 * np.pi * frequencies.stop / size * half  # the fastest variation with angle at the window's edge
    step = np.ptp(angles) / (len(angles) - 1)
    groups = min(GROUPS, len(angles))
    merged = int(np.clip(0.4 / (harmonic * step), 1, len(angles) // groups))  # views too close to differ are averaged
    ends = np.r_[len(angles) - groups * merged : len(angles), : groups * merged]
    grouped, places = views[ends].reshape(2 * groups, merged, -1).mean(1), angles[ends].reshape(-1, merged).mean(1)
    places[groups:] += np.pi
    z = np.abs(2 * np.sin((places[:, None] - places) / 2)) * (harmonic * RADII[:, None, None] + 1) + 1e-9
    covariances = 2 * special.j1(z) / z
    spectra = _spectra(grouped, center, size)[:, frequencies]
    white = (0.6 * np.median(np.abs(np.diff(grouped[::4], 2)))) ** 2 * 1.6 * half  # the noise's power in `spectra`
    misfit, volume = np.zeros((2, len(RADII), len(NOISES)))
    for side in (slice(groups), slice(groups, None)):
        eigenvalues, vectors = np.linalg.eigh(covariances[:, side, side])
        variances = eigenvalues[:, None] + NOISES[:, None]
        scatter = np.einsum("if,jf->ij", spectra[side], spectra[side].conj()).real / spectra.shape[1]
        power = (vectors * (scatter @ vectors)).sum(1)
        misfit += (power[:, None] / variances).mean(2) / 2
        volume += np.log(variances).mean(2) / 2
    misfit += 1e-30
    volume[:, :-1][(misfit * NOISES < white / 2)[:, :-1]] = np.inf  # or noise would pass for a large object
    radius, noise = np.unravel_index(np.argmin(np.log(misfit) + volume), misfit.shape)
    inverse = np.linalg.inv(misfit[radius, noise] * (covariances[radius] + NOISES[noise] * np.eye(2 * groups)))
    # Padding makes neighbouring frequencies share their information.
    return _Band(
        frequencies,
        grouped,
        inverse[:groups, groups:] * 2 * half / size,
        PHASE_ERROR + ALIASING * (harmonic * step) ** 2,
    )
