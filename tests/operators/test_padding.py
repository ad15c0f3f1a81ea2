import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, lsqr

import pnp
from operators.padding import covering_grid
from tests.operators.ellipsoids import projections, radii, scan

CIRCLE = np.arange(0, 360, 4)
OPERATORS = [pnp.Absorption, pnp.DifferentialPhase]


def cylinder(radius, x=0):
    return [(1.0, (x, 0, 0), (radius, radius, np.inf))]


def solve_and_crop(A, y):
    grid = covering_grid(A, y)
    B = A.on(grid)
    matrix = LinearOperator(
        (y.size, np.prod(grid.shape)),
        lambda x: B(x.reshape(grid.shape)).ravel(),
        lambda y: B.T(y.reshape(A.geometry.shape)).ravel(),
        dtype=np.float32,
    )
    volume = lsqr(matrix, y.ravel(), iter_lim=15, x0=pnp.fbp(B, y).ravel())[0].reshape(grid.shape)
    starts = [(A.grid.coordinates(axis)[0] - grid.coordinates(axis)[0]) / grid.voxel_size[axis] for axis in range(3)]
    np.testing.assert_allclose(starts, np.round(starts), atol=1e-6)
    return volume[
        tuple(slice(round(start), round(start) + count) for start, count in zip(starts, A.grid.shape, strict=True))
    ]


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", ["parallel", "fan", "cone"])
@pytest.mark.parametrize(("center", "noise"), [(None, 0), (None, 0.03), (6, 0)])
def test_an_object_inside_the_grid_leaves_it_alone(operator, kind, center, noise):
    A = operator(scan(kind, CIRCLE, (32, 48), 1.0, center=center), pnp.Grid((32, 40, 40)))
    y = projections(A, [(1.0, (2, -1, 0), (17, 17, 14))])
    assert covering_grid(A, y + noise * y.max() * np.random.default_rng(0).normal(size=y.shape)) is A.grid
    assert covering_grid(A, 0 * y) is A.grid


def test_an_object_in_the_corners_is_inside_the_grid():
    A = pnp.Absorption(scan("parallel", CIRCLE, (1, 64), 1.0), pnp.Grid((1, 40, 40)))
    assert covering_grid(A, A(np.ones(A.grid.shape))) is A.grid


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", ["parallel", "fan"])
def test_it_grows_only_where_the_object_sticks_out(operator, kind):
    A = operator(scan(kind, CIRCLE), pnp.Grid((1, 30, 30)))
    grid = covering_grid(A, projections(A, cylinder(12, x=14)))
    assert grid.shape[:2] == (1, 30)
    assert grid.coordinates(2)[0] == A.grid.coordinates(2)[0]
    assert 26 < grid.coordinates(2)[-1] < 30


@pytest.mark.parametrize("kind", ["parallel", "fan"])
@pytest.mark.parametrize(("radius", "voxels"), [(28, 32), (36, 64), (50, 64)])
def test_a_wide_object_leaves_no_bright_rim(kind, radius, voxels):
    A = pnp.Absorption(scan(kind, CIRCLE), pnp.Grid((1, voxels, voxels)))
    volume = solve_and_crop(A, projections(A, cylinder(radius)))
    distance = radii(A.grid, cylinder(voxels / 2)[0])
    assert volume[(distance > 0.9) & (distance < 1)].mean() < 1.1 * volume[distance < 0.5].mean() < 1.25


@pytest.mark.parametrize(
    ("kind", "slices", "height"), [("cone", 24, 1), ("cone", 8, 1), ("parallel", 4, 2), ("parallel", 12, 2)]
)
def test_a_tall_object_leaves_no_bright_end_slices(kind, slices, height):
    A = pnp.Absorption(scan(kind, CIRCLE, (24, 48), (1, 1.5)), pnp.Grid((slices, 32, 32), (height, 2, 2)))
    volume = solve_and_crop(A, projections(A, cylinder(26)))
    np.testing.assert_allclose(volume[:, radii(A.grid, cylinder(20)[0])[0] < 1].mean(1), 1, atol=0.05)


def test_rows_that_are_slices_need_no_more_slices():
    A = pnp.Absorption(scan("parallel", CIRCLE, (8, 128)), pnp.Grid((4, 64, 64), (0.5, 1, 1)))
    assert covering_grid(A, projections(A, cylinder(20))) is A.grid


def test_it_stays_clear_of_the_source_and_bounded():
    A = pnp.Absorption(scan("cone", CIRCLE, (8, 64), 3.0), pnp.Grid((8, 64, 64), 3.0))
    assert A.on(covering_grid(A, np.ones(A.geometry.shape))).grid.shape > A.grid.shape
    tiny = A.on(pnp.Grid((4, 4, 4), 0.01))
    assert max(covering_grid(tiny, np.ones(A.geometry.shape)).shape) <= 4 + 2 * 256


def test_a_helix_gets_the_slices_that_it_passes():
    source, middle, across, up = scan("cone", CIRCLE, (8, 64), 1.0).vectors().swapaxes(0, 1)
    rise = np.linspace(-10, 10, len(CIRCLE))[:, None] * [0, 0, 1]
    helix = pnp.vector_geometry(
        detector_shape=(8, 64), source=source + rise, detector_center=middle + rise, column_step=across, row_step=up
    )
    A = pnp.Absorption(helix, pnp.Grid((10, 48, 48)))
    grid = covering_grid(A, projections(A, cylinder(20)))
    assert grid.shape[1:] == (48, 48)
    assert 28 <= grid.shape[0] <= 32
