import numpy as np
import pytest
import torch

import pnp
from tests.operators.ellipsoids import derivatives, radii, scan

BALL = (1.0, (3, -2, 1), (1, 1, 1))


def blob_derivatives(geometry, width):
    """For exp(-r^2 / 2 width^2) about BALL's centre, as a sum of nested balls."""
    edges = np.linspace(0, 4.5 * width, 200)
    levels = -np.diff(np.exp(-0.5 * (edges / width) ** 2))
    shells = zip(levels, (edges[1:] + edges[:-1]) / 2, strict=True)
    return derivatives(geometry, [(level, BALL[1], (radius,) * 3) for level, radius in shells])


@pytest.mark.parametrize("kind", ["parallel", "fan", "cone"])
@pytest.mark.parametrize("pitch", [0.5, 1.0, 2.0])
def test_a_smooth_blob_has_its_closed_form_at_every_angle(kind, pitch):
    geometry = scan(kind, [0, 20, 44, 45, 135, 250], (1, round(64 / pitch)), (1, pitch), center=30.3 / pitch)
    grid = pnp.Grid((3 if kind == "cone" else 1, 64, 64))
    y = pnp.DifferentialPhase(geometry, grid, sensitivity=-3)(np.exp(-0.5 * (radii(grid, BALL) / 6) ** 2))
    expected = -3 * blob_derivatives(geometry, 6)
    errors = np.linalg.norm(y - expected, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))
    assert errors.max() < 0.05
    assert errors[2:5].max() < 0.02  # about 45 degrees


@pytest.mark.parametrize("pitch", [0.5, 0.8, 1.0])
def test_a_uniform_square_shows_no_ripple_at_45_degrees(pitch):
    A = pnp.DifferentialPhase(scan("parallel", [45], (1, round(50 / pitch)), (1, pitch)), pnp.Grid((1, 40, 40)))
    across = A.geometry.column_positions()
    clear = np.abs(across) > 2  # of the ridge
    np.testing.assert_allclose(A(np.ones(A.grid.shape))[0, 0, clear], -2 * np.sign(across[clear]), atol=1e-3)


@pytest.mark.parametrize("kind", ["parallel", "fan", "cone"])
@pytest.mark.parametrize("columns", [1, 19])
def test_the_adjoint_is_the_transpose_and_the_gradient(kind, columns):
    A = pnp.DifferentialPhase(scan(kind, np.arange(0, 360, 25), (3, columns)), pnp.Grid((3, 11, 14), 0.6), 2.5)
    assert pnp.dot_test(A) < 1e-5
    x, y = torch.ones(2, *A.grid.shape, requires_grad=True), torch.rand(2, *A.geometry.shape)
    torch.testing.assert_close(torch.autograd.grad(A(x), x, y)[0], A.T(y))


def test_it_moves_to_another_grid_or_geometry_with_its_sensitivity():
    A = pnp.DifferentialPhase(scan("parallel", np.arange(0, 180, 20), (2, 16)), sensitivity=4)
    x = np.random.default_rng(0).random(A.grid.shape)
    wider = A.on(pnp.Grid((2, 20, 20), 0.5))
    np.testing.assert_allclose(wider(np.pad(x, ((0, 0), (2, 2), (2, 2)))), A(x), atol=1e-3)
    np.testing.assert_allclose(A.on(geometry=A.geometry.select(views=slice(0, None, 2)))(x), A(x)[::2], atol=1e-3)


@pytest.mark.parametrize("sensitivity", [0, np.nan])
def test_a_meaningless_sensitivity_is_refused(sensitivity):
    with pytest.raises(ValueError, match="sensitivity must"):
        pnp.DifferentialPhase(scan("parallel", [0]), sensitivity=sensitivity)
