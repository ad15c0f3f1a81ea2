"""The transforms, noise tables and settings of the two stages, for noise of variance 1."""

from functools import cache

import numpy as np
import torch
from scipy import fft

from denoisers.bm3d.filtering import SPAN, Stage
from denoisers.bm3d.matching import OUTSIDE, PATCH, REACH, ROW, WINDOW
from pnp_runtime.vectors import LANES

_GRID = 128  # holds the offset between any two pixels of a group


def stages(spectrum: np.ndarray) -> tuple[Stage, Stage]:
    """The hard-threshold stage and the Wiener stage, for noise of this power spectrum."""
    given = fft.ifft2(spectrum).real
    offsets = np.ix_(*(np.arange(-half, half + 1) for half in (np.minimum(given.shape, _GRID) - 1) // 2))
    correlation = np.zeros((_GRID, _GRID), np.float32)  # in FFT order
    correlation[offsets] = given[offsets] / given[0, 0]
    cosines = fft.dct(np.eye(PATCH), axis=0, norm="ortho")
    return (
        _stage(_spline_wavelet(), correlation, caution=3.0**2, members=16, distrust=5),
        _stage(cosines, correlation, caution=0.4, members=32, distrust=0.4),
    )


@cache
def white_stages() -> tuple[Stage, Stage]:
    return stages(np.ones((1, 1)))


def _stage(transform: np.ndarray, correlation: np.ndarray, caution: float, members: int, distrust: float) -> Stage:
    inverse, taper = np.linalg.inv(transform), np.kaiser(PATCH, 2.5)
    matrices = np.stack([transform, transform.T, inverse, inverse.T])
    # Patches that share noise look more alike than their signals are; `distrust` is how many times that is made up for.
    penalty = np.full((WINDOW, ROW), OUTSIDE**2, np.float32)
    penalty[:, :WINDOW] = 1 + distrust * 2 * PATCH**2 * correlation[np.ix_(*[np.arange(-REACH, REACH)] * 2)]
    penalty[REACH, REACH] = -OUTSIDE  # the reference leads its group
    tables = _covariances(transform, correlation)
    return Stage(_in_lanes(matrices), _in_lanes(np.outer(taper, taper)), *tables, caution, penalty, members)


def _covariances(transform: np.ndarray, correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # A 2D basis function's autocorrelation is a product of two of these, which are (function x offset, lag).
    own = fft.ifft(np.abs(fft.fft(transform, _GRID)) ** 2).real.astype(np.float32)
    places = np.arange(_GRID) - np.arange(-WINDOW, WINDOW)[:, None]
    lags = torch.from_numpy(own.take(places, 1, mode="wrap").reshape(-1, _GRID))
    table = (lags @ torch.from_numpy(correlation) @ lags.T).numpy().reshape(PATCH, SPAN, PATCH, SPAN)
    matters = (np.abs(table) > 0.2 * (table[:, WINDOW, None, :, WINDOW, None] + 0.01)).any((0, 2))
    slots = np.where(matters, matters.cumsum().reshape(SPAN, SPAN) - 1, -1).astype(np.int32)
    return _in_lanes(table.transpose(1, 3, 0, 2)[matters]), slots


def _in_lanes(rows: np.ndarray) -> np.ndarray:
    result = np.zeros((*rows.shape[:-1], LANES), np.float32)
    result[..., :PATCH] = rows
    return result


def _spline_wavelet() -> np.ndarray:
    """Three periodic levels of the biorthogonal 1.5 wavelet, with rows of length 1."""
    taps = list(enumerate((3, -3, -22, 22, 128, 128, 22, -22, -3, 3), -4))
    low, details = np.eye(PATCH), np.empty((0, PATCH))
    while len(low) > 1:
        details = np.concatenate([low[::2] - low[1::2], details])
        low = np.sum([tap * np.roll(low, -shift, 0)[::2] for shift, tap in taps], 0)
    matrix = np.concatenate([low, details])
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
