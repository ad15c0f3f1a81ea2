"""The forward direction in the plane: bundles of neighbouring rays cross the grid, one line of voxels at a time.

The rays of a bundle share each voxel that is loaded. A program's bundles come from neighbouring views and columns, so
they share it in the cache too. Blocks are (ray in the bundle, row, bundle, row), as `block_indices` orders the rows.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from operators.geometry import DivergentBeam
from operators.gpu.plane import Plane
from operators.gpu.primitives import affine, hat, load_triple


class Bundles(NamedTuple):
    """One program's share of the projections: VIEWS x BUNDLES x RAYS rays in the plane, by DEEP x LANES rows."""

    VIEWS: int
    BUNDLES: int
    RAYS: int
    DEEP: int
    LANES: int
    num_warps: int
    maxnreg: int = 128

    def programs(self, plane: Plane, rows: int) -> tuple[int, int]:
        views, columns, _, _ = plane.sizes
        across = triton.cdiv(views, self.VIEWS) * triton.cdiv(columns, self.BUNDLES * self.RAYS)
        return across, triton.cdiv(rows, self.DEEP * self.LANES)


def can_bundle(plane: Plane) -> bool:
    """Whether neighbouring rays are so nearly parallel that they can cross the same lines of voxels."""
    geometry, sizes = plane.geometry, plane.grid.voxel_size[1:]
    if not isinstance(geometry, DivergentBeam):
        return True
    return bool(geometry.pixel_size[1] / geometry.source_to_detector * np.max(sizes) / np.min(sizes) < 0.04)


@triton.jit
def locate(
    views: tl.tensor, columns: tl.tensor, VIEWS: tl.constexpr, BUNDLES: tl.constexpr, RAYS: tl.constexpr
) -> tl.tuple:
    """Each bundle's view and first column. Spare bundles repeat the last, and store the same values again."""
    across = tl.cdiv(columns, BUNDLES * RAYS)
    bundle = tl.arange(0, VIEWS * BUNDLES)[None, None, :, None]
    view = tl.minimum(tl.program_id(0) // across * VIEWS + bundle // BUNDLES, views - 1)
    return view, tl.minimum(tl.program_id(0) % across * BUNDLES + bundle % BUNDLES, (columns - 1) // RAYS) * RAYS


@triton.jit
def _path(ray: tl.tuple, lines_in_y: tl.tensor, lines: tl.tensor, cells: tl.tensor) -> tl.tuple:
    """On line i the ray touches the voxels that are less than `reach` from the index `slope * i + start`."""
    inverse = 1 / tl.where(lines_in_y, ray[0], ray[1])
    slope = -tl.where(lines_in_y, ray[1], ray[0]) * inverse
    start = (cells - 1) * 0.5 - ray[2] * inverse - slope * (lines - 1) * 0.5
    reach = tl.abs(inverse)
    run = 1 / tl.where(tl.abs(slope) < 1e-6, 1e-6, slope)
    low, high = (-reach - 1 - start) * run, (cells + reach - start) * run
    return slope, start, reach, tl.minimum(low, high), tl.maximum(low, high)


@triton.jit
def integrate(
    SAMPLE: tl.constexpr,
    source: tl.tuple,
    rays: tl.tensor,
    lengths: tl.tensor,
    view: tl.tensor,
    first_column: tl.tensor,
    columns: tl.tensor,
    ny: tl.tensor,
    nx: tl.tensor,
    RAYS: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """The line integrals in the plane, and their columns (the last one again, past the detector).

    `SAMPLE(source, voxel, x, y)` gives a voxel's value for each row. Voxel `ny * nx` is outside, and must give zeros.
    """
    column = tl.minimum(first_column + tl.arange(0, RAYS)[:, None, None, None], columns - 1)
    ray = load_triple(rays, view * columns + column)
    left = load_triple(rays, view * columns + first_column)
    right = load_triple(rays, view * columns + tl.minimum(first_column + RAYS - 1, columns - 1))
    lines_in_y = tl.abs(left[0]) >= tl.abs(left[1])
    lines, cells = tl.where(lines_in_y, ny, nx), tl.where(lines_in_y, nx, ny)
    slope_l, start_l, reach_l, enter_l, leave_l = _path(left, lines_in_y, lines, cells)
    slope_r, start_r, reach_r, enter_r, leave_r = _path(right, lines_in_y, lines, cells)
    enter = tl.min(tl.minimum(tl.maximum(tl.minimum(enter_l, enter_r), 0), lines)).to(tl.int32)
    leave = tl.max(tl.minimum(tl.maximum(tl.maximum(leave_l, leave_r) + 1, 0), lines)).to(tl.int32)

    # The widest bundle's width is convex in the line, so the chord between its two ends bounds it.
    margins = 2 * tl.maximum(reach_l, reach_r)
    width = tl.max(tl.abs(start_l - start_r + (slope_l - slope_r) * enter) + margins)
    growth = (tl.max(tl.abs(start_l - start_r + (slope_l - slope_r) * leave) + margins) - width) / (
        leave - enter + 1e-6
    )

    sums = tl.zeros((RAYS, DEEP, view.numel, LANES), tl.float32)
    for line in range(enter, leave):
        edge, voxels = slope_l * line + (start_l - reach_l), 2
        if RAYS > 1:
            edge = tl.minimum(edge, slope_r * line + (start_r - reach_r))
            voxels = tl.ceil(width + growth * (line - enter)).to(tl.int32)
        first = tl.floor(edge).to(tl.int32) + 1
        for step in tl.range(0, voxels, loop_unroll_factor=2 if RAYS == 1 else 1):
            ix, iy = tl.where(lines_in_y, first + step, line), tl.where(lines_in_y, line, first + step)
            voxel = tl.where((ix.to(tl.uint32) < nx) & (iy.to(tl.uint32) < ny), iy * nx + ix, ny * nx)
            x, y = ix - (nx - 1) * 0.5, iy - (ny - 1) * 0.5
            sums += hat(affine(ray, x, y)) * SAMPLE(source, voxel, x, y)
    return sums * tl.load(lengths + view * columns + column), column
