"""Where evenly spaced views lie: whether the last is at STOP, and whether any are missing."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp.acquisition.views import transmission
from pnp.preprocess.opposites import mirror_match, overlap
from pnp.scan import Scan
from pnp_runtime.arrays import Doubles

SEAM = 5  # views on each side of the place where the turn is measured
MOST_GAPS = 12  # that are measured
ROUNDER = 3.0  # the log odds that the rounder of two steps is the one that was set
SCATTER = 0.3  # the share by which the turn at one gap misses besides its standard error
BIAS = 0.2  # steps; likewise, at the scan's end


def ends_at_stop(scan: Scan, span: float, count: int, notes: list[str]) -> bool:
    """Whether the last of `count` evenly spaced views is `span` from the first, and not one step short of that."""
    half_turns = abs(span) / np.pi
    closes = np.isclose(half_turns, round(half_turns)) and (round(half_turns) % 2 == 0 or not scan.source_to_axis)
    seen = 0.0  # log odds
    if closes:
        gap, error = _seam_gap(scan, abs(span) / count, mirrored=round(half_turns) % 2 == 1)
        stray = max(abs(gap - 0.5) - 0.5, 0)  # the gap is 0 or 1; far from both, it says little
        seen = (0.5 - gap) / (error**2 + BIAS**2 + 4 * stray**2)
    rounder = np.sign(_digits(span / count) - _digits(span / max(count - 1, 1)))
    expected = ROUNDER * rounder or -1.0  # if neither is rounder, STOP is more often left out
    endpoint = seen + expected > 0
    if abs(seen) > abs(expected) or seen * expected > abs(expected):
        reason = "it repeats the first" if endpoint else "it does not repeat the first"
        reason = reason if abs(seen) > ROUNDER else f"more likely than not, {reason}"
    else:
        reason = "the views do not tell, and that step is " + ("the rounder" if rounder else "no less round")
    place, flag = ("at STOP", "--no-endpoint") if endpoint else ("one step before STOP", "--endpoint")
    notes.append(f"The last view was put {place}: {reason} ({flag} says otherwise).")
    return bool(endpoint)


def views_are_missing(scan: Scan, span: float) -> bool:
    """Whether the object turns further where the files' numbers jump. Not so if they are times or rounded angles."""
    assert scan.view_numbers is not None
    jumps, views = np.diff(scan.view_numbers), len(scan.view_numbers)
    gaps = np.flatnonzero(jumps > 1)
    evenly = np.linspace(0, scan.view_numbers[-1], views)
    rounded = len(gaps) > 2 and np.ptp(scan.view_numbers - evenly) < 1.5  # lost files are not spread so evenly
    alone = gaps[(gaps >= SEAM - 1) & (gaps < views - SEAM)]
    alone = alone[(jumps[alone - 1] == 1) & (jumps[alone + 1] == 1)]
    odds = -ROUNDER if rounded else ROUNDER
    for gap in alone[:: len(alone) // MOST_GAPS + 1]:
        if (frames := _smoothed(scan, gap + np.arange(1 - SEAM, SEAM + 1), abs(span) / views)) is not None:
            turn, error = _steps_across(frames)
            seen, claimed = np.log(np.clip(turn, 0.7, jumps[gap])), np.log(jumps[gap])  # the errors grow with the turn
            odds += claimed * (seen - claimed / 2) / ((error / max(turn, 1)) ** 2 + SCATTER**2)
    return odds > 0


def _digits(step: float) -> int:
    degrees = float(np.rad2deg(step))
    return next((digits for digits in range(6) if abs(degrees - round(degrees, digits)) < 1e-9), 6)


def _smoothed(scan: Scan, views: NDArray[np.intp], step: float) -> Doubles | None:
    """These views, blurred over a step's motion. None if the scan is too small, or they may be among those left out."""
    count, *_, rows, columns = scan.projections.shape
    if count < 2 * SEAM or columns < 32 or scan.options.views:
        return None
    frames = transmission(scan, views % count, slice(rows // 8, rows - rows // 8), 16, 512)
    width = frames.shape[-1]
    return ndimage.gaussian_filter1d(frames, np.clip(step * width / 2, 1.5, width / 16), axis=-1)


def _seam_gap(scan: Scan, step: float, mirrored: bool) -> tuple[float, float]:
    """How many steps the object turns from the last view on to the first, and the standard error of that."""
    if (frames := _smoothed(scan, np.arange(-SEAM, SEAM), step)) is None:
        return 0.5, np.inf
    if not mirrored:
        return _steps_across(frames)
    # Half a turn on, a view is mirrored about the axis.
    width, everywhere = frames.shape[-1], np.ones(frames.shape[1:], bool)
    match = mirror_match(frames[SEAM], frames[SEAM - 1], everywhere, everywhere, 1, differential=False)
    peak = 1 + int(np.argmax((match * overlap(width) ** 0.3)[1:-1]))
    left, top, right = match[peak - 1 : peak + 2]
    if not top > 0:  # nothing mirrors
        return 0.5, np.inf
    part, shift = np.clip((right - left) / max(4 * top - 2 * (left + right), 1e-12), -1, 1), peak - (width - 1)
    frames[:SEAM] = ndimage.shift(frames[:SEAM, :, ::-1], (0, 0, shift + part), mode="nearest")
    frames = frames[..., max(shift, 0) : width + min(shift, 0)]
    return _steps_across(frames, np.gradient(frames.mean(0), axis=-1))  # the axis is still missed by a little


def _steps_across(frames: Doubles, *ignored: Doubles) -> tuple[float, float]:
    """How many steps the object turns between the middle two of `frames`, and the standard error of that.

    The outer views show the pattern in which turning changes the image. Projected on it, the change across the middle
    is compared with that of the steps on either side. No view serves twice, so noise adds no bias.
    """
    before, after = frames[: SEAM - 2].mean(0), frames[SEAM + 2 :].mean(0)
    still = (before + after) / 2
    basis = np.stack([np.ones_like(still), still, *ignored], -1).reshape(still.size, -1)  # the beam's drift is no turn
    changes = np.stack([after - before, *np.diff(frames[SEAM - 2 : SEAM + 2], axis=0)], -1).reshape(-1, 4)
    changes -= basis @ np.linalg.lstsq(basis, changes)[0]
    products = (changes[:, :1] * changes[:, 1:]).reshape(*still.shape, 3).sum(0)
    earlier, seam, later = np.array([part.sum(0) for part in np.array_split(products, 24)]).T
    if (unit := np.mean(earlier + later) / 2) <= 1e-9 * np.abs(products).sum() + 1e-12 * np.sum(still**2):
        return 0.5, np.inf
    turn = seam.mean() / unit
    return turn, np.std(seam - turn * (earlier + later) / 2) / np.sqrt(len(seam)) / unit
