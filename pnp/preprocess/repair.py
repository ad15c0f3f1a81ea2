"""Find faulty samples in (view, row, column) float32 arrays, and fill them in. A faulty sample is marked as NaN."""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray

from pnp_runtime.arrays import Floats
from pnp_runtime.kernels import cached
from pnp_runtime.threads import run_tasks

SPOT_ROWS = 3  # a bright feature that goes on for this many more rows is part of the object
SPOT_COLUMNS = 4  # or for this many more columns
CRACK_COLUMNS = 12  # a crack's shadow is sought this far to each side
SPOT_SIGMAS = 5.0
SPOT_CONTRAST = 0.1  # a spot is at least this much brighter than its surroundings
DIM_PHOTONS = 10.0  # beside a sample this dim, no counts at all is a fair measurement


def each_view(task: Callable[[int], object], values: Floats) -> None:
    """Call `task` for each view, on all cores unless frames are so small that threads would wait for each other."""
    batch = 1 if values[0].size > 4096 else len(values)
    run_tasks(lambda index: [task(view) for view in range(index * batch, (index + 1) * batch)], len(values) // batch)


def adjacent_views(order: NDArray[np.intp]) -> NDArray[np.intp]:
    """(view, 2): the two views nearest in angle, given the views in order of angle."""
    adjacent = np.empty((len(order), 2), np.intp)
    padded = np.pad(order, 1, mode="reflect")
    adjacent[order] = np.stack([padded[:-2], padded[2:]], 1)
    return adjacent


def mark_spots(transmission: Floats, photon: Floats, floor: Floats, adjacent: NDArray[np.intp]) -> Floats:
    """A copy with bright spots as NaN. A sample's variance is `photon * transmission + floor`, both (row, column)."""
    marked = transmission.copy()

    def task(view: int) -> None:
        before, after = transmission[adjacent[view, 0]], transmission[adjacent[view, 1]]
        _mark_spots(transmission[view], before, after, photon, floor, marked[view])

    each_view(task, marked)
    return marked


@cached
@numba.njit(nogil=True, error_model="numpy")
def _mark_spots(frame: Floats, before: Floats, after: Floats, photon: Floats, floor: Floats, marked: Floats) -> None:
    rows, columns = frame.shape
    ratio, suspect = np.float32(1 + SPOT_CONTRAST), np.empty(columns, np.bool_)
    for row in range(rows):
        above = frame[row - 1 if row else min(rows - 1, 1)]
        for column in range(columns):  # a vectorised first look
            value, step = frame[row, column], photon[row, column]
            level = np.minimum(np.minimum(before[row, column], after[row, column]), above[column])
            excess = value - ratio * level
            suspect[column] = (excess > 0) & (excess * excess > SPOT_SIGMAS**2 * step * level) | (level != level)
        for column in range(columns):
            if suspect[column] and _is_spot(frame, before, after, row, column, photon[row, column], floor[row, column]):
                marked[row, column] = np.nan


@numba.njit(error_model="numpy")
def _is_spot(frame: Floats, before: Floats, after: Floats, row: int, column: int, photon: float, floor: float) -> bool:
    rows, columns = frame.shape
    value, ratio = frame[row, column], 1 + SPOT_CONTRAST

    # One pixel far above the eight around it
    around = 0.0
    for i in range(max(row - 1, 0), min(row + 2, rows)):
        for j in range(max(column - 1, 0), min(column + 2, columns)):
            if (i != row or j != column) and frame[i, j] > around:
                around = frame[i, j]
    if rows > 1 and around > 0 and value > ratio * around + SPOT_SIGMAS * np.sqrt(photon * (around + photon) + floor):
        return True

    # Or a patch far above the same place in the adjacent views, whose brightest sample may be a spot as well
    top, high, low = 0.0, 0.0, np.inf
    for j in range(max(column - 2, 0), min(column + 3, columns)):
        for other in (before[row, j], after[row, j]):
            if other > top:
                top, high = other, top
            elif other > high:
                high = other
            if other < low:
                low = other
    noise = SPOT_SIGMAS * np.sqrt(photon * (high + photon) + floor)
    if high <= 0 or not value > ratio * high + max(noise, high - low):
        return False

    if rows == 1 and value < ratio and _is_crack(frame[0], before[0], after[0], column, value / high, noise):
        return False  # with more rows, a crack is tall

    # A gap in the object is wide or tall.
    half, wide, tall = (value + high) / 2, 0, 0
    for way in (-1, 1):
        j = column + way
        while 0 <= j < columns and wide < SPOT_COLUMNS and frame[row, j] > half:
            j, wide = j + way, wide + 1
        i = row + way
        while 0 <= i < rows and tall < SPOT_ROWS and frame[i, column] > half:
            i, tall = i + way, tall + 1
    if wide < SPOT_COLUMNS and (rows == 1 or tall < min(SPOT_ROWS, rows - 1)):
        return True

    # A particle's track may be either, but it outshines the beam, and has no dark fringe as a refracting edge has.
    for j in range(max(column - SPOT_COLUMNS, 0), min(column + SPOT_COLUMNS + 1, columns)):
        if frame[row, j] < low - noise:
            return value > 2 + noise + high
    return value > ratio + noise


@numba.njit(error_model="numpy")
def _is_crack(line: Floats, before: Floats, after: Floats, column: int, contrast: float, noise: float) -> bool:
    """Whether the adjacent views show a bright sample spread out, as they do a crack that is in line with the beam."""
    if 6 <= column < len(line) - 6:  # as a lower, wider bump
        left = middle = right = 0.0
        for j in (-1, 0, 1):
            middle += before[column + j] + after[column + j]
            left += before[column - 5 + j] + after[column - 5 + j]
            right += before[column + 5 + j] + after[column + 5 + j]
        if middle > (1 + SPOT_CONTRAST) * max(left, right) + noise:
            return True
    gained = 0.0  # or only in that they have as much matter in all
    for j in range(max(column - CRACK_COLUMNS, 0), min(column + CRACK_COLUMNS + 1, len(line))):
        gained += np.log(line[j] ** 2 / (before[j] * after[j])) / 2
    return abs(gained) < 0.4 * np.log(contrast)


def mark_dropouts(transmission: Floats, photon: Floats, floor: Floats) -> None:
    """Mark the samples at or below zero in place, except where it is the object that starves the beam."""
    empty = transmission <= 0
    if not empty.any():
        return
    dead = ~(transmission > 0).any(0)
    transmission[:, dead], empty[:, dead] = np.nan, False
    opaque = (empty[..., 1:] & empty[..., :-1]).any(2).mean(0) > 0.5  # rows in which most views have such a shadow
    each_view(lambda view: _mark_dropouts(transmission[view], photon, floor, opaque), transmission)


@cached
@numba.njit(nogil=True, error_model="numpy")
def _mark_dropouts(frame: Floats, photon: Floats, floor: Floats, opaque: NDArray[np.bool_]) -> None:
    rows, columns = frame.shape
    for row in range(rows):
        start = 0
        while start < columns:
            stop = start
            while stop < columns and frame[row, stop] <= 0:
                stop += 1
            if stop > start and not (opaque[row] and 1 < stop - start < columns):
                dim = DIM_PHOTONS * photon[row, start] + 4 * np.sqrt(floor[row, start])
                if not ((start > 0 and frame[row, start - 1] < dim) or (stop < columns and frame[row, stop] < dim)):
                    for column in range(start, stop):
                        frame[row, column] = np.nan
            start = stop + 1


def fill(values: Floats, order: NDArray[np.intp], blank: float) -> NDArray[np.bool_]:
    """Replace NaN in place, and return where it was not. `order` lists the views by angle.

    Values come from the columns on either side, or else from the views on either side, or else are `blank`.
    """
    measured = np.empty(values.shape, np.bool_)
    each_view(lambda view: _fill_lines(values[view], measured[view]), values)
    for row in np.flatnonzero(np.isnan(values[:, :, 0]).any(0)):
        lines = np.ascontiguousarray(values[order, row].T)
        _fill_lines(lines, np.empty(lines.shape, np.bool_))
        values[order, row] = np.nan_to_num(lines.T, nan=blank)
    return measured


@cached
@numba.njit(nogil=True, error_model="numpy")
def _fill_lines(lines: Floats, measured: NDArray[np.bool_]) -> None:
    count, length = lines.shape
    for line in range(count):
        missing = 0
        for index in range(length):
            known = lines[line, index] == lines[line, index]
            measured[line, index] = known
            missing += not known
        start = 0
        while 0 < missing < length and start < length:
            stop = start
            while stop < length and not measured[line, stop]:
                stop += 1
            if stop > start:
                left = lines[line, start - 1 if start else stop]
                right = lines[line, stop] if stop < length else left
                for index in range(start, stop):
                    lines[line, index] = left + (right - left) * (index - start + 1) / (stop - start + 1)
            start = stop + 1
