"""The projection models written out as dense float64 matrices: slow, and short enough to check by eye."""

import numpy as np

from operators.geometry import ConeBeam, DivergentBeam


def hat(distance):
    return np.maximum(0, 1 - np.abs(distance))


def circular_matrix(geometry, grid):
    """(view, row, column, z, y, x). Rows and slices of a planar geometry are one to one."""
    z, y, x = (grid.coordinates(axis) for axis in range(3))
    y, (size_z, size_y, size_x) = y[:, None], grid.voxel_size
    matrix = np.zeros(geometry.shape + grid.shape)
    for view, angle in enumerate(geometry.angles):
        across, ahead = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
        for column, u in enumerate(geometry.column_positions()):
            start, ray = u * across, ahead
            if isinstance(geometry, DivergentBeam):
                start, ray = -geometry.source_to_axis * ahead, geometry.source_to_detector * ahead + u * across
            in_plane = np.linalg.norm(ray)
            width = max(size_x * abs(ray[1]), size_y * abs(ray[0])) / in_plane
            distance = ((x - start[0]) * ray[1] - (y - start[1]) * ray[0]) / in_plane
            weight = size_x * size_y / width * hat(distance / width)
            for row, v in enumerate(geometry.row_positions()):
                if isinstance(geometry, ConeBeam):
                    height = v * (geometry.source_to_axis + x * ahead[0] + y * ahead[1]) / geometry.source_to_detector
                    matrix[view, row, column] = (
                        weight * hat((z[:, None, None] - height) / size_z) * np.hypot(1, v / in_plane)
                    )
                else:
                    matrix[view, row, column, row] = weight
    return matrix
