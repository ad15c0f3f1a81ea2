"""What `pnp.Absorption` promises in every geometry."""

import numpy as np
import pytest
import torch

import pnp
from tests.operators.reference import circular_matrix, hat

KINDS = ["parallel", "fan", "cone", "per-view"]


def random_operator(kind, seed):
    random = np.random.default_rng(seed)
    rows, columns, slices = random.integers(1, 20), random.integers(3, 60), random.integers(1, 20)
    shape = (rows if kind == "fan" else slices, *random.integers(2, 45, 2))
    grid = pnp.Grid(shape, random.uniform(0.4, 2.5, 3), (0, *random.normal(0, 1, 2)))
    common = {
        "angles": random.uniform(0, 2 * np.pi, random.integers(3, 30)),
        "detector_shape": (rows, columns),
        "pixel_size": random.uniform(0.7, 1.5, 2),
        "center": random.uniform(0.2, 0.8) * columns,
    }
    if kind == "parallel":
        return pnp.Absorption(pnp.parallel_beam(**common), grid)
    geometry = (pnp.fan_beam if kind == "fan" else pnp.cone_beam)(**common, source_to_axis=150, source_to_detector=220)
    if kind == "per-view":
        source, middle, across, up = (geometry.vectors() + random.normal(0, 0.1, (geometry.views, 4, 3))).swapaxes(0, 1)
        geometry = pnp.vector_geometry(
            detector_shape=(rows, columns), source=source, detector_center=middle, column_step=across, row_step=up
        )
    return pnp.Absorption(geometry, grid)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture
def A():
    return pnp.Absorption(pnp.parallel_beam(angles=np.linspace(0, 3, 7), detector_shape=(3, 11)), pnp.Grid((3, 9, 10)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_adjoint_is_the_transpose(kind):
    for seed in range(12):
        A = random_operator(kind, seed)
        x, y = noise(*A.grid.shape), noise(*A.geometry.shape).astype(np.float64)
        projected = A(x)
        typical = np.linalg.norm(projected)  # the size of its product with unit noise
        assert abs(np.vdot(projected, y) - np.vdot(x, A.T(y).astype(np.float64))) < 1e-5 * typical, seed


@pytest.mark.parametrize(("slices", "height", "level"), [(2, 2.0, 0.0), (9, 0.5, 0.2), (4, 1.0, 0.3), (1, 1.0, 9.0)])
def test_parallel_rows_interpolate_between_slices(slices, height, level):
    geometry = pnp.parallel_beam(angles=[0.3, 2.0], detector_shape=(4, 9))
    grid = pnp.Grid((slices, 6, 7), (height, 1, 1), (level, 0, 0))
    in_plane = circular_matrix(geometry.select(rows=slice(1)), grid.slab(0, 1))[:, 0, :, 0]
    along_z, x = hat((geometry.row_positions()[:, None] - grid.coordinates(0)) / height), noise(*grid.shape)
    expected = np.einsum("vcyx,rz,zyx->vrc", in_plane, along_z, x)
    np.testing.assert_allclose(pnp.Absorption(geometry, grid)(x), expected, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_batch_axes_are_independent(kind):
    A = random_operator(kind, 1)
    for apply, shape in ((A, A.grid.shape), (A.T, A.geometry.shape)):
        batch = noise(2, 3, *shape)
        np.testing.assert_allclose(apply(batch), [[apply(one) for one in row] for row in batch], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_first_and_second_order_in_both_directions(kind):
    A = random_operator(kind, 2)
    for apply, transposed, shape in ((A, A.T, A.grid.shape), (A.T, A, A.geometry.shape)):
        x, direction = torch.from_numpy(noise(2, 2, *shape)).double()
        (gradient,) = torch.autograd.grad(apply(x.requires_grad_()).square().sum() / 2, x, create_graph=True)
        (curvature,) = torch.autograd.grad(gradient, x, direction)
        torch.testing.assert_close(gradient.float(), transposed(apply(x)))
        torch.testing.assert_close(curvature.float(), transposed(apply(direction)))


def test_lengths_scale_the_line_integrals_and_nothing_else():
    def project(unit):
        geometry = pnp.fan_beam(
            angles=[0, 1],
            detector_shape=(1, 9),
            pixel_size=unit,
            source_to_axis=30 * unit,
            source_to_detector=40 * unit,
        )
        return pnp.Absorption(geometry)(noise(1, 9, 9)) / unit

    np.testing.assert_allclose(project(1e-6), project(1.0), atol=1e-5)


AWKWARD = {
    "transposed": np.asfortranarray,
    "sliced": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "big-endian": lambda x: x.astype(">f4"),
    "integer": lambda x: x.astype(np.uint16),
    "float64": lambda x: x.astype(np.float64),
    "strided tensor": lambda x: torch.from_numpy(np.asfortranarray(x)),
    "half tensor": lambda x: torch.from_numpy(x).half(),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_arrays_give_the_result_of_a_clean_copy(A, name):
    for apply, shape in ((A, A.grid.shape), (A.T, A.geometry.shape)):
        clean = np.round(np.abs(noise(*shape)) * 50)
        given = AWKWARD[name](clean.copy())
        result = apply(given)
        assert type(result) is type(given)
        np.testing.assert_array_equal(result, apply(clean))
        np.testing.assert_array_equal(given, clean)


def test_swapped_axes_name_the_expected_order(A):
    with pytest.raises(ValueError, match=r"\(view, row, column\) = \(7, 3, 11\).*another order"):
        A.T(noise(3, 7, 11))
    with pytest.raises(ValueError, match=r"\(z, y, x\)"):
        A(noise(9, 10))


def test_impossible_set_ups_are_refused():
    fan = pnp.fan_beam(angles=[0], detector_shape=(2, 9), source_to_axis=20, source_to_detector=30)
    with pytest.raises(ValueError, match="source is only 20 mm away"):
        pnp.Absorption(fan, pnp.Grid((2, 40, 40)))
    with pytest.raises(ValueError, match="2 rows and 3 slices"):
        pnp.Absorption(fan, pnp.Grid((3, 9, 9)))
    with pytest.raises(ValueError, match="no back end 'cuda'"):
        pnp.Absorption(fan, backend="cuda")
