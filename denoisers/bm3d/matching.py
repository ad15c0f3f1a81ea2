"""Find, for each reference patch, the patches round it that are most like it. The lanes hold candidates along x."""

from typing import Any

import numba
import numpy as np

from pnp_runtime import vectors as v
from pnp_runtime.kernels import cached, inline
from pnp_runtime.vectors import LANES, load, store

PATCH = 8
STEP = 4  # between reference patches, so that each is four STEP x STEP cells, which it shares with its neighbours
WINDOW = 40
REACH = WINDOW // 2
ROW = WINDOW + -WINDOW % LANES  # candidate c lies (c // ROW - REACH, c % ROW - REACH) from the reference
OUTSIDE = 1e12  # the value round the image, which nothing matches

_CANDIDATES = WINDOW * ROW
_NUMBER_BITS = 2047
_RUN = 8  # vectors of keys that share a leader


@cached
@numba.njit(nogil=True)
def match(image: np.ndarray, penalty: np.ndarray, found: np.ndarray, counts: np.ndarray) -> None:
    """Fill `found` (column, row, member) with candidate numbers, best first, and `counts` with how many there are.

    `image` has a margin of REACH. A distance is the summed squared difference plus `penalty` (WINDOW, ROW).
    """
    columns, rows = counts.shape
    cells = np.empty((2, rows + 1, _CANDIDATES), np.float32)  # distances for the last two columns of cells
    keys, leaders = np.empty(_CANDIDATES, np.float32), np.empty(_CANDIDATES // _RUN, np.float32)
    for column in range(columns + 1):
        for row in range(rows + 1):
            start = (column % 2 * (rows + 1) + row) * _CANDIDATES
            _cell_distances(image, (row * image.shape[1] + column) * STEP, cells, start)
        for row in range(rows if column else 0):
            _make_keys(cells, row * _CANDIDATES, (rows + 1 + row) * _CANDIDATES, penalty, keys, leaders)
            counts[column - 1, row] = _take_best(keys, leaders, found[column - 1, row])


@inline
def _cell_distances(image: np.ndarray, corner: int, cells: np.ndarray, start: int) -> None:
    width = image.shape[1]
    for dy in range(0, WINDOW, 4):
        for dx in range(0, ROW, LANES):
            a = b = c = d = v.splat(0.0)  # four rows of candidates, which read the same pixels
            for x in range(STEP):
                for y in range(STEP):
                    value = v.element(image, corner + (REACH + y) * width + REACH + x)
                    at = corner + (dy + y) * width + dx + x
                    a, b = _add_square(a, load(image, at) - value), _add_square(b, load(image, at + width) - value)
                    c = _add_square(c, load(image, at + 2 * width) - value)
                    d = _add_square(d, load(image, at + 3 * width) - value)
            sums = (a, b, c, d)
            for y in range(4):
                store(cells, start + (dy + y) * ROW + dx, sums[y])


@inline
def _add_square(total: Any, difference: Any) -> Any:
    return v.fma(difference, difference, total)


@inline
def _make_keys(cells: Any, left: int, right: int, penalty: Any, keys: Any, leaders: Any) -> None:
    """A key is a distance with the candidate's number in its lowest bits, so one minimum finds both."""
    numbers = v.to_int(v.iota())
    for run in range(0, _CANDIDATES // _RUN, LANES):
        leader = v.splat(np.inf)
        for index in range(_RUN):
            at = run * _RUN + index * LANES
            distance = load(cells, left + at) + load(cells, left + _CANDIDATES + at) + load(penalty, at)
            distance += load(cells, right + at) + load(cells, right + _CANDIDATES + at)
            key = v.reinterpret(v.reinterpret(distance) & ~_NUMBER_BITS | numbers)
            store(keys, at, key)
            leader, numbers = v.minimum(leader, key), numbers + LANES
        store(leaders, run, leader)


@inline
def _take_best(keys: np.ndarray, leaders: np.ndarray, found: np.ndarray) -> int:
    """Take the smallest key again and again. `leaders` holds each run's smallest keys that are left, lane by lane."""
    for member in range(len(found)):
        a = b = c = d = load(leaders, _CANDIDATES // _RUN - LANES)
        for start in range(0, _CANDIDATES // _RUN - LANES, 4 * LANES):
            at = min(start, _CANDIDATES // _RUN - 4 * LANES)
            a, b = v.minimum(a, load(leaders, at)), v.minimum(b, load(leaders, at + LANES))
            c, d = v.minimum(c, load(leaders, at + 2 * LANES)), v.minimum(d, load(leaders, at + 3 * LANES))
        best = v.splat(v.lowest(v.minimum(v.minimum(a, b), v.minimum(c, d))))
        if not best[0] < OUTSIDE**2 / 2:
            return member
        found[member] = candidate = v.reinterpret(best)[0] & _NUMBER_BITS
        run, leader = (candidate & -(_RUN * LANES)) // _RUN, v.splat(np.inf)
        for index in range(_RUN):
            rivals = load(keys, run * _RUN + index * LANES)
            leader = v.minimum(leader, v.where(rivals > best, rivals, np.inf))
        store(leaders, run, leader)
    return len(found)
