"""Circular cone beam on the CPU: lays the arrays out for the kernels, and shares the work among threads."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch

from operators.cpu.cone_back import add_adjoint, add_interpolated
from operators.cpu.cone_forward import project
from operators.cpu.cone_tiles import GAP, SIDE, Beam, kernel, transpose
from operators.geometry import ConeBeam
from operators.grid import Grid
from operators.rays import plane_rays, secants
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES, load, store

_VIEWS = 8  # projected in one pass over the volume
_SLICES = 256  # backprojected at a time, so that a tile's sums stay in cache
_TILES = 8  # in one task
_CHUNK = 2**25  # samples of the projections that are laid out at a time, unless the volume is larger


class ConeProjector:
    """The model of `operators.rays` and its transpose. Results do not depend on the number of threads."""

    exact_adjoint = True

    def __init__(self, geometry: ConeBeam, grid: Grid) -> None:
        self._scan = scan = _Scan(geometry, grid)
        in_plane = np.hypot(geometry.column_positions(), geometry.source_to_detector) / geometry.pixel_size[1]
        length = plane_rays(geometry, grid).length  # and the kernels' reach is area * in_plane / length
        self._scale = (length**2 / (grid.voxel_size[1] * grid.voxel_size[2] * in_plane)).astype(np.float32, order="C")
        self._secants = np.zeros((scan.beam.columns, scan.beam.stride), np.float32)
        self._secants[:, : scan.beam.rows] = secants(geometry.select(rows=scan.rows)).T

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        projections = np.zeros((len(volume), *self._scan.shape), np.float32)
        for source, target in zip(volume.numpy(), projections, strict=True):
            self._project(source.ravel(), target)
        return torch.from_numpy(projections)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        return self._scan.backproject(projections, add_adjoint, self._weigh)

    def _project(self, volume: Any, projections: Any) -> None:
        scan, beam = self._scan, self._scan.beam
        area, pitch, view_size = beam.ny * beam.nx, beam.nz + GAP, beam.columns * beam.stride
        voxels = _zeros(GAP + area * pitch)

        def lay_out(y: int) -> None:
            transpose(volume, y * beam.nx, area, beam.nz, beam.nx, voxels, GAP + y * beam.nx * pitch, pitch)

        count = min(_VIEWS, -(-len(projections) // (4 * torch.get_num_threads())))

        def project_views(task: int) -> None:
            views = slice(task * count, (task + 1) * count)
            lines = _zeros(GAP + count * view_size)
            project(beam, scan.cos[views], scan.sin[views], voxels, lines, scan.tiles)
            for index, view in enumerate(range(len(projections))[views]):
                start, rows = GAP + index * view_size, projections[view, scan.rows].ravel()
                self._weigh(lines, start, view)
                transpose(lines, start, beam.stride, beam.columns, beam.rows, rows, 0, beam.columns)

        run_tasks(lay_out, beam.ny)
        run_tasks(project_views, -(-len(projections) // count))

    def _weigh(self, lines: Any, start: int, view: int) -> None:
        _multiply(lines, start, self._secants, self._scale[view])


def projector(geometry: ConeBeam, grid: Grid) -> ConeProjector:
    return ConeProjector(geometry, grid)


def backproject(geometry: ConeBeam, grid: Grid, filtered: torch.Tensor, distance_power: int) -> torch.Tensor:
    """FDK's backprojection, as `operators.backends.backproject` describes it."""
    return _Scan(geometry, grid).backproject(filtered, lambda *arguments: add_interpolated(*arguments, distance_power))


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
        rows = self.rows.stop - low
        self.tiles = -(-ny // SIDE) * -(-nx // SIDE)
        lengths = (geometry.source_to_axis, focal_columns, focal_rows, geometry.center, geometry.center_row - low)
        lengths += (x[0], y[0], z[0], *grid.voxel_size[::-1])
        self.beam = Beam(*map(float, lengths), nx, ny, nz, columns, rows, -(-rows // LANES) * LANES + GAP)

    def backproject(
        self, projections: torch.Tensor, add: Callable[..., None], weigh: Callable[[Any, int, int], None] | None = None
    ) -> torch.Tensor:
        """Run a kernel of `cone_back` on chunks of views, after `weigh(lines, start, view)` on each view."""
        beam = self.beam
        volumes = np.zeros((len(projections), beam.nz, beam.ny, beam.nx), np.float32)
        view_size = beam.columns * beam.stride
        chunks = -(-len(self.cos) * view_size // max(_CHUNK, volumes[0].size, view_size))
        count = -(-len(self.cos) // chunks)
        lines = _zeros(GAP + count * view_size + beam.stride)  # FDK reads two columns, even if there is only one
        slices = -(-beam.nz // -(-beam.nz // _SLICES))
        tasks = list(product(range(0, beam.nz, slices), range(0, self.tiles, _TILES)))

        def add_chunk(source: Any, volume: Any, views: slice) -> None:
            def lay_out(index: int) -> None:
                start, rows = GAP + index * view_size, source[views][index, self.rows].ravel()
                transpose(rows, 0, beam.columns, beam.rows, beam.columns, lines, start, beam.stride)
                if weigh:
                    weigh(lines, start, views.start + index)

            def add_tiles(task: int) -> None:
                z, tile = tasks[task]
                slab = volume[z : z + slices]
                part = beam._replace(z=beam.z + z * beam.size_z, nz=len(slab))
                add(part, self.cos[views], self.sin[views], lines, slab, tile, min(tile + _TILES, self.tiles))

            run_tasks(lay_out, len(source[views]))
            run_tasks(add_tiles, len(tasks))

        for source, volume in zip(projections.numpy(), volumes, strict=True):
            for start in range(0, len(source), count):
                add_chunk(source, volume, slice(start, start + count))
        return torch.from_numpy(volumes)


def _zeros(count: int) -> Any:
    """Flat float32 zeros that start on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data // 4 % 16 :][:count]


@kernel
def _multiply(lines: Any, start: int, secants: Any, scale: Any) -> None:
    columns, stride = secants.shape
    for column in range(columns):
        for at in range(column * stride, (column + 1) * stride, LANES):
            store(lines, start + at, load(lines, start + at) * load(secants, at) * scale[column])
