"""Parallel and fan beam on the CPU: lay the slices out for the kernels, and share the work among the threads."""

from collections.abc import Callable
from functools import cached_property
from math import ceil, prod
from typing import Any

import numpy as np
import torch

from operators.cpu.planar_backward import TILE, backproject_tiles
from operators.cpu.planar_forward import BUNDLE, project
from operators.cpu.planar_layout import lay_out, padded_width, sources
from operators.cpu.planar_taps import PAD
from operators.geometry import CircularGeometry, DivergentBeam
from operators.grid import Grid
from operators.rays import plane_rays
from pnp_runtime.arrays import Doubles
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES

_UNSCALED = np.ones((1, 1), np.float32)


class PlanarProjector:
    """Joseph's projector and its transpose, for slices that are the detector's rows."""

    exact_adjoint = True

    def __init__(self, geometry: CircularGeometry, grid: Grid) -> None:
        self._geometry, self._grid, self._maps = geometry, grid, _column_maps(geometry, grid)
        self._lengths = plane_rays(geometry, grid).length.astype(np.float32)
        columns = np.arange(self._lengths.shape[1])
        self._per_x, self._per_y = (np.abs(self._maps[:, [i]] - columns * self._maps[:, [i + 3]]) for i in (0, 1))

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        out = np.zeros((len(volume), *self._geometry.shape), np.float32)
        values, flat_out, (ny, nx) = volume.numpy().ravel(), out.reshape(-1), self._grid.shape[1:]
        starts, (out_starts, out_stride) = np.arange(0, values.size, ny * nx), _sinograms(out.shape)
        for (lines, samples), order, (maps, views, lengths) in zip(
            ((ny, nx), (nx, ny)), (1, -1), self._crossings, strict=True
        ):
            pairs, bundles = ceil(samples / 2), ceil(len(views) / BUNDLE) * ceil(out.shape[3] / LANES)
            width, along = padded_width(pairs), np.arange(samples)
            by_y, by_x = (np.arange(lines) * width, along % 2 * lines * width + along // 2)[::order]
            for part, source in sources(len(starts) if bundles else 0, 2 * lines, pairs):
                _share(lay_out, ny, values, starts[part], nx, _UNSCALED, by_y, by_x, source)
                _share(
                    project, bundles, source, maps, views, lengths, out.shape[3], flat_out, out_starts[part], out_stride
                )
        return torch.from_numpy(out)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        scale, half_widths = self._hats
        return _backproject(projections, scale, self._grid, self._maps, half_widths, self._geometry.divergent)

    @cached_property
    def _crossings(self) -> list[tuple[np.ndarray, ...]]:
        """The maps, views and lengths of the rays that cross the lines along x, and of those that cross along y."""
        by_angle, steep = np.argsort(self._geometry.angles % (2 * np.pi)), self._per_x >= self._per_y
        return [
            (self._maps.take(axes, axis=1), by_angle[rays[by_angle].any(1)], self._lengths * rays)
            for rays, axes in ((steep, [0, 1, 2, 3, 4, 5]), (~steep, [1, 0, 2, 4, 3, 5]))
        ]

    @cached_property
    def _hats(self) -> tuple[np.ndarray, np.ndarray]:
        """Each ray's weight as a hat over the columns, at unit depth: its slope and its half-width."""
        half_widths = np.maximum(self._per_x, self._per_y).astype(np.float32)
        slopes, columns = self._lengths / half_widths, half_widths.shape[1]
        if self._geometry.divergent:
            half_widths = np.pad(half_widths, ((0, 0), (PAD, padded_width(columns) - columns - PAD)))
        return slopes, half_widths


projector = PlanarProjector


def backproject(geometry: CircularGeometry, grid: Grid, filtered: torch.Tensor) -> torch.Tensor:
    return _backproject(filtered, _UNSCALED, grid, _column_maps(geometry, grid), None, geometry.divergent)


def _backproject(
    projections: torch.Tensor,
    scale: np.ndarray,
    grid: Grid,
    maps: Doubles,
    half_widths: np.ndarray | None,
    fan: bool,
) -> torch.Tensor:
    batch, views, rows, columns = projections.shape
    values, (starts, stride) = projections.numpy().ravel(), _sinograms(projections.shape)
    by_view, by_column = np.arange(views) * padded_width(columns), np.arange(columns)
    out = np.empty((batch * rows, *grid.shape[1:]), np.float32)
    tiles = prod(ceil(size / TILE) for size in grid.shape[1:])
    for part, source in sources(len(starts), views, columns):
        _share(lay_out, views, values, starts[part], stride, scale, by_view, by_column, source)
        _share(backproject_tiles, tiles, source, maps, half_widths, fan or None, out[part])
    return torch.from_numpy(out.reshape(batch, rows, *grid.shape[1:]))


def _sinograms(shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """Where each slice's sinogram begins in flat (batch, view, row, column) projections, and its views' stride."""
    batch, views, rows, columns = shape
    return (np.arange(batch)[:, None] * views * rows + np.arange(rows)).ravel() * columns, rows * columns


def _column_maps(geometry: CircularGeometry, grid: Grid) -> Doubles:
    """(view, 7): voxel (iy, ix) falls on the column `(m0 ix + m1 iy + m2) / (m3 ix + m4 iy + m5)`.

    The denominator is its depth over that of the axis. At unit depth no ray is more than m6 columns from a voxel that
    it touches.
    """
    _, size_y, size_x = grid.voxel_size
    to_mm = np.array([[size_x, 0, grid.coordinates(2)[0]], [0, size_y, grid.coordinates(1)[0]]])
    cos, sin = np.cos(geometry.angles), np.sin(geometry.angles)
    distance = geometry.source_to_axis if isinstance(geometry, DivergentBeam) else np.inf
    depth = np.stack([-sin, cos], 1) @ to_mm / distance + [0, 0, 1]
    across = np.stack([cos, sin], 1) @ to_mm * (geometry.magnification / geometry.pixel_size[1])
    numerator = across + geometry.center * depth
    at_ends = np.hstack([numerator[:, :2], (numerator - (geometry.detector_shape[1] - 1) * depth)[:, :2]])
    return np.column_stack([numerator, depth, np.abs(at_ends).max(1)])


def _share(work: Callable[..., None], units: int, *arguments: Any) -> None:
    """Call `work(first, stop, *arguments)` on ranges that cover the units, enough of them to keep all threads busy."""
    tasks = min(units, 32 * torch.get_num_threads())
    run_tasks(lambda task: work(units * task // tasks, units * (task + 1) // tasks, *arguments), tasks)
