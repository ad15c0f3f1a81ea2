"""The means of flats and darks without their zingers, and the pixels that are dead or stuck."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp_runtime.arrays import Floats

LARGEST_COUNT = 1e15  # anything larger is a marker or damage, and its square would overflow
UNLIT = 0.005  # of the beam in the row's brightest part


def plausible(frames: NDArray[Any]) -> Floats:
    """A float32 copy, with NaN for what no detector measures."""
    with np.errstate(all="ignore"):
        values = frames.astype(np.float32)
    values[np.abs(values) > LARGEST_COUNT] = np.nan
    return values


def mean_frame(frames: NDArray[Any]) -> tuple[Floats, Floats]:
    """The mean and variance of (frame, row, column), without zingers, NaN and odd frames. Rows are independent."""
    mean, variance = np.empty((2, *frames.shape[1:]), np.float32)
    for row in range(frames.shape[1]):
        lines = plausible(frames[:, row])
        lines[np.isnan(lines)] = np.inf
        ranked = np.sort(lines, axis=0)
        middle = np.nan_to_num(ranked[(len(lines) - 1) // 2], posinf=0)
        excess = lines - middle
        sizes = np.sort(np.nan_to_num(np.abs(excess[:, :: excess.shape[1] // 128 + 1]), posinf=0), axis=1)
        rough = sizes[:, sizes.shape[1] * 9 // 10, None]  # of each frame
        slack = 4 * np.sort(rough[:, 0])[len(rough) // 2]
        kept = (np.abs(excess) <= slack + 0.1 * np.abs(middle)) & (rough <= slack + 0.05 * np.abs(middle).mean())
        count = kept.sum(0)
        excess[~kept] = 0
        shift = excess.sum(0) / np.maximum(count, 1)
        mean[row] = np.where(count > 0, middle + shift, np.nan)
        variance[row] = np.maximum((excess**2).sum(0) - count * shift**2, 0) / np.maximum(count - 1, 1)
    return mean, variance


def across_columns(image: NDArray[Any], size: int) -> NDArray[Any]:
    """The running median along the last axis."""
    half = size // 2
    padded = np.pad(image, [(0, 0)] * (image.ndim - 1) + [(half, half)], mode="reflect")
    # SciPy's one-dimensional filter is many times faster than its general one.
    return ndimage.median_filter(padded.ravel(), size).reshape(padded.shape)[..., half:-half]


def dead_pixels(beam: Floats) -> NDArray[np.bool_]:
    """Where a flat, less the dark, is not positive is far from the pixels beside it, or lies behind a slit."""
    beam = np.nan_to_num(beam)
    usual = across_columns(beam, 9)
    scatter = 6 * across_columns(np.abs(beam - usual), 31)
    unlit = beam <= np.maximum(UNLIT * usual.max(-1, keepdims=True), 0)
    return unlit | (beam < 0.25 * usual - scatter) | (beam > 2 * usual + scatter)


def stuck_pixels(frames: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a few pixels have one value in all of many (view, row, column) frames, and those beside them change."""
    constant = (frames[:: len(frames) // 64 + 1] == frames[0]).all(0) & (len(frames) >= 16)
    wide = ndimage.maximum_filter1d(ndimage.minimum_filter1d(constant, 5), 5)
    return constant & ~wide
