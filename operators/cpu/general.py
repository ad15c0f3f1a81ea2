"""Joseph's method in 3D for rays that are given view by view.

A ray is sampled, bilinearly, on each plane of voxels across the axis along which it crosses most of them. A ray from a
point source starts there and goes on beyond the detector, so a virtual detector may lie inside the object.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from operators.geometry import Geometry
from operators.grid import Grid
from pnp_runtime.kernels import inline, kernel
from pnp_runtime.threads import run_tasks

_PAD = 2  # voxels around a block, so that no sample needs a bounds check
_ONE = 2**32  # in fixed point
_THINNEST = 8  # slab, so that the padding stays a fraction of the volume


class _Walk(NamedTuple):
    """Sample i is in plane i at `a + i * slope_a`, `b + i * slope_b`. Strides and `offset` address a padded block."""

    planes: tuple[int, int]
    a: int  # these four in fixed point
    slope_a: int
    b: int
    slope_b: int
    strides: tuple[int, int, int]  # plane, a, b
    offset: int
    length: float  # mm from plane to plane


class GeneralProjector:
    """Threads own views in `forward` and slabs of the volume in `adjoint`, so results do not depend on their number."""

    exact_adjoint = True

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self._geometry, self._grid = geometry, grid
        beam, middle, across, up = (geometry.vectors()[..., ::-1] / grid.voxel_size).swapaxes(0, 1)
        corner = np.array([grid.coordinates(axis)[0] for axis in range(3)]) / grid.voxel_size
        rows, columns = geometry.detector_shape
        pixels = np.stack([middle - up * (rows - 1) / 2 - across * (columns - 1) / 2, up, across], 1)
        beams = np.stack([beam, 0 * beam, 0 * beam], 1)
        # (view, start or direction, at the first pixel or per row or per column, zyx), in voxel indices
        self._rays = np.stack([beams, pixels - beams] if geometry.divergent else [pixels, beams], 1).copy()
        self._rays[:, 0, 0] -= corner
        self._sizes = np.array(grid.voxel_size, np.float64)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        projections = np.empty((len(volume), *self._geometry.shape), np.float32)
        for source, target in zip(volume.numpy(), projections, strict=True):
            run_tasks(partial(self._project_view, np.pad(source, _PAD).ravel(), target), len(target))
        return torch.from_numpy(projections)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        shape, wanted = self._grid.shape, 2 * torch.get_num_threads()
        axis = 0 if shape[0] >= wanted * _THINNEST else int(np.argmax(shape))
        count = max(1, min(wanted, shape[axis] // _THINNEST))
        volumes = np.empty((len(projections), *shape), np.float32)

        def add_slab(task: int) -> None:
            item, slab = divmod(task, count)
            box = np.array([(0, 0, 0), shape])
            box[:, axis] = shape[axis] * np.array([slab, slab + 1]) // count
            block = np.zeros(box[1] - box[0] + 2 * _PAD, np.float32)
            for rays, image in zip(self._rays, projections[item].numpy(), strict=True):
                _spread(rays, self._sizes, self._geometry.divergent, box, block.ravel(), image)
            volumes[item][tuple(map(slice, *box))] = block[_PAD:-_PAD, _PAD:-_PAD, _PAD:-_PAD]

        run_tasks(add_slab, len(projections) * count)
        return torch.from_numpy(volumes)

    def _project_view(self, block: Any, projections: Any, view: int) -> None:
        box = np.array([(0, 0, 0), self._grid.shape])
        _integrate(self._rays[view], self._sizes, self._geometry.divergent, box, block, projections[view])


projector = GeneralProjector


@kernel
def _integrate(rays: Any, sizes: Any, divergent: bool, box: Any, block: Any, image: Any) -> None:
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            walk, total = _walk(rays, sizes, divergent, box, row, column), 0.0
            for plane in range(*walk.planes):
                corners, a, b = _sample(walk, plane)
                near = block[corners[0]] + (block[corners[1]] - block[corners[0]]) * a
                far = block[corners[2]] + (block[corners[3]] - block[corners[2]]) * a
                total += near + (far - near) * b
            image[row, column] = total * walk.length


@kernel
def _spread(rays: Any, sizes: Any, divergent: bool, box: Any, block: Any, image: Any) -> None:
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            walk = _walk(rays, sizes, divergent, box, row, column)
            value = np.float32(image[row, column] * walk.length)
            for plane in range(*walk.planes):
                corners, a, b = _sample(walk, plane)
                near, far = value - value * b, value * b
                block[corners[0]] += near - near * a
                block[corners[1]] += near * a
                block[corners[2]] += far - far * a
                block[corners[3]] += far * a


@inline
def _sample(walk: _Walk, plane: int) -> tuple[Any, Any, Any]:
    """The four voxels around a sample, and its place among them. Unsigned indices spare a test for negative ones."""
    a, b = walk.a + plane * walk.slope_a, walk.b + plane * walk.slope_b
    per_plane, per_a, per_b = walk.strides
    at = walk.offset + plane * per_plane + (a >> 32) * per_a + (b >> 32) * per_b
    corners = np.uintp(at), np.uintp(at + per_a), np.uintp(at + per_b), np.uintp(at + per_a + per_b)
    return corners, np.float32(a & _ONE - 1) * np.float32(1 / _ONE), np.float32(b & _ONE - 1) * np.float32(1 / _ONE)


@inline
def _walk(rays: Any, sizes: Any, divergent: bool, box: Any, row: int, column: int) -> _Walk:
    """A pixel's ray through the voxels from `box[0]` to before `box[1]`."""
    start, ahead = _at_pixel(rays, 0, row, column), _at_pixel(rays, 1, row, column)
    axis = 0 if abs(ahead[0]) > max(abs(ahead[1]), abs(ahead[2])) else 1 if abs(ahead[1]) > abs(ahead[2]) else 2
    axis_a, axis_b = (axis + 1) % 3, (axis + 2) % 3
    slope_a, slope_b = ahead[axis_a] / ahead[axis], ahead[axis_b] / ahead[axis]
    a, b = start[axis_a] - start[axis] * slope_a, start[axis_b] - start[axis] * slope_b

    low, high = float(box[0, axis]), float(box[1, axis] - 1)
    if divergent:
        low, high = (max(low, start[axis]), high) if ahead[axis] > 0 else (low, min(high, start[axis]))
    low, high = _within(low, high, a, slope_a, box[0, axis_a], box[1, axis_a])
    low, high = _within(low, high, b, slope_b, box[0, axis_b], box[1, axis_b])
    planes = (int(np.ceil(low)), int(high) + 1) if low <= high else (0, 0)

    width = box[1, 2] - box[0, 2] + 2 * _PAD
    strides = (width * (box[1, 1] - box[0, 1] + 2 * _PAD), width, 1)
    offset = (_PAD - box[0, 0]) * strides[0] + (_PAD - box[0, 1]) * strides[1] + _PAD - box[0, 2]
    length = np.sqrt(sizes[axis] ** 2 + (slope_a * sizes[axis_a]) ** 2 + (slope_b * sizes[axis_b]) ** 2)
    line = round(a * _ONE), round(slope_a * _ONE), round(b * _ONE), round(slope_b * _ONE)
    return _Walk(planes, *line, (strides[axis], strides[axis_a], strides[axis_b]), offset, length)


@inline
def _at_pixel(rays: Any, kind: int, row: int, column: int) -> tuple[float, float, float]:
    return (
        rays[kind, 0, 0] + row * rays[kind, 1, 0] + column * rays[kind, 2, 0],
        rays[kind, 0, 1] + row * rays[kind, 1, 1] + column * rays[kind, 2, 1],
        rays[kind, 0, 2] + row * rays[kind, 1, 2] + column * rays[kind, 2, 2],
    )


@inline
def _within(low: float, high: float, position: float, slope: float, first: int, stop: int) -> tuple[float, float]:
    """Narrow the planes to where a sample touches voxels `first` to `stop - 1`, with a margin for rounding."""
    below, above = first - 1.01 - position, stop + 0.01 - position
    if slope == 0:
        return (low, high) if below < 0 < above else (1.0, 0.0)
    return max(low, min(below / slope, above / slope)), min(high, max(below / slope, above / slope))
