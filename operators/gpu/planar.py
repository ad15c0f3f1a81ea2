"""Parallel and fan beam. All slices of a batch have the same weights, so they lie innermost and are loaded in runs."""

import torch
import triton
import triton.language as tl

from operators.gpu import bundles, tiles
from operators.gpu.bundles import Bundles
from operators.gpu.plane import SPARE_RAYS, Plane
from operators.gpu.primitives import block_indices, kernel
from operators.gpu.tiles import Tiles

# By the length of a run: the forward launches for narrow and for wide voxels, and the backward launch.
LAUNCHES = {
    1: (Bundles(4, 32, 1, 1, 1, 4), Bundles(4, 32, 4, 1, 1, 4), Tiles(8, 16, 1, 1, 4)),
    16: (Bundles(4, 16, 1, 2, 8, 4), Bundles(2, 16, 2, 1, 16, 4), Tiles(8, 8, 2, 8, 4)),
    64: (Bundles(4, 16, 1, 2, 32, 16), Bundles(2, 16, 2, 2, 32, 8, 64), Tiles(8, 8, 4, 16, 8, 64)),
    128: (Bundles(8, 8, 1, 4, 32, 16, 64), Bundles(8, 8, 1, 4, 32, 16, 64), Tiles(4, 8, 4, 32, 8, 64)),
}


def _run(slices: int) -> int:
    """The cheapest length of run, if working out a weight costs as much as applying it to 24 slices."""
    return min(LAUNCHES, key=lambda run: triton.cdiv(slices, run) * (run + 24)) if slices > 2 else 1


class Kernels:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        plane, slices = self._plane, len(volume) * volume.shape[1]
        single, bundled, _ = LAUNCHES[_run(slices)]
        launch = bundled if plane.voxel_in_columns > 1.4 and bundles.can_bundle(plane) else single
        runs = _interleaved(volume.flatten(2)[:, None], None, 1)
        out = volume.new_empty(len(volume), *plane.geometry.shape)
        _forward[launch.programs(plane, slices)](
            runs, out, *plane.rays, *plane.sizes, volume.shape[1], slices, **launch._asdict()
        )
        return out

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        rays, lengths = self._plane.rays
        return self._gather(_adjoint, projections, lengths, rays)

    def backproject(self, filtered: torch.Tensor, distance_power: int) -> torch.Tensor:
        return self._gather(_backproject, filtered, None, distance_power)

    def _gather(
        self, function: triton.JITFunction, projections: torch.Tensor, scale: torch.Tensor | None, weighting: object
    ) -> torch.Tensor:
        plane, (batch, _, rows, columns) = self._plane, projections.shape
        launch = LAUNCHES[_run(batch * rows)][2]
        runs = _interleaved(projections, scale, columns + SPARE_RAYS)
        out = projections.new_empty(batch, *plane.grid.shape)
        function[launch.programs(plane, batch * rows)](
            runs, out, plane.cameras, weighting, *plane.sizes, batch * rows, runs.shape[1], **launch._asdict()
        )
        return out


