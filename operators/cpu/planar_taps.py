"""The inner sums that the parallel-beam and fan-beam kernels share.

Every kernel gathers: a vector of outputs steps through up to STEPS lines of the source, and takes two weighted taps
from each. The source has PAD zeros at both ends of each line, and one of two layouts.

- One slice is (line, sample). Where a step's taps are `narrow`, so that they fit in one vector's worth of samples, they
  are a load and a lane permute; otherwise they are gathered.
- A stack is (line, sample, STACK). The taps are written to a list, and each is then applied to all slices at once.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pnp_runtime.vectors import (
    LANES,
    element,
    fma,
    gather,
    iota,
    load,
    maximum,
    minimum,
    permute,
    splat,
    store,
    to_int,
)

STACK = 16  # slices: one cache line for each sample
STEPS = 32
MAX_SHIFT = LANES // 2  # samples by which a narrow tap may lie beside its window
PAD = LANES + 2 * MAX_SHIFT

# Without the runtime there is no reference counting in the loops; the kernels allocate nothing.
kernel: Any = partial(njit, nogil=True, cache=True, error_model="numpy", _nrt=False)
inline: Any = njit(forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Taps(NamedTuple):
    """Scratch space for one vector of outputs."""

    starts: np.ndarray  # (STEPS,) int32: where each step's window begins, counted from the first step's line
    places: np.ndarray  # (STEPS, 2, LANES) int32, for a stack
    weights: np.ndarray  # the same, float32


@inline
def place_windows(taps: Taps, step: int, first: Any, width: int, narrow: bool) -> None:
    """Let the windows of LANES steps begin at the samples `first`. One that leaves its line lands on zeros."""
    first += PAD
    if narrow:
        first = minimum(maximum(first, MAX_SHIFT), width - LANES - MAX_SHIFT)
    store(taps.starts, step, first + (to_int(iota()) + step) * width)


@inline
def _places(taps: Taps, step: int, index: Any, shift: int, width: int, narrow: bool) -> Any:
    start = element(taps.starts, step)
    if narrow:
        return (index & (LANES - 1)) + start + shift
    return minimum(maximum(index + start + shift, step * width), step * width + width - 1)


@inline
def sample(plane: np.ndarray, line: int, taps: Taps, step: int, index: Any, shift: int, narrow: bool) -> Any:
    """The samples `index + shift` of a step's window, in one slice whose first step is `line`."""
    width = plane.shape[1]
    if narrow:
        return permute(load(plane, line * width + shift + element(taps.starts, step)), index)
    return gather(plane, line * width, _places(taps, step, index, shift, width, narrow))


@inline
def add_tap(
    total: Any, source: np.ndarray, line: int, taps: Taps, slot: int, index: Any, shift: int, weight: Any, narrow: bool
) -> Any:
    """Add tap `slot % 2` of step `slot // 2` to one slice's `total`, or list it for a stack."""
    if source.ndim == 2:
        return fma(weight, sample(source, line, taps, slot >> 1, index, shift, narrow), total)
    store(taps.places, slot * LANES, _places(taps, slot >> 1, index, shift, source.shape[1], narrow) * STACK)
    store(taps.weights, slot * LANES, weight)
    return total


@inline
def finish(total: Any, source: np.ndarray, lines: Any, taps: Taps, count: int, sums: np.ndarray, vector: int) -> None:
    """Add `count` steps to `sums`, which is (vector, lane[, STACK]). `lines` has the first line of each of the taps."""
    if source.ndim == 2:
        store(sums, vector * LANES, load(sums, vector * LANES) + total)
        return
    stride = source.shape[1] * STACK
    for lane in range(0, LANES, 4):  # four lanes give enough independent sums to hide the latency of fma
        a = b = c = d = (splat(0.0), splat(0.0))
        for step in range(count):
            for side in range(2):
                origin, at = lines[side] * stride, (2 * step + side) * LANES + lane
                a, b = _add_slices(a, source, origin, taps, at), _add_slices(b, source, origin, taps, at + 1)
                c, d = _add_slices(c, source, origin, taps, at + 2), _add_slices(d, source, origin, taps, at + 3)
        at = (vector * LANES + lane) * STACK
        _store_slices(a, sums, at)
        _store_slices(b, sums, at + STACK)
        _store_slices(c, sums, at + 2 * STACK)
        _store_slices(d, sums, at + 3 * STACK)


@inline
def _add_slices(halves: Any, source: np.ndarray, origin: int, taps: Taps, at: int) -> Any:
    place, weight = origin + element(taps.places, at), element(taps.weights, at)
    high = fma(weight, load(source, place + LANES), halves[1]) if STACK > LANES else halves[1]
    return fma(weight, load(source, place), halves[0]), high


@inline
def _store_slices(halves: Any, sums: np.ndarray, at: int) -> None:
    for half in range(STACK // LANES):
        store(sums, at + half * LANES, load(sums, at + half * LANES) + halves[half])
