"""Find the column on which the axis falls: a ray and its opposite measure the same, mirrored about that column."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from operators.geometry import CircularGeometry
from pnp.preprocess.centroids import centroid_center
from pnp.preprocess.focus import Estimate, sharpest_center
from pnp.preprocess.opposites import Sinogram, mirror_match, overlap, shared_columns
from pnp.preprocess.region import around_circle, full_circle
from pnp.preprocess.seam import seam_center
from pnp_runtime.arrays import Doubles

MIN_COLUMNS = 16
MIN_PAIRS = 8  # views with an opposite; with fewer, the error of interpolating between views does not average out
MIN_MATCH = 0.5  # correlation of the views with their mirrored opposites
CLEAR_MATCH = 0.8
MAX_ERROR = 0.3  # columns, one standard deviation; a looser match is checked on the slice
LOOSEST = 0.02  # of the width; a scan that leaves the axis looser shows none
ASIDE = 0.2  # of the width
UNEVEN = 0.12  # of the mean view's range
BRIDGED = np.deg2rad(150)  # the least span whose seam says anything
SHORT = np.deg2rad(100)  # on a shorter span, a wrong axis moves the slice, and blurs it by only a tenth as much


class NoAxis(ValueError):
    """Its argument is the cause."""

    def __str__(self) -> str:
        return (
            f"The rotation axis could not be found: {self.args[0]}. Check the angles, or give it with --center; "
            "pnp info --sweep shows slices to choose from."
        )


def find_center(
    values: NDArray[Any], geometry: CircularGeometry, *, differential: bool = False, refine: bool = True
) -> Estimate:
    """The axis's column in (view, row, column) line integrals, or in differential phase. Rows are averaged.

    Where the data fix it only loosely and allow the geometry's own, that is kept.
    """
    views, _, columns = values.shape
    lines, (order, angles) = values.mean(1, dtype=np.float32), around_circle(geometry.angles)
    if columns < MIN_COLUMNS or views < 2:
        raise NoAxis(f"{views} views of {columns} columns are too few")
    if not _shows_something(lines[order]):
        raise NoAxis("the projections hold nothing but noise")
    found = matched_center(values, geometry, differential)
    if found and (found.error <= MAX_ERROR or not refine):
        return found
    if not refine or (not found and full_circle(angles)):
        raise NoAxis("the views do not match their mirrored opposites about any column")

    if np.ptp(angles) < BRIDGED and found and found.error > 1:
        found = None
    matched = found
    found = _surer(found, centroid_center(Sinogram.of(lines, geometry, differential)))
    if not found or found.error > MAX_ERROR:
        sharpest = sharpest_center(np.cumsum(lines, 1) if differential else lines, geometry, found)
        # A very loose match may be chance, the more so far from the middle. Then only the slice counts.
        aside = matched and abs(matched.center / columns - 0.5) > ASIDE
        doubted = matched and found is matched and matched.error > (2 if aside else 4) * MAX_ERROR
        found = sharpest if doubted else _surer(found, sharpest)
    assert found is not None
    off, lost = abs(geometry.center - found.center), found.error > LOOSEST * columns
    if np.ptp(angles) < SHORT and (lost or (found.error > 1 and off < 3 * found.error)):
        return Estimate(geometry.center, float(np.hypot(found.error, off)))
    if lost:
        raise NoAxis("the views match their mirror images about no column, and none makes the slice sharp")
    return found


def matched_center(values: NDArray[Any], geometry: CircularGeometry, differential: bool = False) -> Estimate | None:
    """From opposite rays, or from the seam of a half turn. None if no column makes them match."""
    lines, columns = values.mean(1, dtype=np.float32), values.shape[2]
    sinogram = Sinogram.of(lines / (np.abs(lines).max() or 1), geometry, differential)
    if columns < MIN_COLUMNS or len(lines) < 2 or not _shows_something(sinogram.samples):
        return None
    _, _, here, there = sinogram.opposites((columns - 1) / 2)
    pairs = (here & there[:, ::-1]).mean(1).sum()
    if pairs >= MIN_PAIRS:
        return _from_opposites(sinogram, (columns - 1) / 2, columns, MIN_MATCH)
    if (found := _from_seam(sinogram)) and sinogram.focal is not None and pairs >= 1:
        # Rebinning a fan widens its seam, so its few opposite rays are more exact, if they are clear.
        # Differential phase has too little at low frequencies to bridge that seam without them.
        refined = _from_opposites(sinogram, found.center, 4 + columns / 100, CLEAR_MATCH)
        if differential or (refined and refined.error < found.error and abs(refined.center - found.center) < 1):
            return refined
    return found


def _surer(*estimates: Estimate | None) -> Estimate | None:
    return min(filter(None, estimates), key=lambda each: each.error, default=None)


def _shows_something(samples: NDArray[Any]) -> bool:
    """Whether neighbouring views, coarsely binned, are more alike than chance allows."""
    width = samples.shape[1] // 32 + 1
    blocks = np.add.reduceat(samples - samples.mean(1, keepdims=True), np.arange(0, samples.shape[1], width), 1, float)
    alike = (blocks[1:] * blocks[:-1]).sum() > min(4 / np.sqrt(blocks.size), 0.2) * (blocks**2).sum()
    return bool(np.ptp(samples, axis=1).any() and (alike or len(samples) < 8))


class _Trial(NamedTuple):
    match: Doubles  # for an axis at each half column
    peak: int
    score: float
    clear: bool
    blur: float  # columns
    pooled: float  # views


def _trial(
    first: NDArray[Any],
    second: NDArray[Any],
    here: NDArray[Any],
    there: NDArray[Any],
    allowed: NDArray[np.bool_],
    differential: bool,
    blur: float,
    pooled: float,
) -> _Trial:
    if pooled:
        first, second = (ndimage.gaussian_filter1d(each, pooled, axis=0) for each in (first, second))
    # What moves between views is free of stripes, and of a tube's wall, which is its own mirror image.
    moving = [each - (each * mask).sum(0) / mask.sum(0).clip(1) for each, mask in ((first, here), (second, there))]
    matches = allowed * np.stack(
        [mirror_match(a, b, here, there, blur, differential) for a, b in ((first, second), moving)]
    )
    scores = matches.sum(0) * overlap(first.shape[1]) ** 0.2
    peak = int(np.argmax(scores))
    match = matches[int(matches[1, peak] > matches[0, peak] - 0.05)]
    sides = np.take(match, peak + np.array([-4, 4]) * round(blur), mode="clip").mean()
    clear = match[peak] > CLEAR_MATCH and match[peak] - sides > 1 - match[peak] and matches[0, peak] > 0
    return _Trial(match, peak, scores[peak], clear, blur, pooled)


def _as_thick(profile: NDArray[Any]) -> NDArray[np.bool_]:
    """For an axis at each half column, whether a full turn's mean is about as thick on both sides of it.

    The slopes in a narrow overlap can match by chance, as where the outline swings in and out of view.
    """
    smooth, columns = ndimage.median_filter(profile.astype(np.float64), 5), len(profile)
    shares, ones = overlap(columns), np.ones(columns)
    squares = 2 * (np.convolve(smooth**2, ones) - np.convolve(smooth, smooth)) / (shares * columns)
    return (shares > 0.5) | (squares < (UNEVEN * np.ptp(smooth)) ** 2)


def _from_opposites(sinogram: Sinogram, center: float, reach: float, least: float) -> Estimate | None:
    """The best mirror line within `reach` columns of `center`, if it matches as well as `least`."""
    columns = sinogram.samples.shape[1]
    allowed = np.abs(np.arange(2 * columns - 1) / 2 - center) < reach
    if full_circle(sinogram.angles) and not sinogram.differential:
        allowed &= _as_thick(sinogram.samples.mean(0))
    for _ in range(4):  # a fan's rebinning depends a little on the centre
        first, second, here, there = sinogram.opposites(center)
        trial = partial(_trial, first, second, here, there, allowed, sinogram.differential)
        trials = [trial(1.5, 0)]
        while not trials[-1].clear and 2 * trials[-1].blur <= columns / 25:  # blur the edges until they stand out
            trials.append(trial(2 * trials[-1].blur, 0))
        best = trials[-1]
        if not trials[0].clear and full_circle(sinogram.angles):
            # A narrow overlap has no room for that blur. But near the axis things move slowly, so views can be pooled.
            narrow = max((trial(1.5, len(first) / part) for part in (50, 20)), key=lambda each: each.score)
            cramped = not best.match[max(best.peak - 1, 0) : best.peak + 2].all() or best.match[best.peak] < least
            if narrow.score > best.score and (cramped or abs(narrow.peak - best.peak) > 4 * best.blur):
                best = narrow
        match, peak, blur = best.match, best.peak, best.blur
        if match[peak] < least:
            return None
        low = peak - 2 * round(blur)
        peak = low + int(np.argmax(match[low : peak + 2 * round(blur) + 1]))
        left, top, right = match[peak - 1 : peak + 2]
        if left * right == 0 or top < max(left, right):  # still rising at the end of the search
            return None
        position = (peak + np.clip((right - left) / max(2 * (2 * top - left - right), 1e-12), -1, 1)) / 2
        previous, center = center, sinogram.column(position, center)
        if not sinogram.focal or abs(center - previous) < 1:
            break
    # What does not match moves the peak by its share, over the peak's sharpness and the number of separate samples.
    flanks = np.take(match, [peak - round(blur), peak + round(blur)], mode="clip")
    drop = top - flanks.sum() / max(np.count_nonzero(flanks), 1)
    shared = shared_columns(peak, columns)[round(2.5 * blur) : -round(2.5 * blur)]
    samples = np.count_nonzero(here[:, shared] & there[:, peak - shared]) / blur / max(3.5 * best.pooled, 1)
    return Estimate(center, blur * np.sqrt(max(1 - top, 0) / (drop * samples)) if drop * samples > 0 else np.inf)


def _from_seam(sinogram: Sinogram) -> Estimate | None:
    """Half a turn has no opposite rays, but it must run on smoothly into its own mirror image."""
    samples, angles = sinogram.samples, sinogram.angles
    columns = samples.shape[1]
    near = len(angles) // 100 + 1
    opposite = int(np.argmin(np.abs(angles - angles[0] - np.pi))) + 1
    first, last = samples[:near].mean(0)[None], samples[max(opposite - near, 0) : opposite].mean(0)[None]
    everywhere = np.ones(first.shape, bool)
    score = mirror_match(first, last, everywhere, everywhere, max(columns / 60, 1), sinogram.differential)
    score *= overlap(columns) ** 0.3
    peaks = np.flatnonzero((score == ndimage.maximum_filter1d(score, columns // 8)) & (score > 0.5 * score.max()))
    best, merit = None, 0.0
    for guess in peaks[np.argsort(-score[peaks])[:4]] / 2:
        breadth = min(guess, columns - 1 - guess) ** 0.3  # a narrow overlap can agree by chance
        if breadth <= merit:
            continue
        views, kept = samples, angles
        if sinogram.focal:
            reach = min(guess, columns - 1 - guess) / sinogram.focal
            kept = np.linspace(angles[0] + reach, angles[-1] - reach, len(angles))
            views = sinogram.parallel(kept, guess)[0]
        found = seam_center(views, kept, guess, -1 if sinogram.differential else 1)
        if found.agreement > MIN_MATCH and found.agreement * breadth > merit:
            best, merit = Estimate(sinogram.column(found.center, guess), found.error), found.agreement * breadth
    return best
