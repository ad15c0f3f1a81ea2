"""Cone-beam backprojection: the exact transpose, and FDK's interpolation.

A vector of slices would need rows from several vectors. So the lanes are slots, several to a slice, and packed so
that one load and one permute fill a vector. Slots are summed over the views, and only then folded into slices.
"""

from typing import Any

import numpy as np

from operators.cpu.cone_tiles import (
    AREA,
    GAP,
    ONE,
    SIDE,
    Beam,
    aligned_zeros,
    depth_at,
    helper,
    indices,
    joseph_taps,
    kernel,
    linear_taps,
    most_rows_per_slice,
    overlap,
    ramp,
    tile_at,
    transpose,
)
from pnp_runtime.vectors import LANES, element, floor, fma, iota, load, permute, store, to_float, to_int, where

GROUP = 4  # views that a voxel column takes while its slots are in the nearest cache


@kernel
def add_adjoint(beam: Beam, cos: Any, sin: Any, lines: Any, volume: Any, start: int, stop: int) -> None:
    """Add the transpose of `lines`, flat (view, column, row), to a range of tiles of `volume`.

    The interval between two slices is cut into `cuts` slots, so narrow that at most one row falls in each. A slot sums
    that row's value, and the value times how far below the slot's top the row fell.
    """
    first, weights = np.empty(GROUP * AREA, np.int32), np.empty((max(beam.columns, 4), GROUP * AREA), np.float32)
    layouts, views, taps = np.empty(len(cos), np.int32), np.empty(len(cos), np.int32), np.empty(GROUP, np.int32)
    for index in range(start, stop):
        tile = tile_at(beam, index)
        for view in range(len(cos)):
            layouts[view] = int(most_rows_per_slice(beam, cos[view], sin[view], tile)) + 1
        while True:
            cuts, count = _take(layouts, views)
            if not count:
                break
            vectors = ((beam.nz + 1) * cuts + LANES - 1) // LANES
            slots = aligned_zeros(AREA * 2 * vectors * LANES)  # (voxel column, vector, sum or moment, lane)
            for group in range(0, count, GROUP):
                members = min(GROUP, count - group)
                for member in range(members):
                    view = views[group + member]
                    taps[member] = joseph_taps(beam, cos[view], sin[view], tile, first, weights, member * AREA)
                _sum_rows(
                    beam, cos, sin, tile, views[group : group + members], taps, first, weights, lines, slots, cuts
                )
            sums, across = aligned_zeros((beam.nz + 2) * AREA), _across(slots)
            for slot in range((beam.nz + 1) * cuts):
                z, at = slot // cuts, slot + slot // LANES * LANES
                for column in range(0, AREA, LANES):
                    value, moment = load(across, at * AREA + column), load(across, (at + LANES) * AREA + column)
                    upper = (value * (slot - z * cuts + 1) - moment) * (1 / cuts)
                    _add(sums, z * AREA + column, value - upper)
                    _add(sums, (z + 1) * AREA + column, upper)
            _add_tile(volume, tile, sums, AREA)


@helper
def _sum_rows(
    beam: Beam,
    cos: Any,
    sin: Any,
    tile: Any,
    views: Any,
    counts: Any,
    first: Any,
    weights: Any,
    lines: Any,
    slots: Any,
    cuts: int,
) -> None:
    y, x, height, width = tile
    stride, vectors = beam.stride, len(slots) // (2 * AREA * LANES)
    pitch = beam.size_z / cuts * beam.focal_rows  # divided by the depth: rows from slot to slot
    level = (beam.z - beam.size_z) * beam.focal_rows + pitch  # likewise, from the central row to the first slot's top
    for iy in range(height):
        for ix in range(width):
            for member in range(len(views)):
                view, taps, at = element(views, member), element(counts, member), member * AREA + iy * SIDE + ix
                if not taps:
                    continue
                depth = depth_at(beam, cos[view], sin[view], y + iy, x + ix)
                low, high, position, step = _sweep(beam, depth, level, pitch, LANES, vectors)
                whole, part, fraction = ramp(position, step, iota())
                source = GAP + (view * beam.columns + element(first, at)) * stride
                target = (iy * SIDE + ix) * vectors * 2 * LANES
                w0, w1 = element(weights, at), element(weights, GROUP * AREA + at)
                w2, w3 = element(weights, 2 * GROUP * AREA + at), element(weights, 3 * GROUP * AREA + at)
                scale = depth * (1 / pitch)
                for vector in range(low, high):
                    row = source + (position >> 32)
                    window = load(lines, row) * w0
                    if taps > 1:
                        window = fma(load(lines, row + stride), w1, window)
                    if taps > 2:
                        window = fma(load(lines, row + 2 * stride), w2, window)
                    if taps > 3:
                        window = fma(load(lines, row + 3 * stride), w3, window)
                        for tap in range(4, taps):
                            weight = element(weights, tap * GROUP * AREA + at)
                            window = fma(load(lines, row + tap * stride), weight, window)
                    value = where(fraction < step - 2**31, permute(window, indices(whole, part, fraction)), 0.0)
                    slot = target + vector * 2 * LANES
                    _add(slots, slot, value)
                    below = fma(to_float(fraction), scale / ONE, scale / 2)
                    store(slots, slot + LANES, fma(value, below, load(slots, slot + LANES)))
                    position += LANES * step
                    fraction += LANES * step


