"""Copy slices from the caller's layout into the padded one that the planar kernels read."""

from collections.abc import Iterator
from math import prod

import numpy as np

from operators.cpu.planar_taps import PAD, STACK
from pnp_runtime.kernels import aligned, kernel
from pnp_runtime.vectors import LANES, load, scratch, store, transpose

_BLOCK = STACK * LANES
_FEWEST = LANES // 2  # slices for which a stack is faster than one at a time


def padded_width(samples: int) -> int:
    """A line's length with its margins: odd, so that the lines fall in different cache sets."""
    return (samples + 2 * PAD) | 1


def sources(slices: int, lines: int, samples: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Split the slices into stacks, and single ones. Each comes with an array to lay it out in."""
    source = np.empty(0)
    for first in range(0, slices, STACK):
        count = min(STACK, slices - first)
        depth = (STACK,) if count > LANES else (LANES,) if count >= _FEWEST else ()
        if source.shape != (shape := (lines, padded_width(samples), *depth)):
            source = aligned(np.zeros, prod(shape)).reshape(shape)
        for start in range(first, first + count, prod(depth)):
            yield slice(start, min(start + prod(depth), slices)), source


@kernel
def lay_out(
    first: int,
    stop: int,
    values: np.ndarray,
    starts: np.ndarray,
    stride: int,
    scale: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
    source: np.ndarray,
) -> None:
    """Copy rows `first` to `stop` of the slices that begin at `starts` in the flat `values`, with rows `stride` apart.

    Each value is multiplied by `scale`, which broadcasts to (row, column), and becomes the sample
    `by_row[row] + by_column[column]` of `source`, counted from the first line's first sample through all margins.
    """
    block, turned = scratch(_BLOCK, np.float32), scratch(_BLOCK, np.float32)
    depth = source.shape[-1]  # of a stack
    for row in range(first, stop):
        factors, origin = scale[min(row, len(scale) - 1)], by_row[row] + PAD
        for left in range(0, len(by_column), LANES):
            at, columns = row * stride + left, min(LANES, len(by_column) - left)
            if source.ndim == 3:
                for plane in range(len(starts)):
                    if columns == LANES:
                        store(block, plane * LANES, load(values, starts[plane] + at))
                    else:
                        for lane in range(columns):
                            block[plane * LANES + lane] = values[starts[plane] + at + lane]
                for plane in range(0, depth, LANES):
                    transpose(block, plane * LANES, LANES, turned, plane, STACK)
            for lane in range(columns):
                place, factor = origin + by_column[left + lane], factors[min(left + lane, len(factors) - 1)]
                if source.ndim == 3:
                    for plane in range(0, depth, LANES):
                        store(source, place * depth + plane, load(turned, lane * STACK + plane) * factor)
                else:
                    source.flat[place] = values[starts[0] + at + lane] * factor
