"""Cone-beam backprojection: the exact transpose, and FDK's interpolation.

A vector of slices would need rows from several vectors. So the lanes are slots, several to a slice, and packed so
that one load and one permute fill a vector. Slots are summed over the views, and only then folded into slices. How
they are packed depends on a tile's magnification, so its views are taken in sets that share a layout.
"""

from typing import Any, NamedTuple

import numpy as np

from operators.cpu import cone_tiles as tiles
from operators.cpu.cone_tiles import AREA, GAP, GROUP, ONE, SIDE, Beam, Plan, Tile, accumulate, indices, ramp, weight_at
from pnp_runtime.kernels import CACHE_LINE, inline, kernel
from pnp_runtime.vectors import (
    LANES,
    element,
    floor,
    fma,
    iota,
    load,
    permute,
    prefetch,
    splat,
    to_float,
    to_int,
    where,
)


class Work(NamedTuple):
    """One thread's scratch arrays."""

    layouts: Any  # for each view, or zero once it is taken
    views: Any  # those that are taken
    taps: Any  # for each view of a group
    ahead: Any  # (view of a group, 2): where the next group will read the lines, and a voxel column's share of that
    slots: Any  # flat (voxel column, slot)
    across: Any  # flat (slot, voxel column)
    sums: Any  # flat (z + 1, voxel column), with a spare slice at each end


@kernel
def add_adjoint(beam: Beam, cos: Any, sin: Any, lines: Any, volume: Any, share: Any, plan: Plan, work: Work) -> None:
    """Add the transpose of `lines`, flat (view, column, row), to the range `share` of the tiles of `volume`.

    The interval between two slices is cut into `cuts` slots, so narrow that at most one row falls in each. Slots come
    in pairs of vectors: the sum of that row's values, and their moment about the slot's top.
    """
    for index in range(*share):
        tile = tiles.tile_at(beam, index)
        for view in range(len(cos)):
            work.layouts[view] = _rows_per_slice(beam, cos[view], sin[view], tile) + 1
        work.sums[:] = 0
        cuts, count = _take(work)
        while count:
            vectors = ((beam.nz + 1) * cuts + LANES - 1) // LANES
            pitch = beam.size_z / cuts * beam.focal_rows  # over the depth: rows from slot to slot
            line = (beam.center_row, (beam.z - beam.size_z) * beam.focal_rows + pitch, pitch)
            work.slots[: AREA * 2 * vectors * LANES] = 0
            for group in range(0, count, GROUP):
                views = work.views[group : min(group + GROUP, count)]
                for member, view in enumerate(views):
                    work.taps[member] = tiles.plan_joseph(beam, cos[view], sin[view], tile, plan, member * AREA)
                    tiles.plan_depths(beam, cos[view], sin[view], tile, plan)
                    tiles.plan_sweeps(plan.inverse, plan.depth, line, beam.rows, LANES, vectors, plan, member * AREA)
                    _look_ahead(beam, cos, sin, tile, work, member, min(group + GROUP + member, count - 1))
                for column in range(AREA):  # outside the views, so that its slots stay in the nearest cache
                    for member, view in enumerate(views):
                        _fetch(lines, work.ahead, member, column)
                        taps = np.intp(element(work.taps, member))
                        sweep = (beam, plan, member * AREA + column, lines, view, work.slots, column * vectors)
                        # The common cases get constants, and so a loop of their own without branches.
                        if taps == 3:
                            _sum_rows(np.intp(3), *sweep)
                        elif taps == 4:
                            _sum_rows(np.intp(4), *sweep)
                        elif taps == 2:
                            _sum_rows(np.intp(2), *sweep)
                        elif taps:
                            _sum_rows(taps, *sweep)
            _turn(work, 2 * vectors * LANES)
            for z in range(beam.nz + 1):
                for cut in range(cuts):
                    slot = z * cuts + cut
                    slot += slot // LANES * LANES
                    _fold(work, slot, z, 1 - (cut + 1) / cuts)
                    _fold(work, slot, z + 1, (cut + 1) / cuts)
                    _fold(work, slot + LANES, z, 1 / cuts)
                    _fold(work, slot + LANES, z + 1, -1 / cuts)
            cuts, count = _take(work)
        _add_tile(volume, tile, work.sums)


