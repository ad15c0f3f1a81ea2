"""Zingers: bright spots that last for one view."""

import numba
import numpy as np

from pnp.preprocess.repair import adjacent_views, each_view
from pnp.preprocess.slab import Slab, count_by_row
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Floats
from pnp_runtime.kernels import cached

ZINGER_ROWS = 3  # a bright feature that goes on for this many more rows is part of the object
ZINGER_COLUMNS = 4  # or for this many more columns
CRACK_COLUMNS = 12  # a crack's shadow is sought this far to each side
ZINGER_SIGMAS = 5.0
ZINGER_CONTRAST = 0.1  # a zinger is at least this much brighter than its surroundings


class Zingers(Step):
    """Marks them as NaN in the transmission."""

    halo = ZINGER_ROWS
    working_bytes = 5

    @property
    def enabled(self) -> bool:
        return self.config.remove_spots

    def apply(self, slab: Slab) -> None:
        given, adjacent = slab["transmission"], adjacent_views(self.region.order)
        marked = slab["transmission"] = given.copy()

        def task(view: int) -> None:
            before, after = given[adjacent[view, 0]], given[adjacent[view, 1]]
            _mark_zingers(given[view], before, after, slab["photon"], slab["floor"], marked[view])

        each_view(task, marked)
        slab.counts["zingers"] = count_by_row(np.isnan(marked)) - count_by_row(np.isnan(given))


@cached
@numba.njit(nogil=True, error_model="numpy")
def _mark_zingers(frame: Floats, before: Floats, after: Floats, photon: Floats, floor: Floats, marked: Floats) -> None:
    rows, columns = frame.shape
    ratio, suspect = np.float32(1 + ZINGER_CONTRAST), np.empty(columns, np.bool_)
    for row in range(rows):
        above = frame[row - 1 if row else min(rows - 1, 1)]
        for column in range(columns):  # a vectorised first look
            value, step = frame[row, column], photon[row, column]
            level = np.minimum(np.minimum(before[row, column], after[row, column]), above[column])
            excess = value - ratio * level
            suspect[column] = (excess > 0) & (excess * excess > ZINGER_SIGMAS**2 * step * level) | (level != level)
        for column in range(columns):
            if suspect[column] and _is_zinger(
                frame, before, after, row, column, photon[row, column], floor[row, column]
            ):
                marked[row, column] = np.nan


@numba.njit(error_model="numpy")
def _is_zinger(
    frame: Floats, before: Floats, after: Floats, row: int, column: int, photon: float, floor: float
) -> bool:
    rows, columns = frame.shape
    value, ratio = frame[row, column], 1 + ZINGER_CONTRAST

    # One pixel far above the eight around it
    around = 0.0
    for i in range(max(row - 1, 0), min(row + 2, rows)):
        for j in range(max(column - 1, 0), min(column + 2, columns)):
            if (i != row or j != column) and frame[i, j] > around:
                around = frame[i, j]
    if rows > 1 and around > 0 and value > ratio * around + ZINGER_SIGMAS * np.sqrt(photon * (around + photon) + floor):
        return True

    # Or a patch far above the same place in the adjacent views, whose brightest sample may be a zinger as well
    top, high, low = 0.0, 0.0, np.inf
    for j in range(max(column - 2, 0), min(column + 3, columns)):
        for other in (before[row, j], after[row, j]):
            if other > top:
                top, high = other, top
            elif other > high:
                high = other
            if other < low:
                low = other
    noise = ZINGER_SIGMAS * np.sqrt(photon * (high + photon) + floor)
    if high <= 0 or not value > ratio * high + max(noise, high - low):
        return False

    if rows == 1 and value < ratio and _is_crack(frame[0], before[0], after[0], column, value / high, noise):
        return False  # with more rows, a crack is tall

    # A gap in the object is wide or tall.
    half, wide, tall = (value + high) / 2, 0, 0
    for way in (-1, 1):
        j = column + way
        while 0 <= j < columns and wide < ZINGER_COLUMNS and frame[row, j] > half:
            j, wide = j + way, wide + 1
        i = row + way
        while 0 <= i < rows and tall < ZINGER_ROWS and frame[i, column] > half:
            i, tall = i + way, tall + 1
    if wide < ZINGER_COLUMNS and (rows == 1 or tall < min(ZINGER_ROWS, rows - 1)):
        return True

    # A particle's track may be either, but it outshines the beam, and has no dark fringe as a refracting edge has.
    for j in range(max(column - ZINGER_COLUMNS, 0), min(column + ZINGER_COLUMNS + 1, columns)):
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
        if middle > (1 + ZINGER_CONTRAST) * max(left, right) + noise:
            return True
    gained = 0.0  # or only in that they have as much matter in all
    for j in range(max(column - CRACK_COLUMNS, 0), min(column + CRACK_COLUMNS + 1, len(line))):
        gained += np.log(line[j] ** 2 / (before[j] * after[j])) / 2
    return abs(gained) < 0.4 * np.log(contrast)
