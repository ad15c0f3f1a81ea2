"""The projection model of circular scans, shared by the CPU and GPU kernels.

In the plane it is Joseph's: a ray gives a voxel the weight `length * hat(offset)`, where `hat(d) = max(0, 1 - |d|)`,
`offset` is how many voxels the ray passes from the voxel's centre along the axis that it crosses, and `length` is its
path from one voxel line to the next. The weight can be evaluated from the ray's side or from the voxel's, so a forward
and an adjoint kernel that both gather are exact transposes.

Cone beam multiplies that by `hat(slice - height) * secant`. `height` is the ray's slice index at the depth of the
voxel's centre (measured along the central ray), and `secant` is the ray's length over its length in the plane.
"""

from typing import NamedTuple

import numpy as np

from operators.geometry import CircularGeometry, DivergentBeam
from operators.grid import Grid
from pnp_runtime.arrays import Doubles


class PlaneRays(NamedTuple):
    """For each (view, column): `offset = per_x * ix + per_y * iy + constant` at voxel indices (iy, ix).

    The offset grows towards higher columns, and the larger of |per_x| and |per_y| is 1.
    """

    per_x: Doubles
    per_y: Doubles
    constant: Doubles
    length: Doubles  # mm


def plane_rays(geometry: CircularGeometry, grid: Grid) -> PlaneRays:
    """Joseph's weights in the xy plane. For parallel beam all but `constant` have a column axis of length 1."""
    distance = geometry.column_positions()[None]  # from the axis to the ray
    normal = geometry.angles[:, None]
    if isinstance(geometry, DivergentBeam):
        fan = np.arctan(distance / geometry.source_to_detector)
        distance, normal = geometry.source_to_axis * np.sin(fan), normal - fan
    cos, sin = np.cos(normal), np.sin(normal)
    _, size_y, size_x = grid.voxel_size
    width = np.maximum(size_x * np.abs(cos), size_y * np.abs(sin))
    constant = grid.coordinates(2)[0] * cos + grid.coordinates(1)[0] * sin - distance
    return PlaneRays(size_x * cos / width, size_y * sin / width, constant / width, size_x * size_y / width)


def secants(geometry: DivergentBeam) -> Doubles:
    """(row, column): a cone-beam ray's length over that of its shadow on the xy plane."""
    in_plane = np.hypot(geometry.column_positions(), geometry.source_to_detector)
    return np.hypot(1, geometry.row_positions()[:, None] / in_plane)