@inline
def _sum_rows(taps: int, beam: Beam, plan: Plan, at: int, lines: Any, view: int, slots: Any, target: int) -> None:
    vector, position, end, step = tiles.sweep_at(plan, at)
    whole, part, fraction = ramp(position, step, iota())
    w0, w1, w2, w3 = weight_at(plan, at, 0), weight_at(plan, at, 1), weight_at(plan, at, 2), weight_at(plan, at, 3)
    source, stride = GAP + (view * beam.columns + element(plan.first, at)) * beam.stride, beam.stride
    slot, scale = (target + vector) * 2 * LANES, 1.0 / splat(float(step))
    while position < end:
        row = source + (position >> 32)
        window = fma(load(lines, row + stride), w1, load(lines, row) * w0)
        if taps > 2:
            window = fma(load(lines, row + 2 * stride), w2, window)
        if taps > 3:
            window = fma(load(lines, row + 3 * stride), w3, window)
            for tap in range(4, taps):
                window = fma(load(lines, row + tap * stride), weight_at(plan, at, tap), window)
        # A slot takes the nearest row below its top, if that is less than a step away.
        value = where(fraction < step - 2**31, permute(window, indices(whole, part, fraction)), 0.0)
        accumulate(slots, slot, value, 1.0)
        accumulate(slots, slot + LANES, value, fma(to_float(fraction), scale, scale * (ONE / 2)))
        slot += 2 * LANES
        position += LANES * step
        fraction += LANES * step