@kernel
def add_interpolated(
    beam: Beam, cos: Any, sin: Any, lines: Any, volume: Any, start: int, stop: int, power: int
) -> None:
    """As `add_adjoint`, for FDK. A slice has two slots, for the rows below and above it; a vector holds `pairs`."""
    first, weights = np.empty(GROUP * AREA, np.int32), np.empty((2, GROUP * AREA), np.float32)
    layouts, views = np.empty(len(cos), np.int32), np.empty(len(cos), np.int32)
    for index in range(start, stop):
        tile = tile_at(beam, index)
        for view in range(len(cos)):
            layouts[view] = min((LANES - 2) / most_rows_per_slice(beam, cos[view], sin[view], tile) + 1, LANES / 2)
        while True:
            pairs, count = _take(layouts, views)
            if not count:
                break
            slots = aligned_zeros(AREA * ((beam.nz + pairs - 1) // pairs) * LANES)  # (voxel column, vector, lane)
            for group in range(0, count, GROUP):
                members = min(GROUP, count - group)
                for member in range(members):
                    view = views[group + member]
                    linear_taps(beam, cos[view], sin[view], tile, power, first, weights, member * AREA)
                _interpolate_rows(
                    beam, cos, sin, tile, views[group : group + members], first, weights, lines, slots, pairs
                )
            sums, across = aligned_zeros(beam.nz * AREA), _across(slots)
            for z in range(beam.nz):
                at = (z // pairs * LANES + z % pairs * 2) * AREA
                for column in range(0, AREA, LANES):
                    store(sums, z * AREA + column, load(across, at + column) + load(across, at + AREA + column))
            _add_tile(volume, tile, sums, 0)


@helper
def _interpolate_rows(
    beam: Beam, cos: Any, sin: Any, tile: Any, views: Any, first: Any, weights: Any, lines: Any, slots: Any, pairs: int
) -> None:
    y, x, height, width = tile
    vectors, lanes = len(slots) // (AREA * LANES), floor(iota() * 0.5)
    upper = iota() - lanes * 2.0
    pitch, level = beam.size_z * beam.focal_rows, beam.z * beam.focal_rows
    for iy in range(height):
        for ix in range(width):
            for member in range(len(views)):
                view, at = element(views, member), member * AREA + iy * SIDE + ix
                w0, w1 = element(weights, at), element(weights, GROUP * AREA + at)
                if w0 + w1 == 0:
                    continue
                depth = depth_at(beam, cos[view], sin[view], y + iy, x + ix)
                low, high, position, step = _sweep(beam, depth, level, pitch, pairs, vectors)
                whole, part, fraction = ramp(position, step, lanes)
                whole += to_int(upper)
                source = GAP + (view * beam.columns + element(first, at)) * beam.stride
                target = (iy * SIDE + ix) * vectors * LANES
                for vector in range(low, high):
                    row = source + (position >> 32)
                    window = fma(load(lines, row), w0, load(lines, row + beam.stride) * w1)
                    weight = fma(to_float(fraction), (upper - 0.5) * (2 / ONE), 0.5)
                    slot = target + vector * LANES
                    store(slots, slot, fma(permute(window, indices(whole, part, fraction)), weight, load(slots, slot)))
                    position += pairs * step
                    fraction += pairs * step


@helper
def _sweep(beam: Beam, depth: float, level: float, pitch: float, steps: int, vectors: int) -> tuple[int, int, int, int]:
    """The range of vectors that see the detector; the first one's row and the step, in fixed point."""
    scale = 1 / (pitch * steps)
    bottom, top = (
        ((-1 - beam.center_row) * depth - level) * scale,
        ((beam.rows - beam.center_row) * depth - level) * scale,
    )
    low, high = overlap(bottom + 1 / steps, top, vectors)
    inverse = ONE / depth
    step = int(pitch * inverse)
    return low, high, int(beam.center_row * ONE + level * inverse) + low * steps * step, step


@helper
def _take(layouts: Any, views: Any) -> tuple[int, int]:
    """Move the views that share a layout to `views`, zeroing their entries. Returns the layout and their number."""
    layout = count = 0
    for view in range(len(layouts)):
        layout = layout or layouts[view]
        if layout and layouts[view] == layout:
            layouts[view], views[count] = 0, view
            count += 1
    return layout, count


@helper
def _across(slots: Any) -> Any:
    """(voxel column, slot) as (slot, voxel column)."""
    across, count = np.empty(len(slots), np.float32), len(slots) // AREA
    transpose(slots, np.intp(0), count, np.intp(AREA), count, across, np.intp(0), np.intp(AREA))
    return across


@helper
def _add(values: Any, at: int, vector: Any) -> None:
    store(values, at, load(values, at) + vector)


@helper
def _add_tile(volume: Any, tile: Any, sums: Any, start: int) -> None:
    y, x, height, width = tile
    for z in range(len(volume)):
        for iy in range(height):
            for ix in range(width):
                volume[z, y + iy, x + ix] += element(sums, start + z * AREA + iy * SIDE + ix)
