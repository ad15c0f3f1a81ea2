"""The Triton kernels against the dense model: on CUDA where there is one, and otherwise in Triton's interpreter."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import pnp
from operators import backends
from tests.operators.reference import circular_matrix, hat

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
interpreter = pytest.importorskip("triton.runtime.interpreter")
gpu = pytest.importorskip("operators.gpu")

KINDS = ["parallel", "fan", "cone"]
SEEDS = range(6 if DEVICE == "cpu" else 60)


@pytest.fixture(autouse=True)
def _loop_bounds(monkeypatch):
    """Triton 3.6 interprets a loop's bound as `int(array of one)`, which NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def patch_index_too(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_index_too)


def beam(kind, radius, magnification=1.5, center_row=None, **given):
    if kind == "parallel":
        return pnp.parallel_beam(**given)
    given |= {"source_to_axis": radius, "source_to_detector": radius * magnification}
    return pnp.fan_beam(**given) if kind == "fan" else pnp.cone_beam(**given, center_row=center_row)


def random_scan(kind, seed):
    """Voxels from a quarter of a pixel to four on each axis, anything off centre, and a source that may be close."""
    random = np.random.default_rng(seed)
    slices, columns = [1, 5, 16, 33][seed % 4], random.integers(1, 24)
    rows = random.integers(1, 40) if kind == "cone" else slices
    size = 2 ** (random.uniform(-0.5, 0.5, 3) + [-1.5, 0, 1.5][seed % 3])
    grid = pnp.Grid((slices, *random.integers(1, 10, 2)), size, random.normal(0, 0.7, 3) * size)
    reach = np.hypot(*(np.abs(grid.coordinates(axis)).max() + size[axis] for axis in (1, 2)))
    geometry = beam(
        kind,
        reach * random.choice([1.02, 3, 30]),
        angles=[random.integers(8) * np.pi / 4, *random.uniform(-np.pi, np.pi, 2)],
        detector_shape=(rows, columns),
        pixel_size=1.0 if kind == "parallel" else 1.5,
        center=columns * random.uniform(0.2, 0.8),
        center_row=rows * random.uniform(0, 1),
    )
    batch = 1 + (seed % 5 == 3)
    return geometry, grid, random.normal(size=(batch, *grid.shape)), random.normal(size=(batch, *geometry.shape))


def on_device(values):
    return torch.tensor(values, dtype=torch.float32, device=DEVICE)


def assert_close(found, expected):
    np.testing.assert_allclose(found.cpu(), expected, rtol=0, atol=5e-5 * np.abs(expected).max() + 1e-6)


def assert_dense(geometry, grid, volume, projections):
    matrix, projector = circular_matrix(geometry, grid), gpu.projector(geometry, grid)
    assert_close(projector.forward(on_device(volume)), np.einsum("vrczyx,bzyx->bvrc", matrix, volume))
    assert_close(projector.adjoint(on_device(projections)), np.einsum("vrczyx,bvrc->bzyx", matrix, projections))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_pair_is_the_dense_model(kind, seed):
    assert_dense(*random_scan(kind, seed))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "rows", "columns"), [((130, 2, 3), 130, 5), ((2, 3, 35), 2, 70)])
def test_programs_meet_without_seams(kind, shape, rows, columns, monkeypatch):
    """At 0 degrees, with voxels of whole pixels, rays run exactly through centres and cell boundaries."""
    monkeypatch.setattr(gpu.cone_adjoint, "TABLE_BYTES", 1)
    geometry = beam(kind, 400, 1, angles=[0, 2.6], detector_shape=(rows, columns), pixel_size=(1, 0.5))
    random = np.random.default_rng(0)
    assert_dense(geometry, pnp.Grid(shape), random.normal(size=(1, *shape)), random.normal(size=(1, *geometry.shape)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_backprojection_interpolates_on_the_detector(kind, seed):
    geometry, grid, expected, filtered = random_scan(kind, seed)
    (_, rows, columns), power = geometry.shape, 1 + seed % 2
    z, y, x = np.meshgrid(*(grid.coordinates(axis) for axis in range(3)), indexing="ij")
    expected[:] = 0
    for view, angle in enumerate(geometry.angles):
        zoom = 1 / (1 + (y * np.cos(angle) - x * np.sin(angle)) / getattr(geometry, "source_to_axis", np.inf))
        column = (x * np.cos(angle) + y * np.sin(angle)) * zoom * geometry.magnification / geometry.pixel_size[1]
        row = z * zoom * geometry.magnification / geometry.pixel_size[0] + geometry.center_row
        row = np.indices(grid.shape)[0] if geometry.planar else row
        weights = hat(row[..., None] - np.arange(rows)), hat(column[..., None] + geometry.center - np.arange(columns))
        expected += zoom**power * np.einsum("zyxr,zyxc,brc->bzyx", *weights, filtered[:, view], optimize=True)
    assert_close(gpu.backproject(geometry, grid, on_device(filtered), power), expected)


def per_view_scan():
    _, middle, across, up = (vectors := beam("cone", 20, angles=[0, 1], detector_shape=(4, 5)).vectors()).swapaxes(0, 1)
    return pnp.vector_geometry(
        detector_shape=(4, 5), source=vectors[:, 0], detector_center=middle, column_step=across, row_step=up
    )


def test_what_the_kernels_cannot_do_goes_to_the_cpu_with_a_notice(monkeypatch):
    grid, cuda, cone = pnp.Grid((3, 3, 3)), torch.device("cuda"), beam("cone", 20, angles=[0], detector_shape=(4, 5))
    host = type(backends.projector("numba", cone, grid, cuda))
    assert not isinstance(backends.projector("auto", cone, grid, cuda), host)
    with pytest.warns(UserWarning, match="on the CPU.*only parallel_beam"):
        assert isinstance(backends.projector("auto", per_view_scan(), grid, cuda), host)
    with pytest.warns(UserWarning, match="on the CPU.*rows high"):
        assert isinstance(backends.projector("auto", replace(cone, pixel_size=(1e-4, 1)), grid, cuda), host)
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.warns(UserWarning, match="on the CPU.*Triton is not installed"):
        assert isinstance(backends.projector("auto", cone, grid, cuda), host)


def test_asking_for_the_kernels_where_they_cannot_run_is_an_error(monkeypatch):
    monkeypatch.setattr(gpu, "INTERPRETED", False)
    grid = pnp.Grid((4, 3, 3))
    with pytest.raises(ValueError, match=r"only parallel_beam.*use backend='auto'"):
        pnp.Absorption(per_view_scan(), grid, backend="triton")(np.zeros(grid.shape))
    with pytest.raises(ValueError, match="needs CUDA tensors"):
        pnp.Absorption(beam("fan", 20, angles=[0], detector_shape=(4, 5)), grid, backend="triton")(np.zeros(grid.shape))
