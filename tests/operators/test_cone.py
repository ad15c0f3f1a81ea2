import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

import pnp
from operators import backends
from operators.cpu import cone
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


def interpolated(geometry, grid, filtered):
    z, y, x = np.meshgrid(*(grid.coordinates(axis) for axis in range(3)), indexing="ij")
    volume = np.zeros(grid.shape)
    for angle, view in zip(geometry.angles, filtered, strict=True):
        depth = geometry.source_to_axis - x * np.sin(angle) + y * np.cos(angle)
        zoom = geometry.source_to_detector / depth
        row = geometry.center_row + z * zoom / geometry.pixel_size[0]
        column = geometry.center + (x * np.cos(angle) + y * np.sin(angle)) * zoom / geometry.pixel_size[1]
        volume += (
            map_coordinates(view, [row, column], order=1, mode="grid-constant") * (zoom / geometry.magnification) ** 2
        )
    return volume


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max() + 1e-6)


def fdk_backprojection(geometry, grid, filtered):
    return backends.backproject(geometry, grid, torch.tensor(filtered[None], dtype=torch.float32))[0].numpy()


def assert_models(geometry, grid, volume, projections):
    matrix, operator = circular_matrix(geometry, grid), pnp.Absorption(geometry, grid)
    assert_close(operator(volume), np.tensordot(matrix, volume, 3))
    assert_close(operator.T(projections), np.tensordot(projections, matrix, 3))
    found = fdk_backprojection(geometry, grid, projections)
    assert_close(found, interpolated(geometry, grid, projections))


def scan(views, detector_shape, pixel_size=1.5, radius=200, **offsets):
    return pnp.cone_beam(
        angles=-np.linspace(0, 2 * np.pi, views, endpoint=False),
        detector_shape=detector_shape,
        pixel_size=pixel_size,
        source_to_axis=radius,
        source_to_detector=1.5 * radius,
        **offsets,
    )


def noise(*shapes):
    random = np.random.default_rng(0)
    return (random.normal(size=shape).astype(np.float32) for shape in shapes)


@pytest.mark.parametrize("seed", range(40))
def test_random_scans_follow_the_models(seed):
    assert_models(*random_scan(seed))


@pytest.mark.parametrize(
    ("geometry", "grid"),
    [
        *((scan(8, (17, 16), 1.5 / ratio), pnp.Grid((16, 8, 9))) for ratio in (0.25, 1, 2, 4)),
        (scan(3, (1, 1)), pnp.Grid((1, 1, 1))),
        (scan(3, (9, 9)), pnp.Grid((2, 3, 3), (40, 1, 1))),
        (scan(3, (9, 9)), pnp.Grid((70, 3, 3), (0.02, 1, 1))),
        (scan(3, (9, 9)), pnp.Grid((4, 3, 3), 1, (500, 0, 0))),
        (scan(3, (9, 9), center=-300), pnp.Grid((4, 3, 3))),
        (scan(3, (9, 9), center_row=-300), pnp.Grid((4, 3, 3), 1, (304, 0, 0))),
        (scan(3, (700, 3), 1.1), pnp.Grid((530, 1, 2))),
    ],
)
def test_extreme_scans_follow_the_models(geometry, grid):
    assert_models(geometry, grid, *noise(grid.shape, geometry.shape))


@pytest.mark.parametrize("shape", [(44, 60, 61), (3, 24, 1536), (900, 9, 17)])
def test_dot_product(shape):
    geometry = scan(12, (2 * shape[0], 2 * shape[2]), 0.75, radius=2000, center=shape[2] - 3.3)
    operator = pnp.Absorption(geometry, pnp.Grid(shape))
    volume, projections = noise(shape, geometry.shape)
    left, right = operator(volume).astype(float), operator.T(projections).astype(float)
    assert np.vdot(left, projections) == pytest.approx(np.vdot(volume, right), rel=1e-5)


def test_threads_batches_and_chunks_change_nothing(monkeypatch):
    geometry, grid = scan(37, (30, 50), 1.1), pnp.Grid((20, 40, 33))
    operator = pnp.Absorption(geometry, grid)
    volumes, projections = noise((2, *grid.shape), (2, *geometry.shape))
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append((operator(volumes), operator.T(projections), fdk_backprojection(geometry, grid, projections[1])))
    np.testing.assert_equal(*results)
    monkeypatch.setattr(cone, "_CHUNK", 20_000)
    assert_close(operator(volumes[1]), results[0][0][1])
    assert_close(operator.T(projections[1]), results[0][1][1])
    assert_close(fdk_backprojection(geometry, grid, projections[1]), results[0][2])


@pytest.mark.slow
def test_sixteen_portable_lanes_follow_the_models_within_bounds(tmp_path):
    script = (
        "import sys, pytest, pnp_runtime.vectors as vectors; vectors.LANES = 16;"
        f"sys.exit(pytest.main(['-qx', '-p', 'no:cacheprovider', '-k', 'scans_follow', {__file__!r}]))"
    )
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, cwd=Path(__file__).parents[2], check=True)
