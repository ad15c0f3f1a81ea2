"""The axis that makes the slice sharpest. A wrong one draws every point out into an arc."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from operators.geometry import CircularGeometry
from pnp.preprocess.sinograms import coarse, slices
from pnp_runtime.arrays import Doubles, Floats

WIDTHS = (128, 256, 512)  # of the binned slices, from coarse to fine
REACH = 0.35  # of the detector, on each side of its middle
TRIALS = (64, 21)  # the most axes on the coarsest slice, and on each finer one
BLUR = 1.2  # binned columns
TILES = 6  # across the slice
DRAWS = 200


class Estimate(NamedTuple):
    center: float  # a column
    error: float  # one standard deviation


def sharpest_center(lines: Floats, geometry: CircularGeometry, rough: Estimate | None = None) -> Estimate:
    """For (view, column) line integrals. The error is how far the slice's parts disagree."""
    columns = lines.shape[1]
    best = Estimate((columns - 1) / 2 if rough is None else rough.center, np.inf)
    reach = farthest = min(REACH * columns, np.inf if rough is None else 4 * rough.error)
    for width in dict.fromkeys(min(each, columns) for each in WIDTHS):
        binned, small = coarse(lines, geometry, width)
        wide = -(-columns // width)
        # On an arc, moving the axis is much like moving the object. Only the rest is tried, so the slice stays put.
        rigid = np.stack([np.cos(small.angles), np.sin(small.angles)], 1)
        bend = 1 - rigid @ np.linalg.lstsq(rigid, np.ones(len(rigid)))[0]
        step = min(0.3 * wide / (np.sqrt(np.mean(bend**2)) + 1e-9), columns / 20)
        reach = max(reach, 4 * step)
        count = min(int(2 * reach / step) + 1, TRIALS[width > WIDTHS[0]])
        trials = best.center + np.linspace(-reach, reach, count)
        moves = (best.center - geometry.center + np.outer(bend, trials - best.center)) / wide
        peaks = _peaks(_tiles(_edges(binned, small, moves)))
        center, *others = np.interp(peaks, range(count), trials)
        error = np.hypot(np.sqrt(np.mean((others - center) ** 2)), max(step, trials[1] - trials[0]) / 4)
        error *= 1 + (error > step)  # a broad peak belongs to a few large features, whose errors the tiles don't show
        if not 0 < peaks[0] < count - 1:
            error = max(error, reach)
        if error < best.error:
            best = Estimate(float(center), float(error))
        reach = min(4 * best.error, farthest)
    return best


def sharpness(image: NDArray[Any]) -> float:
    """Of a slice: 1.25 for noise, and more the fewer pixels its edges are gathered in."""
    edges = ndimage.gaussian_laplace(image, BLUR)
    return float(_score(np.array([np.mean(edges**2), np.mean(np.abs(edges)), 1])))


def _score(sums: Doubles) -> Doubles:
    squares, sizes, count = sums
    return np.sqrt(squares * count) / (sizes + 1e-30)


def _edges(lines: Floats, geometry: CircularGeometry, moves: Doubles) -> Floats:
    """A band-passed slice for each column of the (view, trial) `moves`. Mirroring keeps the noise even all over."""
    columns = lines.shape[1]
    frequency = np.pi * np.arange(columns + 1, dtype=np.float32) / columns
    spectra = fft.rfft(np.c_[lines, lines[:, ::-1]]) * frequency * np.exp(-((BLUR * frequency) ** 2) / 2)
    turns = np.exp(1j * moves.astype(np.float32)[..., None] * frequency)
    return slices(np.ascontiguousarray(fft.irfft(spectra[:, None] * turns)[..., :columns]), geometry, columns)


def _tiles(images: Floats) -> Doubles:
    """(what `_score` takes, trial, tile), within the inscribed circle."""
    size = images.shape[-1]
    along = np.linspace(-1, 1, size)
    inside = np.hypot(along[:, None], along) < 0.94
    cuts, images = np.arange(TILES) * size // TILES, np.abs(images * inside)
    sums = [
        np.add.reduceat(np.add.reduceat(each, cuts, 2, float), cuts, 1) for each in (images**2, images, inside[None])
    ]
    return np.stack(np.broadcast_arrays(*sums)).reshape(3, len(images), -1)


def _peaks(tiles: Doubles) -> Doubles:
    """Where among the trials the score peaks: for the whole slice, and then for random draws of its tiles."""
    draws = np.random.default_rng(0).exponential(size=(tiles.shape[2], DRAWS))
    draws[:, 0] = 1
    scores = _score(tiles @ draws)
    peaks = scores.argmax(0)
    left, top, right = np.take_along_axis(scores, (peaks + np.c_[[-1, 0, 1]]).clip(0, len(scores) - 1), 0)
    return (peaks + (right - left) / np.maximum(2 * (2 * top - left - right), 1e-30)).clip(0, len(scores) - 1)
