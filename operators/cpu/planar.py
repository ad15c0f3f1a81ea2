"""Parallel and fan beam on the CPU: lay the slices out for the kernels, and share the work among the threads."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from numba import types

from operators.cpu.planar_backward import TILE, backproject_tiles
from operators.cpu.planar_forward import BUNDLE, project
from operators.cpu.planar_taps import PAD, STACK, kernel
from operators.geometry import CircularGeometry, DivergentBeam, Floats
from operators.grid import Grid
from operators.rays import plane_rays
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES

_FEWEST_IN_STACK = 6  # fewer slices are faster one by one
_BLOCK = 16  # lines and samples that are copied together, so that a transposing copy stays in the cache


class PlanarProjector:
    """Joseph's projector and its transpose, for slices that are the detector's rows."""

    exact_adjoint = True

    def __init__(self, geometry: CircularGeometry, grid: Grid) -> None:
        self._geometry, self._grid, self._maps = geometry, grid, _column_maps(geometry, grid)
        self._lengths = plane_rays(geometry, grid).length.astype(np.float32)
        columns = np.arange(self._lengths.shape[1])
        self._per_x, self._per_y = (np.abs(self._maps[:, [i]] - columns * self._maps[:, [i + 3]]) for i in (0, 1))

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        views, rows, columns = self._geometry.shape
        slices = volume.numpy().reshape(-1, *self._grid.shape[1:])
        out = np.zeros((len(slices), views, columns), np.float32)
        for planes, (maps, chosen, lengths) in zip((slices, slices.swapaxes(1, 2)), self._crossings, strict=True):
            lines, bundles = planes.shape[1], ceil(len(chosen) / BUNDLE) * ceil(columns / LANES)
            for part, source in _stacks(len(planes) if bundles else 0, 2 * lines, ceil(planes.shape[2] / 2)):
                _fill(source[:lines], planes[part, :, 0::2], 1)
                _fill(source[lines:], planes[part, :, 1::2], 1)
                _share(project, bundles, source, maps, chosen, lengths, out[part])
        return torch.from_numpy(out).unflatten(0, (-1, rows)).transpose(1, 2).contiguous()

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        power = 0 if self._geometry.divergent else None
        return _backproject(projections, self._lengths, self._grid, self._maps, self._sharpness, power)

    @cached_property
    def _crossings(self) -> list[tuple[np.ndarray, ...]]:
        """The maps, views and lengths of the rays that cross the lines along x, and of those that cross along y."""
        by_angle, steep = np.argsort(self._geometry.angles % (2 * np.pi)), self._per_x >= self._per_y
        return [
            (self._maps.take(axes, axis=1), by_angle[rays.any(1)[by_angle]], self._lengths * rays)
            for rays, axes in ((steep, [0, 1, 2, 3, 4, 5]), (~steep, [1, 0, 2, 4, 3, 5]))
        ]

    @cached_property
    def _sharpness(self) -> np.ndarray:
        sharpness = (1 / np.maximum(self._per_x, self._per_y)).astype(np.float32)
        if not self._geometry.divergent:
            return sharpness
        return np.pad(sharpness, ((0, 0), (PAD, _width(sharpness.shape[1]) - sharpness.shape[1] - PAD)))


projector = PlanarProjector


def backproject(geometry: CircularGeometry, grid: Grid, filtered: torch.Tensor, distance_power: int) -> torch.Tensor:
    power = distance_power if geometry.divergent else None
    return _backproject(filtered, 1, grid, _column_maps(geometry, grid), None, power)


def _backproject(
    projections: torch.Tensor, scale: Any, grid: Grid, maps: Floats, sharpness: np.ndarray | None, power: int | None
) -> torch.Tensor:
    batch, views, rows, columns = projections.shape
    sinograms = projections.numpy().swapaxes(1, 2).reshape(-1, views, columns)
    out = np.empty((len(sinograms), *grid.shape[1:]), np.float32)
    tiles = prod(ceil(size / TILE) for size in grid.shape[1:])
    for part, source in _stacks(len(sinograms), views, columns):
        _fill(source, sinograms[part], scale)
        _share(backproject_tiles, tiles, source, maps, sharpness, power, out[part])
    return torch.from_numpy(out).unflatten(0, (batch, rows))


def _column_maps(geometry: CircularGeometry, grid: Grid) -> Floats:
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


def _width(samples: int) -> int:
    """A padded line's length: odd, so that the lines fall in different cache sets."""
    return (samples + 2 * PAD) | 1


def _stacks(slices: int, lines: int, samples: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Split the slices into stacks and single ones, each with a zero-padded source array to fill."""
    left_over = slices % STACK
    stacked = slices - left_over if left_over < _FEWEST_IN_STACK else slices
    for start, stop, depth in ((0, stacked, (STACK,)), (stacked, slices, ())):
        if start < stop:
            shape = (lines, _width(samples), *depth)
            memory = np.zeros(prod(shape) + STACK, np.float32)
            source = memory[-memory.ctypes.data % 64 // 4 :][: prod(shape)].reshape(shape)  # on a cache line
            for first in range(start, stop, prod(depth)):
                yield slice(first, min(first + prod(depth), stop)), source


def _fill(source: np.ndarray, planes: np.ndarray, scale: Any) -> None:
    """Copy (slice, line, sample) planes, times `scale`, between the margins of `source`."""
    scale = np.broadcast_to(np.asarray(scale, np.float32), planes.shape[1:])
    if source.ndim == 2:
        np.multiply(planes[0], scale, out=source[:, PAD : PAD + planes.shape[2]])
    else:
        _share(_interleave, ceil(len(source) / _BLOCK), planes, scale, source)


_PLANES, _SCALE = (types.Array(types.float32, axes, "A", readonly=True) for axes in (3, 2))


@kernel(types.void(types.intp, types.intp, _PLANES, _SCALE, types.float32[:, :, ::1]))
def _interleave(first: int, stop: int, planes: np.ndarray, scale: np.ndarray, source: np.ndarray) -> None:
    slices, lines, samples = planes.shape
    for top in range(first * _BLOCK, stop * _BLOCK, _BLOCK):
        for left in range(0, samples, _BLOCK):
            for plane in range(slices):
                for line in range(top, min(top + _BLOCK, lines)):
                    for at in range(left, min(left + _BLOCK, samples)):
                        source[line, PAD + at, plane] = planes[plane, line, at] * scale[line, at]


def _share(work: Callable[..., None], units: int, *arguments: Any) -> None:
    """Call `work(first, stop, *arguments)` on ranges that cover the units, enough of them to keep all threads busy."""
    tasks = min(units, 16 * torch.get_num_threads())
    run_tasks(lambda task: work(units * task // tasks, units * (task + 1) // tasks, *arguments), tasks)
