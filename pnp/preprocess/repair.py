"""Find faulty samples in (view, row, column) float32 arrays, and fill them in. A faulty sample is marked as NaN."""

import numba
import numpy as np
from numpy.typing import NDArray

from pnp_runtime.threads import run_tasks

Floats = NDArray[np.float32]

SPOT_ROWS = 3  # a bright feature that goes on for this many more rows is part of the object
SPOT_SIGMAS = 5.0
SPOT_CONTRAST = 0.1  # a spot is at least this much brighter than its surroundings
DIM_PHOTONS = 10.0  # beside a sample this dim, no counts at all is a fair measurement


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

    run_tasks(task, len(marked))
    return marked


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _mark_spots(frame: Floats, before: Floats, after: Floats, photon: Floats, floor: Floats, marked: Floats) -> None:
    rows, columns = frame.shape
    for row in range(rows):
        for column in range(columns):
            value, first, second = frame[row, column], before[row, column], after[row, column]
            level = first if first < second or second != second else second  # the other may be a spot as well
            if not value > (1 + SPOT_CONTRAST) * level:
                continue
            level = level if level > 0 else np.float32(0)
            step = photon[row, column]
            noise = SPOT_SIGMAS * np.sqrt(step * (level + step) + floor[row, column])
            if value < level + noise:
                continue
            # The brightest but one, and the darkest, of the samples nearby in the adjacent views
            top, high, low = level, level, level
            for near in range(max(column - 2, 0), min(column + 3, columns)):
                for other in (before[row, near], after[row, near]):
                    if other > top:
                        top, high = other, top
                    elif other > high:
                        high = other
                    elif other < low:
                        low = other
            if value < (1 + SPOT_CONTRAST) * high + (high - low if high - low > noise else noise):
                continue
            # A gap in the object is wide or tall; a spot is neither.
            half = (value + high) / 2
            wide, tall = 0, 0
            for way in (-1, 1):
                near = column + way
                while 0 <= near < columns and wide < 8 and frame[row, near] > half:
                    near, wide = near + way, wide + 1
                near = row + way
                while 0 <= near < rows and tall < SPOT_ROWS and frame[near, column] > half:
                    near, tall = near + way, tall + 1
            if value > 2 + noise + high or (wide < 4 and (rows == 1 or tall < min(SPOT_ROWS, rows - 1))):
                marked[row, column] = np.nan


@numba.njit(nogil=True, cache=True, error_model="numpy")
def mark_dropouts(frame: Floats, photon: Floats, floor: Floats) -> None:
    """Mark each run of samples at or below zero in one frame, unless the beam is so dim beside it that it is real."""
    rows, columns = frame.shape
    for row in range(rows):
        start = 0
        while start < columns:
            stop = start
            while stop < columns and frame[row, stop] <= 0:
                stop += 1
            if stop > start:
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
    run_tasks(lambda view: _fill_lines(values[view], measured[view]), len(values))
    for row in np.flatnonzero(np.isnan(values[:, :, 0]).any(0)):
        lines = np.ascontiguousarray(values[order, row].T)
        _fill_lines(lines, np.empty(lines.shape, np.bool_))
        values[order, row] = np.nan_to_num(lines.T, nan=blank)
    return measured


@numba.njit(nogil=True, cache=True, error_model="numpy")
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
