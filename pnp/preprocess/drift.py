"""Follow the beam's brightness from view to view, in the air at the detector's edges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from pnp_runtime.arrays import Doubles

STRIPS = (5, 12, 25, 50)  # the width over a strip's; the widest strip that holds only air is used
FAINT = 0.08  # of the object; scatter slopes the air beside it, and a body this faint would hardly be missed
AS_BRIGHT = 0.02  # a beam this near to the flats' needs no further proof that nothing stands in it


def beam_drift(sinogram: NDArray[Any]) -> Doubles | None:
    """What the beam's changes add to each view of (view, column) line integrals in order of time; None without air."""
    sides = [air for edge_first in (sinogram, sinogram[:, ::-1]) if (air := _air(edge_first)) is not None]
    if not sides:
        return None
    width = sinogram.shape[1] // STRIPS[0]
    left, right = sinogram[:, :width].mean(), sinogram[:, -width:].mean()
    # Two edges that are equally dark are the same thing, so noise may not make air of one alone.
    if len(sides) == 1 and abs(left - right) < 0.02 * left and _air((sinogram + sinogram[:, ::-1]) / 2) is None:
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


def outlined(profile: NDArray[Any], level: float, slope: float) -> bool:
    """Whether an outline separates a level edge from the object, whose mean over the views is `profile`.

    The middle of a far wider object is level too, but then nothing steps up from the edge: the profile changes by much
    less than the edge's own `level`, and by no more than its slope explains. `slope` is the most that the data allow,
    over half the detector.
    """
    width = max(len(profile) // 16, 1)
    noise = 0.6 * np.median(np.abs(np.diff(profile, 2))) / np.sqrt(width)
    step = np.ptp(ndimage.uniform_filter1d(profile, width)) - 5 * noise
    return bool(step > min(level, slope))


def _air(sinogram: NDArray[Any]) -> tuple[Doubles, float] | None:
    """The level in the first columns, NaN in views where the object reaches them, and its noise.

    Air is level across the strip however bright the beam is. An object thickens towards the axis.
    """
    views, columns = sinogram.shape
    if views < 8 or columns < 32:
        return None
    profile, wider = sinogram.mean(0), np.inf
    contrast = np.ptp(profile)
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
        least, steepest = np.quantile(np.abs(level), 0.02), (abs(usual) + 2 * doubt) * stretch
        # Air that is never as bright as the flats may be a far larger object, unless it is level beyond doubt.
        if least < AS_BRIGHT:
            air = abs(usual) < 4 * doubt + 1e-5 or (offset < AS_BRIGHT and abs(usual) * stretch < 0.05 * contrast)
        else:
            share = 0.1 if offset < 0.3 else 0.05 if abs(usual) < 2 * doubt else 0.01
            share = 0.3 if offset < FAINT * contrast else share
            air = (abs(usual) + doubt) * stretch < offset * share and steepest < wider
            air |= level.max() < 0 and abs(usual) < 3 * doubt
        if air and outlined(profile, min(least, level.max()), steepest):
            return np.where(clear, level, np.nan), noise / 2
        wider = abs(usual) * stretch  # a narrower strip is no air merely because its noise hides this slope
    return None
