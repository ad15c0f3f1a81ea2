"""Fit a sideways shift to each view. An object's features move smoothly with the angle; shaking does not."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.opposites import Sinogram
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.sinograms import in_air
from pnp_runtime.arrays import Doubles, Floats

FEWEST = 24  # views, and columns
HARMLESS = 0.15  # columns, root mean square
AGREEMENT = 0.6  # the correlation between the shifts that each half of the object shows
CALMER = 0.7  # what may be left of the differences between views
ROUNDS = 5
SLOW = 24  # half waves over the scan


def fit_shifts(this: Preprocessor, values: Floats) -> Calibration:
    calibration, wanted = this.calibration, this.config.align
    if wanted is False or (wanted is None and calibration.scan_type != "absorption"):
        return calibration
    order, whole = this.region.order, Sinogram.of(values.mean(1), this.region.geometry)
    kept = ~np.isin(order, calibration.dim_views)
    found = view_shifts(replace(whole, samples=whole.samples[kept], angles=whole.angles[kept]), forced=bool(wanted))
    if found is None:
        wording = "No shifts were fitted, since the views are too few or too plain."
        return calibration.updated(Finding("no-shifts", wording)) if wanted else calibration
    shifts = np.zeros((len(order), 2)) if calibration.shifts is None else calibration.shifts.copy()
    shifts[order[kept], 1] += found
    wording = "The sample moved sideways from view to view, by {rms:.2g} pixels (root mean square); that was undone."
    return calibration.updated(Finding("shifts", wording, {"rms": float(found.std())}), shifts=shifts)


def view_shifts(sinogram: Sinogram, forced: bool = False) -> Doubles | None:
    """In columns, moving neither the object nor the axis. Unless `forced`, None where the views don't prove any."""
    lines, angles = sinogram.samples, sinogram.angles
    (views, columns), gaps = lines.shape, np.diff(angles)
    if min(views, columns) < FEWEST or not np.ptp(lines) or not gaps.any():
        return None
    blur = float(np.clip(0.5 * columns * gaps.mean(), 1.5, columns / 16))  # covers the motion from view to view
    slopes = ndimage.gaussian_filter1d(lines, blur, order=1, mode="nearest")
    halves = [_sudden(each, gaps) for each in _moves(slopes)]
    shared = np.mean(halves[0] * halves[1])
    proved = shared > max(2 * HARMLESS**2, max(AGREEMENT, 4 / views**0.5) * halves[0].std() * halves[1].std())
    if not (proved or forced):
        return None

    track = np.zeros(views)
    for scale in (4, 2, *[1] * (ROUNDS - 2)):
        blurred = ndimage.gaussian_filter1d(lines, min(scale * blur, columns / 16), order=1, mode="nearest")
        track[1:] += np.cumsum(np.mean(_moves(_moved_back(blurred, track)), 0))

    # The track also follows the features. They rule its slow part, up to where its spectrum falls to the shaking's.
    phase = np.pi * (angles - angles[0]) / np.ptp(angles)
    waves = [np.cos(number * phase) for number in range(1, min(views // 4, 100))]
    basis = np.linalg.qr(np.stack([np.ones(views), np.cos(angles), np.sin(angles), *waves], 1))[0]
    power = np.var(_without(basis, track)) * views / (views - basis.shape[1])
    ahead = np.lib.stride_tricks.sliding_window_view(np.r_[basis.T[3:] @ track, np.zeros(6)] ** 2, 6).mean(1)
    shifts = _without(basis[:, : 3 + int(np.argmax(ahead <= 2.5 * power))], track)
    if in_air(lines):  # then the centre of mass runs on a sinusoid, which shows the slow part better
        slow, fast = basis[:, : 3 + SLOW], _without(basis[:, : 3 + SLOW], shifts)
        seen, parallel = replace(sinogram, samples=_moved_back(lines, fast)).whole_views((columns - 1) / 2)
        path = parallel @ np.arange(columns) / parallel.sum(1, dtype=np.float64)
        if len(seen) == views and _without(slow, path).std() < max(0.3 * fast.std(), HARMLESS / 2):
            shifts = fast + slow[:, 3:] @ (slow[:, 3:].T @ path)
    before, after = (np.var(np.diff(_moved_back(slopes, each), 2, axis=0)) for each in (0 * shifts, shifts))
    return shifts if forced or after < CALMER * before else None


def _moves(slopes: Floats) -> tuple[Doubles, Doubles]:
    """How far each view lies to the right of the one before, by its left half and by its right, which tell as much."""
    curvature = np.gradient(slopes[1:] + slopes[:-1], axis=1) / 2
    told, total = (np.cumsum(curvature * each, 1, np.float64) for each in (slopes[:-1] - slopes[1:], curvature))
    middle = np.arange(len(total)), np.argmax(total >= total[:, -1:] / 2, axis=1)
    half = total[:, -1] / 2 + 1e-30
    return told[middle] / half, (told[:, -1] - told[middle]) / half


def _sudden(moves: Doubles, gaps: Doubles) -> Doubles:
    """Less what a smooth motion explains."""
    return moves - gaps * ndimage.gaussian_filter1d(moves, 1.5) / (ndimage.gaussian_filter1d(gaps, 1.5) + 1e-12)


def _moved_back(lines: Floats, shifts: Doubles) -> Floats:
    columns = np.arange(lines.shape[1])
    return np.array(
        [np.interp(columns + shift, columns, line) for line, shift in zip(lines, shifts, strict=True)], "f4"
    )


def _without(basis: Doubles, track: Doubles) -> Doubles:
    return track - basis @ (basis.T @ track)
