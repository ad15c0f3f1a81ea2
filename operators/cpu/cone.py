"""Circular cone beam on the CPU: lays the arrays out for the kernels, and shares the work among threads."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch

from operators.cpu.cone_back import Work, add_adjoint, add_interpolated
from operators.cpu.cone_forward import project
from operators.cpu.cone_tiles import AREA, GAP, GROUP, SIDE, Beam, empty_plan, transpose
from operators.geometry import ConeBeam
from operators.grid import Grid
from operators.rays import plane_rays, secants
from pnp_runtime.kernels import aligned, kernel
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES, load, store

_VIEWS = 8  # projected in one pass over the volume
_SLICES = 256  # backprojected at a time, so that a tile's sums stay in cache
_TILES = 8  # in one task
_CHUNK = 2**26  # samples of the projections that are laid out at a time


class ConeProjector:
    """The model of `operators.rays` and its transpose. Results do not depend on the number of threads."""

    exact_adjoint = True

    def __init__(self, geometry: ConeBeam, grid: Grid) -> None:
        in_plane = np.hypot(geometry.column_positions(), geometry.source_to_detector) / geometry.pixel_size[1]
        length = plane_rays(geometry, grid).length  # and the kernels' reach is area * in_plane / length
        scale = (length**2 / (grid.voxel_size[1] * grid.voxel_size[2] * in_plane)).astype(np.float32, order="C")
        self._whole = _WeightedScan(geometry, grid, scale)
        self._slabs = [_WeightedScan(geometry, slab, scale) for slab in _slabs(grid)]

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        projections = np.zeros((len(volume), *self._whole.shape), np.float32)
        for source, target in zip(volume.numpy(), projections, strict=True):
            self._whole.project(source.ravel(), target)
        return torch.from_numpy(projections)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        return _backproject(add_adjoint, self._slabs, projections)


projector = ConeProjector


def backproject(geometry: ConeBeam, grid: Grid, filtered: torch.Tensor) -> torch.Tensor:
    """FDK's backprojection, as `operators.backends.backproject` describes it."""
    slabs = [_Scan(geometry, slab) for slab in _slabs(grid)]
    return _backproject(add_interpolated, slabs, filtered)


def _slabs(grid: Grid) -> list[Grid]:
    parts = np.array_split(np.arange(grid.shape[0]), ceil(grid.shape[0] / _SLICES))
    return [grid.slab(int(part[0]), int(part[-1]) + 1) for part in parts]


def _backproject(add: Callable[..., None], slabs: Any, projections: torch.Tensor) -> torch.Tensor:
    ends = np.cumsum([slab.beam.nz for slab in slabs])
    volumes = np.zeros((len(projections), ends[-1], slabs[0].beam.ny, slabs[0].beam.nx), np.float32)
    for source, volume in zip(projections.numpy(), volumes, strict=True):
        for slab, slices in zip(slabs, np.split(volume, ends[:-1]), strict=True):
            slab.backproject(add, source, slices)
    return torch.from_numpy(volumes)


