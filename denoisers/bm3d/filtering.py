"""Filter groups of like patches together, in a 2D transform of each patch and a Haar transform across the group.

A patch, a matrix or a set of variances is 8 rows of one vector each. Lanes past the eighth hold zeros.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from denoisers.bm3d.matching import PATCH, ROW, STEP, WINDOW, inline
from pnp_runtime.kernels import cached
from pnp_runtime.vectors import LANES, element, fma, iota, load, maximum, splat, store, total, where

SIZE = PATCH * LANES
SPAN = 2 * WINDOW  # the members of a group are less than WINDOW apart


class Stage(NamedTuple):
    """What one stage needs besides the images, for noise of variance 1."""

    matrices: np.ndarray  # (4, PATCH, LANES): the transform, its transpose, its inverse and that one's transpose
    taper: np.ndarray  # (PATCH, LANES): the weights with which a patch is put back
    covariances: np.ndarray  # (slot, PATCH, LANES): of each coefficient, between two patches
    slots: np.ndarray  # (SPAN, SPAN): the slot for an offset plus WINDOW; -1 where the covariance is negligible
    caution: float  # multiplies the variances
    penalty: np.ndarray  # (WINDOW, ROW): added to each candidate's distance
    members: int  # in a group, at most


@cached
@numba.njit(nogil=True, error_model="numpy")
def filter_groups(
    noisy: np.ndarray, pilot: np.ndarray, found: np.ndarray, counts: np.ndarray, stage: Stage, sums: np.ndarray
) -> None:
    """Add the weighted estimates to `sums[0]` and the weights to `sums[1]`; both have the layout of `noisy`.

    The filter is Wiener's, with the signal's power taken from `pilot`; without one it is a hard threshold.
    """
    columns, rows, most = found.shape
    width, wiener = noisy.shape[1], pilot.size > 0
    matrices, taper, covariances, slots, caution = stage[:5]
    group, guide = np.empty(most * SIZE, np.float32), np.empty(most * SIZE, np.float32)
    variances, half = np.empty(most * SIZE, np.float32), np.empty(SIZE, np.float32)
    corners, codes, near = np.empty(most, np.intp), np.empty(most, np.int32), np.empty(most * most, np.int32)
    for column in range(columns):
        for row in range(rows):
            size = 1
            while 2 * size <= counts[column, row]:
                size *= 2
            for member in range(size):
                dy, dx = divmod(found[column, row, member], ROW)
                corners[member], codes[member] = (row * STEP + dy) * width + column * STEP + dx, dy * SPAN + dx
            _haar_variances(codes, size, covariances, slots, near, variances)
            for source in range(1 + wiener):
                image, target = (pilot, guide) if source else (noisy, group)
                for member in range(size):
                    _product(image, corners[member], width, matrices, SIZE, half, 0)
                    _product(matrices, 0, LANES, half, 0, target, member * SIZE)
                span = 1
                while span < size:
                    _butterflies(target, size, span)
                    span *= 2

            left = splat(0.0)
            for at in range(0, size * SIZE, LANES):
                value, variance = load(group, at), maximum(load(variances, at), 1e-6)
                if wiener:
                    power = load(guide, at) * load(guide, at)
                    gain = power / fma(variance, caution, power)
                else:
                    gain = where(value * value > variance * caution, splat(1.0), 0.0)
                if at == 0:  # the group's mean is kept, so that the result does not depend on where zero is
                    gain = where(iota() == 0.0, 1.0, gain)
                store(group, at, value * gain)
                left = fma(gain * gain, variance, left)
            weight = np.float32(1) / total(left)  # the less noise is left, the more the group counts

            span = size // 2
            while span:
                _butterflies(group, size, span)
                span //= 2
            for member in range(size):
                _product(group, member * SIZE, LANES, matrices, 3 * SIZE, half, 0)
                _product(matrices, 2 * SIZE, LANES, half, 0, half, 0)
                for y in range(PATCH):
                    at, share = corners[member] + y * width, load(taper, y * LANES) * weight
                    store(sums, at, fma(load(half, y * LANES), share, load(sums, at)))
                    store(sums, noisy.size + at, load(sums, noisy.size + at) + share)


@inline
def _rows(array: np.ndarray, at: int) -> Any:
    return _four_rows(array, at) + _four_rows(array, at + 4 * LANES)


@inline
def _four_rows(array: np.ndarray, at: int) -> Any:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)


@inline
def _product(left: Any, start: int, stride: int, right: Any, right_start: int, out: Any, out_start: int) -> None:
    """An 8 x 8 matrix product. The left factor's rows are `stride` apart, and `out` may be the right factor."""
    rows = _rows(right, right_start)
    for y in range(PATCH):
        row = rows[0] * element(left, start + y * stride)
        for x in range(1, PATCH):
            row = fma(rows[x], element(left, start + y * stride + x), row)
        store(out, out_start + y * LANES, row)


@inline
def _butterflies(group: np.ndarray, size: int, span: int) -> None:
    """One level of the orthonormal Haar transform, in place. It is its own inverse."""
    for member in range(0, size, 2 * span):
        for y in range(PATCH):
            at = member * SIZE + y * LANES
            a, b = load(group, at) * 0.5**0.5, load(group, at + span * SIZE) * 0.5**0.5
            store(group, at, a + b)
            store(group, at + span * SIZE, a - b)


@inline
def _haar_variances(codes: Any, size: int, covariances: Any, slots: Any, near: Any, out: Any) -> None:
    """The noise's exact variance in each coefficient of the group: patches that overlap, or lie close, share noise."""
    centre = WINDOW * SPAN + WINDOW
    own = element(slots, centre) * SIZE
    for member in range(size):
        for y in range(PATCH):
            store(out, member * SIZE + y * LANES, load(covariances, own + y * LANES))
    span = 1
    while span < size:
        for first in range(0, size, 2 * span):
            count = 0
            for one in range(first, first + span):
                base = centre + element(codes, one)
                for other in range(first + span, first + 2 * span):
                    slot = element(slots, base - element(codes, other))
                    near[np.uintp(count)] = slot
                    count += slot >= 0
            a = b = c = d = e = f = g = h = splat(0.0)
            for pair in range(count):
                r = _rows(covariances, element(near, pair) * SIZE)
                a, b, c, d, e, f, g, h = a + r[0], b + r[1], c + r[2], d + r[3], e + r[4], f + r[5], g + r[6], h + r[7]
            shared = (a, b, c, d, e, f, g, h)
            for y in range(PATCH):
                at = first * SIZE + y * LANES
                mean, cross = (load(out, at) + load(out, at + span * SIZE)) * 0.5, shared[y] * (1 / span)
                store(out, at, mean + cross)
                store(out, at + span * SIZE, mean - cross)
        span *= 2
