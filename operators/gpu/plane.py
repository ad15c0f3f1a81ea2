"""A scan as seen in the xy plane, in the tables that the kernels read.

x and y are in voxels from the grid's middle, where float32 is at its finest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from operators.geometry import CircularGeometry, DivergentBeam
from operators.grid import Grid
from operators.rays import plane_rays
from pnp_runtime.arrays import Doubles

SPARE_RAYS = 8  # the kernels read, and give no weight, up to a view and this many rays past the last


@dataclass(frozen=True, eq=False)
class Plane:
    """Each table is sent to `device` once, when first used."""

    geometry: CircularGeometry
    grid: Grid
    device: torch.device

    def upload(self, table: Doubles) -> torch.Tensor:
        """`table` as float32 on the device, without waiting for the work that is queued there."""
        values = torch.from_numpy(table.astype(np.float32, order="C"))
        return values.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else values

    @property
    def sizes(self) -> tuple[int, ...]:
        """(views, columns, ny, nx)."""
        return (self.geometry.views, self.geometry.detector_shape[1], *self.grid.shape[1:])

    @property
    def voxel_in_columns(self) -> float:
        """The width of a voxel on the axis."""
        return max(self.grid.voxel_size[1:]) * self.geometry.magnification / self.geometry.pixel_size[1]

    @property
    def slice_in_rows(self) -> float:
        """The thickness of a slice on the axis."""
        return self.grid.voxel_size[0] * self.geometry.magnification / self.geometry.pixel_size[0]

    @property
    def first_slice(self) -> float:
        """Its height above the plane z = 0, in slices."""
        return float(self.grid.coordinates(0)[0] / self.grid.voxel_size[0])

    @cached_property
    def rays(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The fields of `PlaneRays`: (view x column and spares, 3) for the offsets, and (view, column) of lengths."""
        _, columns, ny, nx = self.sizes
        per_x, per_y, constant, length = np.broadcast_arrays(*plane_rays(self.geometry, self.grid))
        offsets = np.stack([per_x, per_y, constant + per_x * (nx - 1) / 2 + per_y * (ny - 1) / 2], -1).reshape(-1, 3)
        return self.upload(np.pad(offsets, ((0, columns + SPARE_RAYS), (0, 0)))), self.upload(length)

    @cached_property
    def cameras(self) -> torch.Tensor:
        """(view, 2, 3): what takes (x, y, 1) to (column x depth, depth)."""
        geometry, depths = self.geometry, self.depths()
        across = self._along(geometry.angles) * geometry.magnification / geometry.pixel_size[1]
        return self.upload(np.stack([across + geometry.center * depths, depths], 1))

    def depths(self) -> Doubles:
        """(view, 3): what takes (x, y, 1) to the depth along the central ray, which is 1 at the axis."""
        distance = self.geometry.source_to_axis if isinstance(self.geometry, DivergentBeam) else np.inf
        return self._along(self.geometry.angles + np.pi / 2) / distance + [0, 0, 1]

    def _along(self, angles: Doubles) -> Doubles:
        """(view, 3): what takes (x, y, 1) to mm from the axis in the directions `angles`."""
        (_, size_y, size_x), (_, offset_y, offset_x) = self.grid.voxel_size, self.grid.offset
        return np.outer(np.cos(angles), [size_x, 0, offset_x]) + np.outer(np.sin(angles), [0, size_y, offset_y])
