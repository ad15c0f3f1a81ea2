"""Fill in the faulty samples of (view, row, column) float32 arrays, which are marked as NaN."""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray

from pnp_runtime.arrays import Floats
from pnp_runtime.kernels import cached
from pnp_runtime.threads import run_tasks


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


def filled(values: Floats, order: NDArray[np.intp], blank: float = 0) -> Floats:
    """A copy without NaN."""
    values = values.copy()
    fill(values, order, blank)
    return values
