"""Find the column on which the axis falls: a ray and its opposite measure the same, mirrored about that column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from operators.geometry import CircularGeometry, DivergentBeam
from pnp.preprocess.opposites import Sinogram, mirror_match, overlap, shared_columns
from pnp.preprocess.region import around_circle
from pnp.preprocess.seam import seam_center

MIN_COLUMNS = 16
MIN_PAIRS = 8  # views with an opposite; with fewer, the error of interpolating between views does not average out
MIN_MATCH = 0.5  # correlation of the views with their mirrored opposites
CLEAR_MATCH = 0.8
MAX_ERROR = 0.3  # columns, one standard deviation


class _Estimate(NamedTuple):
    center: float
    error: float


def find_center(values: NDArray[Any], geometry: CircularGeometry, *, differential: bool = False) -> float:
    """The axis's column in (view, row, column) line integrals, or in differential phase. Rows are averaged."""
    views, _, columns = values.shape
    order, angles = around_circle(geometry.angles)
    samples = values.mean(1, dtype=np.float32)[order]
    found, cause = None, "the views do not match their mirrored opposites about any column"
    if columns < MIN_COLUMNS or views < 2:
        cause = f"{views} views of {columns} columns are too few"
    elif not _shows_something(samples):
        cause = "the projections hold nothing but noise"
    else:
        focal = geometry.source_to_detector / geometry.pixel_size[1] if isinstance(geometry, DivergentBeam) else None
        sinogram = Sinogram(samples / np.abs(samples).max(), angles, focal, differential)
        _, _, here, there = sinogram.opposites((columns - 1) / 2)
        pairs = (here & there[:, ::-1]).mean(1).sum()
        if pairs >= MIN_PAIRS:
            found = _from_opposites(sinogram, (columns - 1) / 2, columns, MIN_MATCH)
        elif (found := _from_seam(sinogram)) and focal is not None and pairs >= 1:
            # Rebinning a fan widens its seam, so its few opposite rays are more exact, if they are clear.
            # Differential phase has too little at low frequencies to bridge that seam without them.
            refined = _from_opposites(sinogram, found.center, 4 + columns / 100, CLEAR_MATCH)
            if differential or (refined and refined.error < found.error and abs(refined.center - found.center) < 1):
                found = refined
    if found and found.error <= MAX_ERROR:
        return found.center
    if found:
        cause = "the views are too few or too noisy to fix it within half a column"
    raise ValueError(
        f"The rotation axis could not be found: {cause}. Check the angles, or give it with --center; "
        "pnp info --sweep shows slices to choose from."
    )


def _shows_something(samples: NDArray[Any]) -> bool:
    """Whether neighbouring views, coarsely binned, are more alike than chance allows."""
    width = samples.shape[1] // 32 + 1
    blocks = np.add.reduceat(samples - samples.mean(1, keepdims=True), np.arange(0, samples.shape[1], width), 1, float)
    alike = (blocks[1:] * blocks[:-1]).sum() > min(4 / np.sqrt(blocks.size), 0.2) * (blocks**2).sum()
    return bool(np.ptp(samples, axis=1).any() and (alike or len(samples) < 8))


def _from_opposites(sinogram: Sinogram, center: float, reach: float, least: float) -> _Estimate | None:
    """The best mirror line within `reach` columns of `center`, if it matches as well as `least`."""
    columns = sinogram.samples.shape[1]
    allowed = np.abs(np.arange(2 * columns - 1) / 2 - center) < reach
    for _ in range(4):  # a fan's rebinning depends a little on the centre
        first, second, here, there = sinogram.opposites(center)
        # What moves between views is free of stripes, and of a tube's wall, which is its own mirror image.
        moving = [each - (each * mask).sum(0) / mask.sum(0).clip(1) for each, mask in ((first, here), (second, there))]
        blur = 1.5
        while True:  # edges give the sharpest answer; blur them until they stand out of the noise
            matches = allowed * np.stack(
                [mirror_match(a, b, here, there, blur, sinogram.differential) for a, b in ((first, second), moving)]
            )
            peak = int(np.argmax(matches.sum(0) * overlap(columns) ** 0.2))
            match = matches[int(matches[1, peak] > matches[0, peak] - 0.05)]
            sides = np.take(match, peak + np.array([-4, 4]) * round(blur), mode="clip").mean()
            if (match[peak] > CLEAR_MATCH and match[peak] - sides > 1 - match[peak]) or 2 * blur > columns / 25:
                break
            blur *= 2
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
    samples = np.count_nonzero(here[:, shared] & there[:, peak - shared]) / blur
    return _Estimate(center, blur * np.sqrt(max(1 - top, 0) / (drop * samples)) if drop * samples > 0 else np.inf)


def _from_seam(sinogram: Sinogram) -> _Estimate | None:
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
            best, merit = _Estimate(sinogram.column(found.center, guess), found.error), found.agreement * breadth
    return best
