"""Cone-beam projection: resample each voxel column at the detector's rows, and add it to the columns that it meets."""

from typing import Any

import numpy as np

from operators.cpu.cone_tiles import (
    AREA,
    GAP,
    ONE,
    SIDE,
    Beam,
    depth_at,
    helper,
    indices,
    joseph_taps,
    kernel,
    overlap,
    ramp,
    tile_at,
)
from pnp_runtime.vectors import LANES, element, fma, iota, load, permute, splat, store, to_float, where


@kernel
def project(beam: Beam, cos: Any, sin: Any, voxels: Any, lines: Any, tiles: int) -> None:
    """Add a few views to `lines`, flat (view, column, row). `voxels` is flat (y, x, z), with GAP zeros between lines."""
    first, weights = np.empty(AREA, np.int32), np.empty((max(beam.columns, 4), AREA), np.float32)
    for index in range(tiles):
        tile = tile_at(beam, index)
        for view in range(len(cos)):
            taps = joseph_taps(beam, cos[view], sin[view], tile, first, weights, 0)
            if taps:
                _project_tile(beam, cos[view], sin[view], tile, taps, first, weights, voxels, lines, view)


@helper
def _project_tile(
    beam: Beam,
    cos: float,
    sin: float,
    tile: Any,
    taps: int,
    first: Any,
    weights: Any,
    voxels: Any,
    lines: Any,
    view: int,
) -> None:
    y, x, height, width = tile
    stride, vectors = beam.stride, (beam.rows + LANES - 1) // LANES
    slope, level = 1 / (beam.focal_rows * beam.size_z), -beam.z / beam.size_z  # `level` is the source's slice
    middle, bottom, top = beam.center_row / LANES, (-1 - level) / slope / LANES, (beam.nz - level) / slope / LANES
    for iy in range(height):
        for ix in range(width):
            at, depth = iy * SIDE + ix, depth_at(beam, cos, sin, y + iy, x + ix)
            inverse = 1 / depth
            low, high = overlap(middle + bottom * inverse, middle + top * inverse, vectors)
            step = int(depth * (slope * ONE))
            position = int(level * ONE - beam.center_row * depth * (slope * ONE)) + low * LANES * step
            whole, part, fraction = ramp(position, step, iota())
            source = GAP + ((y + iy) * beam.nx + x + ix) * (beam.nz + GAP)
            target = GAP + (view * beam.columns + element(first, at)) * stride
            w0, w1 = element(weights, at), element(weights, AREA + at)
            w2, w3 = element(weights, 2 * AREA + at), element(weights, 3 * AREA + at)
            span = ((LANES - 1) * step >> 32) + 1  # the highest index in a vector
            for vector in range(low, high):
                base, index = position >> 32, indices(whole, part, fraction)
                if span < LANES:
                    below = permute(load(voxels, source + base), index)
                    above = permute(load(voxels, source + base + 1), index)
                else:  # slices thinner than rows: a vector of rows spans several of slices
                    below = above = splat(0.0)
                    for skip in range(0, span + 1, LANES):
                        window = source + min(max(base + skip, -GAP), beam.nz)
                        below = where(index < skip, below, permute(load(voxels, window), index))
                        above = where(index < skip, above, permute(load(voxels, window + 1), index))
                value = fma(fma(to_float(fraction), 1 / ONE, 0.5), above - below, below)
                row = target + vector * LANES
                _add(lines, row, value, w0)
                if taps > 1:
                    _add(lines, row + stride, value, w1)
                if taps > 2:
                    _add(lines, row + 2 * stride, value, w2)
                if taps > 3:
                    _add(lines, row + 3 * stride, value, w3)
                    for tap in range(4, taps):
                        _add(lines, row + tap * stride, value, element(weights, tap * AREA + at))
                position += LANES * step
                fraction += LANES * step


@helper
def _add(lines: Any, at: int, value: Any, weight: float) -> None:
    store(lines, at, fma(value, weight, load(lines, at)))
