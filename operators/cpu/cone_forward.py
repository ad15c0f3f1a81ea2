"""Cone-beam projection: resample each voxel column at the detector's rows, and add it to the columns that it meets."""

from typing import Any

import numpy as np

from operators.cpu import cone_tiles as tiles
from operators.cpu.cone_tiles import GAP, ONE, SIDE, Beam, Plan, accumulate, indices, ramp, sweep_at, weight_at
from pnp_runtime.kernels import inline, kernel
from pnp_runtime.vectors import LANES, element, fma, iota, load, permute, splat, to_float, where


@kernel
def project(beam: Beam, cos: Any, sin: Any, voxels: Any, lines: Any, tile_count: int, plan: Plan) -> None:
    """Add a few views to `lines`, flat (view, column, row), from `voxels`, flat (y, x, z)."""
    pitch = 1 / (beam.focal_rows * beam.size_z)  # times the depth: slices from row to row
    line, vectors = (-beam.z / beam.size_z, -beam.center_row * pitch, pitch), (beam.rows + LANES - 1) // LANES
    for index in range(tile_count):
        tile = y, x, height, width = tiles.tile_at(beam, index)
        for view in range(len(cos)):
            taps = tiles.plan_joseph(beam, cos[view], sin[view], tile, plan, np.intp(0))
            if not taps:
                continue
            tiles.plan_depths(beam, cos[view], sin[view], tile, plan)
            tiles.plan_sweeps(plan.depth, plan.inverse, line, beam.nz, LANES, vectors, plan, 0)
            for iy in range(height):
                for ix in range(width):
                    at, source = iy * SIDE + ix, GAP + ((y + iy) * beam.nx + x + ix) * (beam.nz + GAP)
                    column = (beam, plan, at, voxels, source, lines, view)
                    windows = np.intp(((LANES - 1) * sweep_at(plan, at)[3] >> 32) + 1) // LANES + 1
                    # The common cases get constants, and so a loop of their own without branches.
                    if windows == 1 and taps == 3:
                        _sweep(np.intp(3), np.intp(1), *column)
                    elif windows == 1 and taps == 4:
                        _sweep(np.intp(4), np.intp(1), *column)
                    elif windows == 1 and taps == 2:
                        _sweep(np.intp(2), np.intp(1), *column)
                    elif windows == 2 and taps == 2:
                        _sweep(np.intp(2), np.intp(2), *column)
                    else:
                        _sweep(taps, windows, *column)


@inline
def _sweep(
    taps: int, windows: int, beam: Beam, plan: Plan, at: int, voxels: Any, source: int, lines: Any, view: int
) -> None:
    """A vector of rows spans `windows` vectors of slices: one, unless slices are thinner than rows."""
    vector, position, end, step = sweep_at(plan, at)
    whole, part, fraction = ramp(position, step, iota())
    w0, w1, w2, w3 = weight_at(plan, at, 0), weight_at(plan, at, 1), weight_at(plan, at, 2), weight_at(plan, at, 3)
    row = GAP + (view * beam.columns + element(plan.first, at)) * beam.stride + vector * LANES
    while position < end:
        index, below, above = indices(whole, part, fraction), splat(0.0), splat(0.0)
        for window in range(windows):
            skip = window * LANES
            base = (position >> 32) + skip
            base = source + (min(max(base, -GAP), beam.nz) if windows > 1 else base)
            lower, upper = permute(load(voxels, base), index), permute(load(voxels, base + 1), index)
            below = where(index < skip, below, lower) if window else lower
            above = where(index < skip, above, upper) if window else upper
        value = fma(fma(to_float(fraction), 1 / ONE, 0.5), above - below, below)
        accumulate(lines, row, value, w0)
        accumulate(lines, row + beam.stride, value, w1)
        if taps > 2:
            accumulate(lines, row + 2 * beam.stride, value, w2)
        if taps > 3:
            accumulate(lines, row + 3 * beam.stride, value, w3)
            for tap in range(4, taps):
                accumulate(lines, row + tap * beam.stride, value, weight_at(plan, at, tap))
        row += LANES
        position += LANES * step
        fraction += LANES * step
