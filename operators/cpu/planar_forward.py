"""Forward projection in a plane: LANES neighbouring rays of a view cross the voxel lines together.

A ray passes between an even and an odd voxel of each line, so the source is (parity x line, voxel // 2[, slice]) and
positions are counted in pairs of voxels. That lets rays up to 1.85 voxels apart share a window.
"""

import numpy as np

from operators.cpu.planar_taps import (
    PAD,
    STACK,
    STEPS,
    Taps,
    add_tap,
    count_windows,
    finish,
    place_windows,
)
from pnp_runtime.kernels import inline, kernel
from pnp_runtime.vectors import LANES, element, floor, fma, iota, load, scratch, splat, store, to_float, to_int

BUNDLE = 32  # views of similar angle, which find each other's voxels in the cache

_SUMS, _TAPS, _RAYS, _EDGES, _ENDS = (
    BUNDLE * LANES * STACK,
    2 * STEPS * LANES,
    2 * BUNDLE * LANES,
    4 * BUNDLE,
    2 * LANES,
)


@kernel
def project(
    first: int,
    stop: int,
    source: np.ndarray,
    maps: np.ndarray,
    views: np.ndarray,
    lengths: np.ndarray,
    width: int,
    out: np.ndarray,
    starts: np.ndarray,
    stride: int,
) -> None:
    """Add bundles `first` to `stop`, each LANES of the `width` columns in BUNDLE of the `views`, to the flat `out`.

    There the slices' sinograms begin at `starts`, and their views are `stride` apart.
    `maps` has the axis along the lines first. `lengths` is (view, column or 1), and 0 for the rays to leave out.
    """
    taps = Taps(scratch(STEPS, np.int32), scratch(_TAPS, np.int32), scratch(_TAPS, np.float32))
    sums, fractions = scratch(_SUMS, np.float32), scratch(STEPS, np.float32)
    rays, edges, ends = scratch(_RAYS, np.float32), scratch(_EDGES, np.float64), scratch(_ENDS, np.float64)
    lines, pairs = len(source) // 2, source.shape[1] - 2 * PAD
    depth, blocks = 1 if source.ndim == 2 else source.shape[-1], -(-width // LANES)
    run = STEPS if source.ndim == 2 else STEPS // 2  # lines whose voxels fit in the first-level cache
    for bundle in range(first, stop):
        start, column = bundle // blocks * BUNDLE, bundle % blocks * LANES
        members, columns = min(BUNDLE, len(views) - start), min(LANES, width - column)
        for member in range(members):
            _aim(maps, lengths, views[start + member], column, columns, lines, ends, member, rays, edges)
        for at in range(members * LANES * depth):
            sums[at] = 0
        for line in range(0, lines, run):
            count = min(run, lines - line)
            for member in range(members):
                slope, growth = edges[4 * member + 1], edges[4 * member + 3]
                middle = edges[4 * member] + slope * (line + STEPS // 2)
                spread = edges[4 * member + 2] + max(growth * line, growth * (line + count - 1))
                drift = abs(slope) * (STEPS // 2)
                if not -1 - spread - drift < middle < pairs + drift:
                    continue
                windows = count_windows(spread + 0.501, 1)  # the even voxel is found by rounding
                if windows == 1:  # the usual case, compiled without the tests for the others
                    _cross(source, line, count, middle, slope, rays, member, taps, fractions, sums, 1)
                else:
                    _cross(source, line, count, middle, slope, rays, member, taps, fractions, sums, windows)
        for member in range(members):
            view = views[start + member]
            for lane in range(columns):
                length = 2 * lengths[view, min(column + lane, lengths.shape[1] - 1)]  # the weights were halved
                if length:
                    at = (member * LANES + lane) * depth
                    for plane in range(len(starts)):
                        out[starts[plane] + view * stride + column + lane] += length * sums[at + plane]


@inline
def _aim(
    maps: np.ndarray,
    lengths: np.ndarray,
    view: int,
    column: int,
    columns: int,
    lines: int,
    ends: np.ndarray,
    member: int,
    rays: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Describe a member's rays, as pairs of (value on the first line, change per line).

    `edges` gets, in float64, a lower bound of their positions and their spread above it. `rays` gets each ray's
    distance from that bound, which is small enough for float32.
    """
    low_start = low_end = np.inf
    high_start = high_end = -np.inf
    span = max(lines - 1, 1)
    for lane in range(LANES):
        ends[lane] = ends[LANES + lane] = -np.inf
        ray = column + lane
        if lane < columns and lengths[view, min(ray, lengths.shape[1] - 1)]:
            scale = -0.5 / (maps[view, 0] - ray * maps[view, 3])
            ends[lane] = start = scale * (maps[view, 2] - ray * maps[view, 5])
            ends[LANES + lane] = end = start + scale * (maps[view, 1] - ray * maps[view, 4]) * span
            low_start, high_start = min(low_start, start), max(high_start, start)
            low_end, high_end = min(low_end, end), max(high_end, end)
    per_line = 1 / span
    for lane in range(LANES):
        start, end = max(ends[lane] - low_start, 0.0), max(ends[LANES + lane] - low_end, 0.0)
        rays[2 * member * LANES + lane], rays[(2 * member + 1) * LANES + lane] = start, (end - start) * per_line
    # With no rays these are not finite, and the member never meets the volume.
    edges[4 * member], edges[4 * member + 1] = low_start, (low_end - low_start) * per_line
    edges[4 * member + 2] = high_start - low_start
    edges[4 * member + 3] = (high_end - low_end - high_start + low_start) * per_line


@inline
def _cross(
    source: np.ndarray,
    line: int,
    count: int,
    middle: float,
    slope: float,
    rays: np.ndarray,
    member: int,
    taps: Taps,
    fractions: np.ndarray,
    sums: np.ndarray,
    windows: int,
) -> None:
    """Sum `count` lines. The rays' lower bound is at `middle` halfway through the STEPS lines from `line`."""
    origin = np.floor(middle)
    for step in range(0, STEPS, LANES):
        bound = fma(iota() + (step - STEPS // 2), slope, middle - origin)
        window = floor(bound)
        store(fractions, step, bound - window)
        place_windows(taps, step, to_int(window) + int(origin), source.shape[1], windows)
    turn = load(rays, (2 * member + 1) * LANES)
    above = fma(turn, line, load(rays, 2 * member * LANES))
    odd_line = len(source) // 2 + line
    evens = odds = steps = splat(0.0)
    for step in range(count):
        position = fma(turn, steps, above) + element(fractions, step)
        steps += 1.0
        even = to_int(position + 0.5)
        weight = abs(position - to_float(even))
        evens = add_tap(evens, source, line, taps, 2 * step, step, even, 0, 0.5 - weight, windows)
        odds = add_tap(odds, source, odd_line, taps, 2 * step + 1, step, to_int(position), 0, weight, windows)
    finish(evens + odds, source, (line, odd_line), taps, 2 * count, sums, member)
