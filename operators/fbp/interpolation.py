"""FBP's backprojection, which interpolates on the detector, as an operator so that it has gradients."""

import itertools

import numpy as np
import torch

from operators import backends
from operators.geometry import CircularGeometry, DivergentBeam
from operators.grid import Grid
from operators.linear import Operator


class Interpolation(Operator):
    """`adjoint` is the back ends' fast backprojection. `forward`, its transpose, serves only autograd."""

    geometry: CircularGeometry

    def __init__(self, geometry: CircularGeometry, grid: Grid) -> None:
        self.geometry, self.grid = geometry, grid

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        return backends.backproject(self.geometry, self.grid, projections)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        geometry, (rows, columns) = self.geometry, self.geometry.detector_shape
        z, y, x = (volume.new_tensor(self.grid.coordinates(axis)) for axis in range(3))
        z, y = z[:, None, None], y[:, None]
        result = volume.new_zeros(len(volume), geometry.views, rows * columns)
        row_taps = [(torch.arange(len(z), device=z.device)[:, None, None], torch.ones_like(z))]
        for view, (cos, sin) in enumerate(zip(np.cos(geometry.angles), np.sin(geometry.angles), strict=True)):
            zoom = torch.ones_like(x)
            if isinstance(geometry, DivergentBeam):
                zoom = geometry.source_to_detector / (geometry.source_to_axis + y * cos - x * sin)
            column_taps = _taps((x * cos + y * sin) * zoom / geometry.pixel_size[1] + geometry.center, columns)
            if not geometry.planar:
                row_taps = _taps(z * zoom / geometry.pixel_size[0] + geometry.center_row, rows)
            for (row, row_weight), (column, column_weight) in itertools.product(row_taps, column_taps):
                weight = row_weight * (column_weight * (zoom / geometry.magnification) ** 2)
                result[:, view].index_add_(1, (row * columns + column).flatten(), (volume * weight).flatten(1))
        return result.unflatten(2, (rows, columns))


def _taps(position: torch.Tensor, count: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The two indices and weights of linear interpolation, with zeros beyond `count` samples."""
    below = position.floor()
    return [
        (index.clamp(0, count - 1).long(), (1 - (position - index).abs()) * ((index >= 0) & (index < count)))
        for index in (below, below + 1)
    ]


def grid_radius(grid: Grid) -> float:
    """From the axis to the farthest voxel centre, in mm."""
    return float(np.hypot(*(np.abs(grid.coordinates(axis)).max() for axis in (1, 2))))


def column_reach(geometry: CircularGeometry, grid: Grid) -> float:
    """How many columns from the axis's image a voxel centre can be seen."""
    radius = grid_radius(grid)
    if isinstance(geometry, DivergentBeam):
        radius = geometry.source_to_detector * np.tan(np.arcsin(radius / geometry.source_to_axis))
    return radius / geometry.pixel_size[1]
