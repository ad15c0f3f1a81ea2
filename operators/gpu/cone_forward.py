"""Cone-beam projection. Threads lie along the rows, and one 64-bit load interpolates a voxel column at a row's height.

Heights are fractions of the `slices + 2` steps from -1.5 to `slices + 0.5`, so that clamping to [0, 1] ends in zeros.
The volume is stored as (voxel column, cell): the intercept and slope of each linear piece between two slices.
"""

import torch
import triton
import triton.language as tl

from operators.geometry import ConeBeam
from operators.gpu import bundles
from operators.gpu.plane import Plane
from operators.gpu.primitives import (
    advance,
    affine,
    block_indices,
    gather,
    gather_pairs,
    kernel,
    load_triple,
    nearest,
    saturate,
    store_pairs,
)

SINGLE, BUNDLED = bundles.Bundles(8, 8, 1, 16, 8, 16), bundles.Bundles(2, 8, 4, 8, 16, 8)


class Forward:
    def __init__(self, plane: Plane, secants: torch.Tensor) -> None:
        geometry, grid = plane.geometry, plane.grid
        assert isinstance(geometry, ConeBeam)
        self._plane, self._secants = plane, secants
        span = (grid.shape[0] + 2) * grid.voxel_size[0]
        self._rises = plane.upload(geometry.row_positions() / geometry.magnification / span)
        self._level = 0.5 - grid.offset[0] / span
        self._launch = BUNDLED if plane.voxel_in_columns > 1.4 and bundles.can_bundle(plane) else SINGLE

    def __call__(self, volumes: torch.Tensor) -> torch.Tensor:
        plane, launch, rows = self._plane, self._launch, len(self._rises)
        slices, ny, nx = plane.grid.shape
        pieces = volumes.new_empty(ny * nx + 1, slices + 3, dtype=torch.int64)
        result = volumes.new_empty(len(volumes), *plane.geometry.shape)
        tables = (*plane.rays, plane.cameras, self._rises, self._secants)
        for volume, out in zip(volumes, result, strict=True):
            _fit_pieces[triton.cdiv(len(pieces), 64), triton.cdiv(slices + 3, 32)](
                volume, pieces, slices, ny * nx, 64, 32
            )
            _project[launch.programs(plane, rows)](
                pieces,
                out,
                *tables,
                *plane.sizes,
                rows,
                slices + 2,
                self._level,
                pieces.element_size(),
                **launch._asdict(),
            )
        return result


@kernel
def _fit_pieces(
    volume: tl.tensor, pieces: tl.tensor, slices: tl.int32, area: tl.int32, VOXELS: tl.constexpr, CELLS: tl.constexpr
) -> None:
    voxel = tl.program_id(0) * VOXELS + tl.arange(0, VOXELS)[:, None]
    cell = tl.program_id(1) * CELLS + tl.arange(0, CELLS)[None, :]
    source = volume + (cell - 2).to(tl.int64) * area + voxel
    below = tl.load(source, (voxel < area) & (cell >= 2) & (cell < slices + 2), 0.0)
    rise = tl.load(source + area, (voxel < area) & (cell >= 1) & (cell < slices + 1), 0.0) - below
    target = pieces + voxel.to(tl.int64) * (slices + 3) + cell
    store_pairs(target, below + (0.5 - cell) * rise, (slices + 2) * rise, (voxel <= area) & (cell < slices + 3))


@triton.jit
def _sample(source: tl.tuple, voxel: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    pieces, piece_bytes, steps, ahead, rise, level = source
    height = saturate(tl.fma(rise, affine(ahead, x, y), level))
    column = advance(pieces, voxel, (steps + 1) * piece_bytes)
    intercept, slope = gather_pairs(advance(column, nearest(height, steps), piece_bytes))
    return tl.fma(height, slope, intercept)


@kernel
def _project(
    pieces: tl.tensor,
    out: tl.tensor,
    rays: tl.tensor,
    lengths: tl.tensor,
    cameras: tl.tensor,
    rises: tl.tensor,
    secants: tl.tensor,
    views: tl.int32,
    columns: tl.int32,
    ny: tl.int32,
    nx: tl.int32,
    rows: tl.int32,
    steps: tl.int32,
    level: tl.float32,
    piece_bytes: tl.int32,  # as a constant, it would become a shift and an addition
    VIEWS: tl.constexpr,
    BUNDLES: tl.constexpr,
    RAYS: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    view, first = bundles.locate(views, columns, VIEWS, BUNDLES, RAYS)
    row = tl.minimum(block_indices(DEEP, LANES)[None], rows - 1)
    source = (pieces, piece_bytes, steps, load_triple(cameras, 2 * view + 1), tl.load(rises + row), level)
    sums, column = bundles.integrate(_sample, source, rays, lengths, view, first, columns, ny, nx, RAYS, DEEP, LANES)
    pixel = row * columns + column
    target = out + view.to(tl.int64) * (rows * columns) + pixel
    # Stored flat, the sums need no reordering in shared memory, which would be taken from the cache.
    tl.store(target.ravel(), (sums * gather(secants + pixel)).ravel())
