"""Follow the beam's brightness from view to view, in the air at the detector's edges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from pnp_runtime.arrays import Doubles

STRIPS = (5, 12, 25, 50)  # the width over a strip's; the widest strip that holds only air is used
AS_BRIGHT = 0.02  # a beam this near to the flats' needs no further proof that nothing stands in it


def beam_drift(sinogram: NDArray[Any]) -> Doubles | None:
    """What the beam's changes add to each view of (view, column) line integrals in order of time; None without air."""
    sides = [air for edge_first in (sinogram, sinogram[:, ::-1]) if (air := _air(edge_first)) is not None]
    if not sides:
        return None
    levels, noises = (np.array(each) for each in zip(*sides, strict=True))
    noise = float(np.sqrt(np.mean(noises**2) / len(sides)))
    seen = np.flatnonzero(np.isfinite(levels).any(0))
    levels = levels[:, seen]
    apart = np.abs(levels[-1] - levels[0])
    # Where the sides disagree, something stands in the darker one.
    level = np.where(apart > 10 * noise + 0.01, np.nanmin(levels, 0), np.nanmean(levels, 0))
    level = np.interp(np.arange(len(sinogram)), seen, level)
    if level.std() > 3 * noise:
        return level
    spectrum = fft.dct(level, norm="ortho")  # of a drift that hardly shows, keep what is surely no noise
    return fft.idct(np.where(np.abs(spectrum) > 4 * noise, spectrum, 0), norm="ortho")


def _air(sinogram: NDArray[Any]) -> tuple[Doubles, float] | None:
    """The level in the first columns, NaN in views where the object reaches them, and its noise.

    Air is level across the strip however bright the beam is. An object thickens towards the axis.
    """
    views, columns = sinogram.shape
    if views < 8 or columns < 32:
        return None
    contrast = np.ptp(sinogram.mean(0))
    halves = sorted({max(columns // (2 * part), 2) for part in STRIPS}, reverse=True)
    for half in halves:
        strip = sinogram[:, : 2 * half].astype(np.float64)
        level, rise = strip.mean(1), strip[:, half:].mean(1) - strip[:, :half].mean(1)
        noise = np.median(np.abs(np.diff(rise))) * 1.05  # of `rise`, and twice that of `level`
        usual = np.median(rise)
        clear = np.abs(rise - usual) < 4 * noise + 5e-4
        if clear.mean() < 0.8:
            continue
        stretch = columns / (2 * half)  # from a rise within the strip to the same slope over half the detector
        change = level[clear] - level[clear].mean()
        size = np.linalg.norm(change) + 1e-30
        sigmas = 4 if half == halves[0] else 2  # where a wider strip held the object, a hint of it is enough
        if abs(change @ rise[clear]) / size > max(sigmas * noise, 0.05 * size / stretch):
            continue
        pattern = np.median(np.abs(np.diff(strip.mean(0), 2))) * 0.6 * np.sqrt(2 / half)  # the flats' noise in `usual`
        doubt, offset = pattern + noise / np.sqrt(views), abs(np.median(level))
        # Air that is never as bright as the flats may be a far larger object, unless it is level beyond doubt.
        if np.quantile(np.abs(level), 0.02) < AS_BRIGHT:
            air = abs(usual) < 4 * doubt + 1e-5 or (offset < AS_BRIGHT and abs(usual) * stretch < 0.05 * contrast)
        else:
            share = 0.1 if offset < 0.3 else 0.05 if abs(usual) < 3 * doubt else 0.01
            air = (abs(usual) + doubt) * stretch < offset * share or (level.max() < 0 and abs(usual) < 3 * doubt)
        if air:
            return np.where(clear, level, np.nan), noise / 2
    return None