class _Scan:
    """A scan as the kernels take it, cut to the rows that can see the grid."""

    def __init__(self, geometry: ConeBeam, grid: Grid) -> None:
        self.shape, self.cos, self.sin = geometry.shape, np.cos(geometry.angles), np.sin(geometry.angles)
        (nz, ny, nx), (rows, columns) = grid.shape, geometry.detector_shape
        z, y, x = (grid.coordinates(axis) for axis in range(3))
        focal_rows, focal_columns = (geometry.source_to_detector / pitch for pitch in geometry.pixel_size)
        depths = geometry.source_to_axis + np.hypot(np.abs(x).max(), np.abs(y).max()) * np.array([[-1], [1]])
        seen = geometry.center_row + (z[[0, -1]] + np.array([-1, 1]) * grid.voxel_size[0]) * focal_rows / depths
        low = int(np.clip(seen.min(), 0, rows - 1))
        self.rows = slice(low, int(np.clip(seen.max() + 2, low + 1, rows)))
        rows, columns = self.rows.stop - low, max(columns, 2)
        stride = ceil(rows / LANES) * LANES + GAP
        scan = (geometry.source_to_axis, focal_columns, focal_rows, geometry.center, geometry.center_row - low)
        lengths = map(float, (*scan, x[0], y[0], z[0], *grid.voxel_size[::-1]))
        self.beam = Beam._make((*lengths, nx, ny, nz, columns, rows, stride))
        self.tiles, self.view_size = ceil(ny / SIDE) * ceil(nx / SIDE), columns * stride
        cuts = int(grid.voxel_size[0] * focal_rows / depths.min() * 1.001) + 1  # where the source is nearest
        self._slots = AREA * 2 * ((nz + 1) * cuts + LANES)  # room for either kernel

    def weigh(self, lines: Any, start: int, view: int) -> None:
        """Scale the lines of one view. FDK's are weighted already."""

    def backproject(self, add: Callable[..., None], projections: Any, volume: Any) -> None:
        """Run a kernel of `cone_back` on chunks of views."""
        beam, views, columns = self.beam, len(projections), self.shape[2]
        count = ceil(views / ceil(views * self.view_size / _CHUNK))
        lines = aligned(np.zeros, GAP + count * self.view_size)

        def lay_out(first: int, index: int) -> None:
            start, rows = GAP + index * self.view_size, projections[first + index, self.rows].ravel()
            transpose(rows, 0, columns, beam.rows, columns, lines, start, beam.stride)
            self.weigh(lines, start, first + index)

        def add_tiles(chunk: slice, task: int) -> None:
            cos, sin, share = self.cos[chunk], self.sin[chunk], (task * _TILES, min((task + 1) * _TILES, self.tiles))
            counts = (np.empty(shape, np.int32) for shape in (len(cos), len(cos), GROUP, (GROUP, 2)))
            sums = (aligned(np.empty, size) for size in (self._slots, self._slots, (beam.nz + 2) * AREA))
            add(beam, cos, sin, lines, volume, share, empty_plan(beam), Work(*counts, *sums))

        for first in range(0, views, count):
            run_tasks(partial(lay_out, first), min(count, views - first))
            run_tasks(partial(add_tiles, slice(first, first + count)), ceil(self.tiles / _TILES))


class _WeightedScan(_Scan):
    """With the factors that turn the kernels' weights into lengths: `scale` (view, column), and the rays' secants."""

    def __init__(self, geometry: ConeBeam, grid: Grid, scale: Any) -> None:
        super().__init__(geometry, grid)
        self._scale, self._secants = scale, np.zeros((self.shape[2], self.beam.stride), np.float32)
        self._secants[:, : self.beam.rows] = secants(geometry.select(rows=self.rows)).T

    def weigh(self, lines: Any, start: int, view: int) -> None:
        _multiply(lines, start, self._secants, self._scale[view])

    def project(self, volume: Any, projections: Any) -> None:
        beam, views, columns = self.beam, len(projections), self.shape[2]
        area, pitch = beam.ny * beam.nx, beam.nz + GAP
        voxels = aligned(np.zeros, GAP + area * pitch)
        count = min(_VIEWS, ceil(views / (4 * torch.get_num_threads())))

        def lay_out(y: int) -> None:
            transpose(volume, y * beam.nx, area, beam.nz, beam.nx, voxels, GAP + y * beam.nx * pitch, pitch)

        def project_views(task: int) -> None:
            chunk, lines = slice(task * count, (task + 1) * count), aligned(np.zeros, GAP + count * self.view_size)
            project(beam, self.cos[chunk], self.sin[chunk], voxels, lines, self.tiles, empty_plan(beam))
            for index, view in enumerate(range(views)[chunk]):
                start, rows = GAP + index * self.view_size, projections[view, self.rows].ravel()
                self.weigh(lines, start, view)
                transpose(lines, start, beam.stride, columns, beam.rows, rows, 0, columns)

        run_tasks(lay_out, beam.ny)
        run_tasks(project_views, ceil(views / count))


@kernel
def _multiply(lines: Any, start: int, secants: Any, scale: Any) -> None:
    columns, stride = secants.shape
    for column in range(columns):
        for at in range(column * stride, (column + 1) * stride, LANES):
            store(lines, start + at, load(lines, start + at) * load(secants, at) * scale[column])
