"""A grid that is large enough for an iterative solver.

What the rays cross outside the grid would otherwise be piled onto its outermost voxels, as a bright rim or bright end
slices. So a solver works on the grid found here and crops its result.
"""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from operators.fbp.coverage import ray_weights
from operators.geometry import CircularGeometry, FanBeam, Geometry
from operators.grid import Grid
from operators.linear import Operator
from pnp_runtime.arrays import Doubles

VIEWS = 120  # at least this many are looked at
FAINT = 0.02  # of the strongest signal; anything weaker counts as air
STEEP = 0.4  # rays that climb faster are laminography's, whose flat object must stay within the given slices


def covering_grid(A: Operator, y: Any) -> Grid:
    """`A.grid`, with whole voxels added on the sides where `y` shows that the object goes on.

    No side grows by more than the grid's own size or 256 voxels, whichever is more, nor as far as the source.
    """
    geometry, grid = A.geometry, A.grid
    views = np.arange(0, geometry.views, max(1, geometry.views // VIEWS))
    vectors = geometry.vectors()[views]
    _, central = _rays(geometry, vectors, *((np.array(geometry.detector_shape) - 1) / 2))
    if not isinstance(geometry, CircularGeometry) and np.abs(central[:, 2]).max() > STEEP:
        return grid
    data = A.as_projections(y).detach().reshape(-1, *geometry.shape)[:, views].nan_to_num(0, 0, 0)

    size = np.array(grid.voxel_size)[:, None]
    box = np.array(grid.offset)[:, None] + np.array(grid.shape)[:, None] * size / 2 * [-1, 1]  # (zyx, low and high)
    limit = np.maximum(grid.shape, 256)[:, None]
    added = np.zeros((3, 2), dtype=int)
    added[1:] = np.minimum(np.ceil(_wider(A, data, views, vectors, box) / size[1:]), limit[1:])
    clearance = 0.9 * np.hypot(*vectors[:, 0, :2].T).min() if geometry.divergent else np.inf
    while (radius := np.hypot(*np.abs(box + (added + 1) * size * [-1, 1])[1:].max(1))) > clearance and added.any():
        added = np.minimum(added, added.max() - 1)
    if not isinstance(geometry, FanBeam):
        taller = _taller(geometry, grid, data, vectors, box[0], min(radius, clearance))
        added[0] = np.minimum(np.ceil(taller / size[0]), limit[0])
    if not added.any():
        return grid
    shift = (added[:, 1] - added[:, 0]) / 2 * grid.voxel_size
    return Grid((grid.shape + added.sum(1)).tolist(), grid.voxel_size, (grid.offset + shift).tolist())


def _wider(A: Operator, data: torch.Tensor, views: np.ndarray, vectors: Doubles, box: Doubles) -> Doubles:
    """(y and x, low and high): how far the object reaches beyond the box, in mm."""
    geometry, (rows, columns) = A.geometry, A.geometry.detector_shape
    width = max(1, columns // 128)
    signal = _signal(data, (max(1, rows // 16), width)).max(1)  # (view, bin)
    voxel = max(A.grid.voxel_size[1:])
    wanted = np.zeros((2, 2))
    reach, trusted = columns / 2, np.ones((len(views), 1), dtype=bool)
    if isinstance(geometry, CircularGeometry):
        reach, weights = max(geometry.center, columns - 1 - geometry.center), ray_weights(geometry)[views]
        trusted = weights > 0.1 * weights.max(1, keepdims=True)  # an offset detector's inner edge cuts nothing off
    for sign, end, column in zip((-1, 1), (0, -1), _outermost(signal, width, columns), strict=True):
        # Where the detector cuts the object off, the edge's share of the peak gives its radius, were it a disc.
        share = signal[:, end] / np.maximum(signal.max(1), 1e-30)
        ratio = 1.6 if A.differential else np.minimum(1.15 / np.sqrt(1.001 - share**2), 2)
        column = column + sign * (share > 0) * trusted[:, end] * (ratio - 1) * reach
        seen = signal.any(1)
        point, direction = _rays(geometry, vectors[seen], (rows - 1) / 2, column[seen])
        normal = np.stack([direction[:, 0], -direction[:, 1]], 1)  # (y, x), to be turned away from the object
        normal *= sign * np.sign(np.sum(normal * vectors[seen, 2, 1::-1], 1, keepdims=True))
        distance = np.sum(normal * point[:, 1::-1], 1)
        beyond = distance - (normal[..., None] * box[1:]).max(2).sum(1)
        for axis, side in np.ndindex(2, 2):
            facing = normal[:, axis] * (2 * side - 1)
            if (worst := beyond[facing > 0.7].max(initial=0)) > 0.6 * voxel:
                head_on = distance[facing.argmax()] - box[1 + axis, side] * (2 * side - 1)
                margin = 2 * voxel + width * np.linalg.norm(vectors[0, 2])
                wanted[axis, side] = max(wanted[axis, side], max(worst, head_on) + margin)
    return wanted


def _taller(
    geometry: Geometry, grid: Grid, data: torch.Tensor, vectors: Doubles, ends: Doubles, radius: float
) -> Doubles:
    """(low, high): how far the rays that cross the object run beyond the slices' `ends`, in mm."""
    (rows, columns), height = geometry.detector_shape, grid.voxel_size[0]
    if isinstance(geometry, CircularGeometry) and geometry.planar:
        at = (geometry.row_positions() - grid.coordinates(0)[0]) / height
        if not (((at > -0.999) & (at < -0.001)) | (np.abs(at - grid.shape[0] + 0.5) < 0.499)).any():
            return np.zeros(2)  # each row lies either between two slices or clear of all
    signal = _signal(data, (1, max(1, columns // 32))).max(2)  # (view, row)
    seen, wanted = signal.any(1), np.zeros(2)
    for end, row in zip((0, -1), _outermost(signal, 1, rows), strict=True):
        point, direction = _rays(geometry, vectors[seen], row[seen], (columns - 1) / 2)
        level = point[:, 2] - np.sum(point[:, :2] * direction[:, :2], 1) * direction[:, 2]  # where it passes the axis
        climb = np.abs(direction[:, 2]) * radius
        # If air is seen past the object, some view shows its end at the axis's depth or nearer. Otherwise it may go on.
        spread = climb * (signal[seen, end] > 0)
        beyond = np.array([ends[0] - (level - spread), level + spread - ends[1]]).max(1, initial=-np.inf)
        if isinstance(geometry, CircularGeometry):  # only the rays that meet the given slices, and their neighbours
            slope = np.abs(ends) / np.hypot(*vectors[0, 0, :2]) if geometry.divergent else np.zeros(2)
            beyond = np.minimum(beyond, 4 * slope * radius + 4 * height)
        wanted = np.maximum(wanted, np.where(beyond > -0.499 * height, beyond + height / 2, 0))
    return wanted


def _signal(data: torch.Tensor, bin_shape: tuple[int, int]) -> Doubles:
    """(view, row, column) of bins: the size of the mean in each, or 0 where it may be only noise or air."""
    means = avg_pool2d(data, bin_shape, ceil_mode=True).abs().amax(0)
    steps = data[..., :: max(1, data.shape[-2] // 8), :].diff().abs()
    noise = 1.05 * float(steps.median()) / np.sqrt(np.prod(bin_shape)) if steps.numel() else 0.0
    peak = float(means.flatten(1).amax(1).median())
    return (means * (means > max(FAINT * peak, min(5 * noise, peak / 2)))).cpu().numpy().astype(np.float64)


def _outermost(signal: Doubles, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each view, the inner pixel of the first and of the last bin that hold some signal."""
    first, last = (signal > 0).argmax(1), signal.shape[1] - 1 - (signal[:, ::-1] > 0).argmax(1)
    return np.minimum(first * width + width - 1, count - 1), last * width


def _rays(geometry: Geometry, vectors: Doubles, row: Any, column: Any) -> tuple[Doubles, Doubles]:
    """A point on the ray through one pixel of each view, and its direction, of unit length in the xy plane."""
    beam, middle, across, up = vectors.swapaxes(0, 1)
    rows, columns = geometry.detector_shape
    point = middle + np.reshape(column - (columns - 1) / 2, (-1, 1)) * across
    point = point + np.reshape(row - (rows - 1) / 2, (-1, 1)) * up
    direction = point - beam if geometry.divergent else beam
    return point, direction / np.maximum(np.hypot(*direction[:, :2].T), 1e-30)[:, None]