@kernel
def add_interpolated(
    beam: Beam, cos: Any, sin: Any, lines: Any, volume: Any, share: Any, plan: Plan, work: Work
) -> None:
    """As `add_adjoint`, for FDK. A slice has two slots, for the rows below and above it; a vector holds `pairs`."""
    line = (beam.center_row, beam.z * beam.focal_rows, beam.size_z * beam.focal_rows)
    for index in range(*share):
        tile = tiles.tile_at(beam, index)
        for view in range(len(cos)):
            work.layouts[view] = min((LANES - 2) / _rows_per_slice(beam, cos[view], sin[view], tile) + 1, LANES / 2)
        work.sums[:] = 0
        pairs, count = _take(work)
        while count:
            vectors = (beam.nz + pairs - 1) // pairs
            work.slots[: AREA * vectors * LANES] = 0
            for group in range(0, count, GROUP):
                views = work.views[group : min(group + GROUP, count)]
                for member, view in enumerate(views):
                    tiles.plan_linear(beam, cos[view], sin[view], tile, plan, member * AREA)
                    tiles.plan_depths(beam, cos[view], sin[view], tile, plan)
                    tiles.plan_sweeps(plan.inverse, plan.depth, line, beam.rows, pairs, vectors, plan, member * AREA)
                    _look_ahead(beam, cos, sin, tile, work, member, min(group + GROUP + member, count - 1))
                for column in range(AREA):
                    for member, view in enumerate(views):
                        _fetch(lines, work.ahead, member, column)
                        _interpolate(
                            pairs, beam, plan, member * AREA + column, lines, view, work.slots, column * vectors
                        )
            _turn(work, vectors * LANES)
            for z in range(beam.nz):
                for side in range(2):
                    _fold(work, z // pairs * LANES + z % pairs * 2 + side, z + 1, 1.0)
            pairs, count = _take(work)
        _add_tile(volume, tile, work.sums)


@inline
def _interpolate(pairs: int, beam: Beam, plan: Plan, at: int, lines: Any, view: int, slots: Any, target: int) -> None:
    w0, w1 = weight_at(plan, at, 0), weight_at(plan, at, 1)
    if w0 + w1 == 0:
        return
    vector, position, end, step = tiles.sweep_at(plan, at)
    lanes = floor(iota() * 0.5)
    whole, part, fraction = ramp(position, step, lanes)
    source, slot = GAP + (view * beam.columns + element(plan.first, at)) * beam.stride, (target + vector) * LANES
    upper = iota() - lanes * 2.0
    whole += to_int(upper)
    while position < end:
        row = source + (position >> 32)
        window = fma(load(lines, row), w0, load(lines, row + beam.stride) * w1)
        weight = fma(to_float(fraction), (upper - 0.5) * (2 / ONE), 0.5)
        accumulate(slots, slot, permute(window, indices(whole, part, fraction)), weight)
        slot += LANES
        position += pairs * step
        fraction += pairs * step


@inline
def _rows_per_slice(beam: Beam, cos: float, sin: float, tile: Tile) -> float:
    """The height of a slice's image at the tile's nearest corner, a little too high for rounding to matter."""
    y, x, height, width = tile
    nearest = tiles.depth_at(beam, cos, sin, y + (height - 1) * (cos < 0), x + (width - 1) * (sin > 0))
    return beam.size_z * beam.focal_rows / nearest * (1 + 1e-6)


@inline
def _take(work: Work) -> tuple[int, int]:
    """Take the next set of views. Returns their layout and their number."""
    layout = count = 0
    for view in range(len(work.layouts)):
        layout = layout or work.layouts[view]
        if layout and work.layouts[view] == layout:
            work.layouts[view], work.views[count] = 0, view
            count += 1
    return layout, count


@inline
def _look_ahead(beam: Beam, cos: Any, sin: Any, tile: Tile, work: Work, member: int, taken: int) -> None:
    (y, x, height, width), view = tile, work.views[taken]
    cos, sin = cos[view], sin[view]
    left = tiles.image_at(beam, cos, sin, y + (height - 1) * (sin < 0), x + (width - 1) * (cos < 0)) + beam.center
    right = tiles.image_at(beam, cos, sin, y + (height - 1) * (sin > 0), x + (width - 1) * (cos > 0)) + beam.center
    first, stop = max(int(left) - 1, 0), min(int(right) + 3, beam.columns)
    work.ahead[member, 0] = (view * beam.columns + first) * beam.stride
    work.ahead[member, 1] = -((first - stop) * beam.stride // (AREA * CACHE_LINE)) * CACHE_LINE


@inline
def _fetch(lines: Any, ahead: Any, member: int, column: int) -> None:
    """The processor can't foresee the jump to the next views, and would wait a sixth of the time for memory."""
    share = element(ahead, 2 * member + 1)
    at = element(ahead, 2 * member) + column * share
    stop = min(at + share, len(lines))
    while at < stop:
        prefetch(lines, at)
        at += CACHE_LINE


@inline
def _turn(work: Work, count: int) -> None:
    zero, area = np.intp(0), np.intp(AREA)  # not literals, for which numba would compile `transpose` anew
    tiles.transpose(work.slots, zero, count, area, count, work.across, zero, area)


@inline
def _fold(work: Work, slot: int, z: int, weight: float) -> None:
    for column in range(0, AREA, LANES):
        accumulate(work.sums, z * AREA + column, load(work.across, slot * AREA + column), weight)


@inline
def _add_tile(volume: Any, tile: Tile, sums: Any) -> None:
    y, x, height, width = tile
    for z in range(len(volume)):
        for iy in range(height):
            at = (z + 1) * AREA + iy * SIDE
            if width == SIDE == LANES:
                accumulate(volume, (z * volume.shape[1] + y + iy) * volume.shape[2] + x, load(sums, at), 1.0)
            else:
                for ix in range(width):
                    volume[z, y + iy, x + ix] += element(sums, at + ix)
