"""The inner sums that the parallel-beam and fan-beam kernels share.

Every kernel gathers: a vector of outputs steps through up to STEPS lines of the source, and takes a few weighted taps
from each. The source has PAD zeros at both ends of each line, and one of two layouts.

- One slice is (line, sample). The lanes of a tap lie close together, so it is a load and a lane permute for each of a
  few `windows` of LANES samples. Where MAX_WINDOWS would not do, `windows` is 0 and the lanes are gathered.
- A stack is (line, sample, STACK or LANES). The taps are listed, and each is then applied to all slices at once.
"""

from typing import Any, NamedTuple

import numpy as np

from pnp_runtime.kernels import inline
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
    splat_four,
    store,
    to_int,
    where,
)

STACK = 16  # slices: one cache line for each sample
STEPS = 32
MAX_WINDOWS = 3
MAX_TAPS = 12  # neighbouring samples that a lane may take from a line, by shifting the windows
PAD = MAX_WINDOWS * LANES + MAX_TAPS
LISTED = 4  # taps for each step that a stack's list holds


class Taps(NamedTuple):
    """Scratch space for one vector of outputs."""

    starts: np.ndarray  # (STEPS,) int32: where each step's window begins, counted from the first step's line
    places: np.ndarray  # (up to STEPS * LISTED, LANES) int32, for a stack
    weights: np.ndarray  # the same, float32


@inline
def count_windows(spread: float, taps: int) -> int:
    """The `windows` for lanes that lie up to `spread` samples apart, and take `taps` neighbouring samples each."""
    return int((spread + 1) / LANES) + 1 if spread + 1 < MAX_WINDOWS * LANES and taps <= MAX_TAPS else 0


@inline
def place_windows(taps: Taps, step: int, first: Any, width: int, windows: int) -> None:
    """Let the windows of LANES steps begin at the samples `first`. One that leaves its line lands on zeros."""
    first += PAD
    if windows:
        first = minimum(maximum(first, 0), width - PAD)
    store(taps.starts, step, first + (to_int(iota()) + step) * width)


@inline
def _places(taps: Taps, step: int, index: Any, shift: int, width: int, windows: int, bits: int) -> Any:
    """Where the samples lie from the first step's line, if each has 2 ** bits slices."""
    start = element(taps.starts, step)
    if windows == 1:
        return (((index & (LANES - 1)) + start) << bits) + (shift << bits)
    return minimum(maximum(index + start + shift, step * width), step * width + width - 1) << bits


@inline
def sample(plane: np.ndarray, line: int, taps: Taps, step: int, index: Any, shift: int, windows: int) -> Any:
    """The samples `index + shift` of a step's window, in one slice whose first step is `line`."""
    width = plane.shape[1]
    if not windows:
        return gather(plane, line * width, _places(taps, step, index, shift, width, windows, 0))
    start = line * width + shift + element(taps.starts, step)
    values = permute(load(plane, start), index)
    for window in range(1, MAX_WINDOWS):
        if window < windows:
            values = where(index >= window * LANES, permute(load(plane, start + window * LANES), index), values)
    return values


@inline
def add_tap(
    total: Any,
    source: np.ndarray,
    line: int,
    taps: Taps,
    slot: int,
    step: int,
    index: Any,
    shift: int,
    weight: Any,
    windows: int,
) -> Any:
    """Add a tap to one slice's `total`, or list it in `slot` for a stack."""
    if source.ndim == 2:
        return fma(weight, sample(source, line, taps, step, index, shift, windows), total)
    bits = 4 if source.shape[2] == STACK else 3
    store(taps.places, slot * LANES, _places(taps, step, index, shift, source.shape[1], windows, bits))
    store(taps.weights, slot * LANES, weight)
    return total


@inline
def finish(total: Any, source: np.ndarray, lines: Any, taps: Taps, slots: int, sums: np.ndarray, vector: int) -> None:
    """Add the taps to `sums`, which is (vector, lane[, slice]). `lines` has the first line of even and of odd slots."""
    if source.ndim == 2:
        store(sums, vector * LANES, load(sums, vector * LANES) + total)
    elif source.shape[2] > LANES:  # constants, so that each depth gets a loop of its own
        _apply(source, lines, taps, slots, sums, vector, np.intp(STACK))
    else:
        _apply(source, lines, taps, slots, sums, vector, np.intp(LANES))


@inline
def _apply(source: np.ndarray, lines: Any, taps: Taps, slots: int, sums: np.ndarray, vector: int, depth: int) -> None:
    stride, pairs = source.shape[1] * depth, taps.places.view(np.int64)
    for lane in range(0, LANES, 4):  # four lanes give enough independent sums to hide the latency of fma
        a = b = c = d = (splat(0.0), splat(0.0))
        origin, other = lines[0] * stride, lines[1] * stride
        for slot in range(slots):
            at = slot * LANES + lane  # loads are the limit, so places come two at a time and weights four
            weights, ab, cd = splat_four(taps.weights, at), element(pairs, at >> 1), element(pairs, (at >> 1) + 1)
            a = _add_slices(a, source, origin + (ab & 0xFFFFFFFF), weights[0], depth)
            b = _add_slices(b, source, origin + (ab >> 32), weights[1], depth)
            c = _add_slices(c, source, origin + (cd & 0xFFFFFFFF), weights[2], depth)
            d = _add_slices(d, source, origin + (cd >> 32), weights[3], depth)
            origin, other = other, origin
        at = (vector * LANES + lane) * depth
        _store_slices(a, sums, at, depth)
        _store_slices(b, sums, at + depth, depth)
        _store_slices(c, sums, at + 2 * depth, depth)
        _store_slices(d, sums, at + 3 * depth, depth)


@inline
def _add_slices(halves: Any, source: np.ndarray, place: int, weight: Any, depth: int) -> Any:
    high = fma(weight, load(source, place + LANES), halves[1]) if depth > LANES else halves[1]
    return fma(weight, load(source, place), halves[0]), high


@inline
def _store_slices(halves: Any, sums: np.ndarray, at: int, depth: int) -> None:
    for half in range(depth // LANES):
        store(sums, at + half * LANES, load(sums, at + half * LANES) + halves[half])