def _interleaved(values: torch.Tensor, scale: torch.Tensor | None, spare: int) -> torch.Tensor:
    """(batch, view, row, column) x `scale` as (run, view x column + `spare`, batch x row in the run), padded with 0."""
    batch, views, rows, columns = values.shape
    run, items = _run(batch * rows), views * columns + spare
    runs = values.new_empty(triton.cdiv(batch * rows, run), items, run)
    block = max(32, 1024 // run)
    _interleave[triton.cdiv(items, block), len(runs)](
        values, scale, runs, views, rows, columns, batch * rows, items, block, run
    )
    return runs


@triton.jit
def _position(
    slice_: tl.tensor, view: tl.tensor, column: tl.tensor, views: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """In (batch, view, row, column), where `slice_` counts the rows of the whole batch."""
    return (((slice_ // rows).to(tl.int64) * views + view) * rows + slice_ % rows) * columns + column


@kernel
def _interleave(
    values: tl.tensor,
    scale: tl.tensor,
    runs: tl.tensor,
    views: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    slices: tl.int32,
    items: tl.int32,
    BLOCK: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    item, lane = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :], tl.arange(0, RUN)[:, None]
    slice_, measured = tl.program_id(1) * RUN + lane, item < views * columns
    source = values + _position(slice_, item // columns, item % columns, views, rows, columns)
    block = tl.load(source.ravel(), (measured & (slice_ < slices)).ravel(), 0.0).reshape(RUN, BLOCK)
    if scale is not None:
        block *= tl.load(scale + item, measured, 0.0)
    tl.store(runs + (tl.program_id(1).to(tl.int64) * items + item) * RUN + lane, block, item < items)


@triton.jit
def _load_runs(
    runs: tl.tensor, items: tl.tensor, item: tl.tensor, DEEP: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """(DEEP, item, LANES): this program's run of each item."""
    runs += tl.program_id(1).to(tl.int64) * items * (DEEP * LANES)
    part = (item.reshape(1, item.numel).to(tl.int64) * DEEP + tl.arange(0, DEEP)[:, None]).ravel()
    return tl.load(runs + part[:, None] * LANES + tl.arange(0, LANES)[None, :]).reshape(DEEP, item.numel, LANES)


@triton.jit
def _sample(source: tl.tuple, voxel: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    runs, items, slice_ = source
    values = _load_runs(runs, items, voxel, slice_.shape[1], slice_.shape[3])
    return values.reshape(1, slice_.shape[1], voxel.numel, slice_.shape[3])


@kernel
def _forward(
    runs: tl.tensor,
    out: tl.tensor,
    rays: tl.tensor,
    lengths: tl.tensor,
    views: tl.int32,
    columns: tl.int32,
    ny: tl.int32,
    nx: tl.int32,
    rows: tl.int32,
    slices: tl.int32,
    VIEWS: tl.constexpr,
    BUNDLES: tl.constexpr,
    RAYS: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    view, first = bundles.locate(views, columns, VIEWS, BUNDLES, RAYS)
    slice_ = block_indices(DEEP, LANES)[None]
    sums, column = bundles.integrate(
        _sample, (runs, ny * nx + 1, slice_), rays, lengths, view, first, columns, ny, nx, RAYS, DEEP, LANES
    )
    tl.store(out + _position(slice_, view, column, views, rows, columns), sums, slice_ < slices)


@kernel
def _adjoint(
    runs: tl.tensor,
    out: tl.tensor,
    cameras: tl.tensor,
    rays: tl.tensor,
    views: tl.int32,
    columns: tl.int32,
    ny: tl.int32,
    nx: tl.int32,
    slices: tl.int32,
    items: tl.int32,
    HIGH: tl.constexpr,
    WIDE: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    voxel, inside, x, y = tiles.locate(ny, nx, HIGH, WIDE)
    sums = tl.zeros((DEEP, HIGH * WIDE, LANES), tl.float32)
    for view in range(views):
        first, count, _ = tiles.shadow(cameras, view, x, y, columns)
        first += view * columns
        for tap in tl.range(0, tl.max(count), loop_unroll_factor=2):
            values = _load_runs(runs + tap * DEEP * LANES, items, first, DEEP, LANES)
            sums += tiles.weight(rays + 3 * first, tap, count, x, y) * values
    slice_ = block_indices(DEEP, LANES)
    tl.store(out + slice_.to(tl.int64) * (ny * nx) + voxel, sums, inside & (slice_ < slices))


@kernel
def _backproject(
    runs: tl.tensor,
    out: tl.tensor,
    cameras: tl.tensor,
    power: tl.int32,
    views: tl.int32,
    columns: tl.int32,
    ny: tl.int32,
    nx: tl.int32,
    slices: tl.int32,
    items: tl.int32,
    HIGH: tl.constexpr,
    WIDE: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    voxel, inside, x, y = tiles.locate(ny, nx, HIGH, WIDE)
    sums = tl.zeros((DEEP, HIGH * WIDE, LANES), tl.float32)
    for view in range(views):
        column, left, right, _ = tiles.neighbours(cameras, view, x, y, columns, power)
        sums += left * _load_runs(runs, items, view * columns + column, DEEP, LANES)
        sums += right * _load_runs(runs + DEEP * LANES, items, view * columns + column, DEEP, LANES)
    slice_ = block_indices(DEEP, LANES)
    tl.store(out + slice_.to(tl.int64) * (ny * nx) + voxel, sums, inside & (slice_ < slices))
