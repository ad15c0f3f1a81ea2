"""The transpose of cone-beam projection. Each thread keeps a stretch of one voxel column in registers.

The rows that pass between two slices (a cell) give them their sum, split by their first moment. Both are tabulated for
each first row and count, so a cell takes one 64-bit load for each detector column, however many rows it holds.

The table is (view, first row, count, column). `most` empty rows go before the detector's, and places along the rows are
fractions of them all, so that a cell which is clamped to [0, 1] holds nothing.
"""

import math

import numpy as np
import torch
import triton
import triton.language as tl

from operators.gpu import tiles
from operators.gpu.plane import SPARE_RAYS, Plane
from operators.gpu.primitives import advance, gather_pairs, kernel, nearest, saturate, store_pairs

LAUNCH = tiles.Tiles(8, 8, 16, 1, 2)
TABLE_BYTES = 2**29  # unless one view takes more


def table_shape(plane: Plane) -> tuple[int, int, int]:
    """Of one view."""
    (_, rows, columns), (_, ny, nx), depths = plane.geometry.shape, plane.grid.shape, plane.depths()
    closest = (depths[:, 2] - np.abs(depths[:, :2]) @ [(nx - 1) / 2, (ny - 1) / 2]).min()
    most = int(plane.slice_in_rows / closest + 0.01) + 1
    width = columns + SPARE_RAYS
    pitch = width + (4 - width) % 16  # so that neighbouring rows and counts fall in different banks of the cache
    return rows + most + 1, most + 1, pitch


class Adjoint:
    def __init__(self, plane: Plane, secants: torch.Tensor) -> None:
        self._plane, self._secants, self._shape = plane, secants, table_shape(plane)
        views, places, most = plane.geometry.views, self._shape[0] - 1, self._shape[1] - 1
        level = (plane.geometry.center_row + most + 0.5) / places
        self._placing = (plane.first_slice - 1, plane.slice_in_rows / places, level)
        groups = triton.cdiv(views, max(1, TABLE_BYTES // (8 * math.prod(self._shape))))
        self._group = triton.cdiv(views, groups)
        self._taps = min(max(2, int(1.8 * plane.voxel_in_columns)), SPARE_RAYS)

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        plane, (views, rows, columns), (slices, ny, nx) = self._plane, batch.shape[1:], self._plane.grid.shape
        (rays, lengths), most = plane.rays, self._shape[1] - 1
        layout, programs = (rows + most, most, self._shape[2]), LAUNCH.programs(plane, slices + 1)
        table = batch.new_zeros(self._group, *self._shape, dtype=torch.int64)
        result, seams = batch.new_zeros(len(batch), slices, ny, nx), batch.new_zeros(len(batch), programs[1], ny, nx)
        for projections, out, seam in zip(batch, result, seams, strict=True):
            for start in range(0, views, self._group):
                part = projections[start : start + self._group]
                blocks = (triton.cdiv(columns, 64) * len(part), triton.cdiv(rows + most, 8))
                _tabulate[blocks](part, table, lengths, self._secants, start, columns, *layout, 8, 64)
                _gather[programs](
                    *(table, out, seam, rays, plane.cameras, start, len(part), columns, ny, nx, slices),
                    *(*layout, *self._placing, self._taps),
                    **LAUNCH._asdict(),
                )
        result[:, LAUNCH.DEEP - 1 :: LAUNCH.DEEP] += seams[:, 1:]
        return result


@kernel
def _tabulate(
    projections: tl.tensor,
    table: tl.tensor,
    lengths: tl.tensor,
    secants: tl.tensor,
    start: tl.int32,
    columns: tl.int32,
    places: tl.int32,
    most: tl.int32,
    pitch: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across, rows = tl.cdiv(columns, COLUMNS), places - most
    view = (tl.program_id(0) // across).to(tl.int64)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    length = tl.load(lengths + (start + view) * columns + column, column < columns, 0.0)
    entry = table + (view * (places + 1) + first) * (most + 1) * pitch + column
    total, moment = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(most):
        row = first + step - most
        pixel, measured = row * columns + column, (column < columns) & (row >= 0) & (row < rows)
        value = tl.load(projections + view * rows * columns + pixel, measured, 0.0)
        value *= tl.load(secants + pixel, measured, 0.0) * length
        total += value
        moment += value * ((first + step + 0.5) / places)
        store_pairs(entry + (step + 1) * pitch, total, moment, (column < columns) & (first < places))


@triton.jit
def _add_column(sums: tl.tuple, entries: tl.tensor, weight: tl.tensor, floor: tl.tensor, depth: tl.tensor) -> tl.tuple:
    total, moment = gather_pairs(entries)
    return tl.fma(weight, total, sums[0]), tl.fma(weight * depth, tl.fma(-floor, total, moment), sums[1])


@kernel
def _gather(
    table: tl.tensor,
    out: tl.tensor,
    seams: tl.tensor,
    rays: tl.tensor,
    cameras: tl.tensor,
    start: tl.int32,
    views: tl.int32,
    columns: tl.int32,
    ny: tl.int32,
    nx: tl.int32,
    slices: tl.int32,
    places: tl.int32,
    most: tl.int32,
    pitch: tl.int32,
    bottom: tl.float32,  # the first cell's floor, in slices above the source
    thickness: tl.float32,  # of a cell on the axis, as a fraction of the places
    level: tl.float32,  # the place that is level with the source
    TAPS: tl.constexpr,  # columns that nearly every shadow has
    HIGH: tl.constexpr,
    WIDE: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    voxel, inside, x, y = tiles.locate(ny, nx, HIGH, WIDE)
    cell, lowest = tl.arange(0, DEEP)[:, None, None], tl.program_id(1) * DEEP
    sums = tl.zeros((DEEP, HIGH * WIDE, LANES), tl.float32), tl.zeros((DEEP, HIGH * WIDE, LANES), tl.float32)
    for view in range(start, start + views):
        first, count, depth = tiles.shadow(cameras, view, x, y, columns)
        # A cell's ceiling must round exactly as the next one's floor does, in the next program too.
        step = thickness / depth
        base, top = tl.fma(lowest + bottom, step, level), tl.fma(lowest + DEEP + bottom, step, level)
        floor = saturate(tl.fma(cell.to(tl.float32), step, base))
        ceiling = saturate(tl.where(cell == DEEP - 1, top, tl.fma(cell + 1.0, step, base)))
        line = nearest(floor, places) * most + nearest(ceiling, places)  # first row x (most + 1) + count
        origin = table + tl.cast(view - start, tl.int64) * (places + 1) * (most + 1) * pitch + first
        shadow, taps = rays + 3 * (view * columns + first), tl.max(count)
        entries = advance(origin, line, 8 * pitch)
        for tap in tl.static_range(TAPS):
            sums = _add_column(sums, entries + tap, tiles.weight(shadow, tap, count, x, y), floor, depth)
        for extra in range(TAPS, taps):
            weight = tiles.weight(shadow, extra, count, x, y)
            sums = _add_column(sums, advance(origin + extra, line, 8 * pitch), weight, floor, depth)

    # No two programs add to one address, so results repeat to the bit: the slice below the stretch goes to `seams`.
    upper, area, above = sums[1] / thickness, tl.cast(ny * nx, tl.int64), lowest + cell
    below = tl.where(cell == 0, seams + tl.program_id(1) * area, out + (above - 1) * area)
    tl.atomic_add(below + voxel, sums[0] - upper, inside & (above <= slices), sem="relaxed")
    tl.debug_barrier()
    tl.atomic_add(out + above * area + voxel, upper, inside & (above < slices), sem="relaxed")
