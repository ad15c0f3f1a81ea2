import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

import pnp
from operators import backends
from tests.operators.reference import circular_matrix


def random_scan(seed):
    """Voxels from a quarter of a pixel to four or more on each axis, and anything off centre, even out of sight."""
    random = np.random.default_rng(seed)
    shape = (random.integers(1, 40), *random.integers(1, 12, 2))
    rows, columns = random.integers(1, 50), random.integers(1, 20)
    size, pitch = 2 ** random.uniform(-1.5, 1.5, 3), 2 ** random.uniform(-0.5, 1.5, 2)
    grid = pnp.Grid(shape, size, random.normal(0, 1.5, 3))
    reach = np.hypot(*(np.abs(grid.coordinates(axis)).max() + size[axis] for axis in (1, 2)))
    radius = reach * random.choice([1.02, 2, 10])
    geometry = pnp.cone_beam(
        angles=random.uniform(-np.pi, np.pi, random.integers(1, 8)),
        detector_shape=(rows, columns),
        pixel_size=pitch,
        source_to_axis=radius,
        source_to_detector=radius * random.uniform(1, 2),
        center=columns * random.uniform(0, 1),
        center_row=rows * random.uniform(0, 1),
    )
    return geometry, grid, random.random(grid.shape), random.random(geometry.shape)


def interpolated(geometry, grid, filtered, power):
    z, y, x = np.meshgrid(*(grid.coordinates(axis) for axis in range(3)), indexing="ij")
    volume = np.zeros(grid.shape)
    for angle, view in zip(geometry.angles, filtered, strict=True):
        depth = geometry.source_to_axis - x * np.sin(angle) + y * np.cos(angle)
        zoom = geometry.source_to_detector / depth
        row = geometry.center_row + z * zoom / geometry.pixel_size[0]
        column = geometry.center + (x * np.cos(angle) + y * np.sin(angle)) * zoom / geometry.pixel_size[1]
        volume += (
            map_coordinates(view, [row, column], order=1, mode="grid-constant")
            * (zoom / geometry.magnification) ** power
        )
    return volume


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max() + 1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_pair_is_the_dense_model(seed):
    geometry, grid, volume, projections = random_scan(seed)
    matrix, operator = circular_matrix(geometry, grid), pnp.Absorption(geometry, grid)
    assert_close(operator(volume), np.tensordot(matrix, volume, 3))
    assert_close(operator.T(projections), np.tensordot(projections, matrix, 3))


@pytest.mark.parametrize("seed", range(40))
def test_fdk_backprojection_is_bilinear_interpolation(seed):
    geometry, grid, _, filtered = random_scan(seed)
    power = 1 + seed % 2
    found = backends.backproject(geometry, grid, torch.tensor(filtered[None], dtype=torch.float32), power)
    assert_close(found[0], interpolated(geometry, grid, filtered, power))
