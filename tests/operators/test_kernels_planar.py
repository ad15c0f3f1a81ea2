"""The parallel-beam and fan-beam CPU kernels, against the dense model and against ASTRA."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pnp
from operators.backends import backproject
from tests.operators.reference import circular_matrix

ROOT = Path(__file__).parents[2]
BEAMS = ["parallel", "fan"]


def random_scan(beam, seed):
    """Odd sizes, any centre, voxels from a sixth of a pixel to eight, and a source as near as is allowed."""
    random = np.random.default_rng(seed)
    slices, (ny, nx), columns = (2, 6, 9, 21)[seed % 4], random.integers(1, 70, 2), random.integers(1, 90)
    size = (1, 2, 1 / 4, 4, 1 / 6, 8, random.uniform(0.5, 3))[seed % 7]
    grid = pnp.Grid((slices, ny, nx), (1, size, size * random.choice([1, 0.6, 1.7])), (0, *random.normal(0, size, 2)))
    common = {
        "angles": np.r_[np.arange(4) * np.pi / 4, random.uniform(-7, 7, random.integers(0, 40))],
        "detector_shape": (slices, columns),
        "center": random.uniform(0, columns - 1),
    }
    if beam == "parallel":
        return pnp.parallel_beam(**common), grid
    reach = np.hypot(*(np.abs(grid.coordinates(axis)).max() + grid.voxel_size[axis] for axis in (1, 2)))
    near = reach * (1.01, 1.5, 5)[seed % 3]
    return pnp.fan_beam(**common, source_to_axis=near, source_to_detector=1.5 * near, pixel_size=1.5), grid


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def interpolated(geometry, grid, filtered):
    x, y, columns = grid.coordinates(2), grid.coordinates(1)[:, None], np.arange(-1, filtered.shape[1] + 1)
    volume = 0
    for angle, view in zip(geometry.angles, filtered, strict=True):
        depth = 1 + (y * np.cos(angle) - x * np.sin(angle)) / getattr(geometry, "source_to_axis", np.inf)
        image = (x * np.cos(angle) + y * np.sin(angle)) / depth * geometry.magnification / geometry.pixel_size[1]
        volume = volume + np.interp(image + geometry.center, columns, np.pad(view, 1)) / depth**2
    return volume


@pytest.fixture(scope="module", autouse=True)
def other_processors(request, tmp_path_factory):
    """The model test under other compiler targets, with every access checked. Started early: each compiles afresh."""
    runs = {}
    for cpu, lanes, beam in [("generic", 8, "fan"), ("haswell", 16, "parallel")]:
        if any(item.name == f"test_other_processors_agree_and_stay_in_bounds[{cpu}]" for item in request.session.items):
            tests = [f"{__file__}::test_kernels_match_the_model[{beam}]", "-q", "-p", "no:cacheprovider"]
            code = f"import pytest, pnp_runtime.vectors as v; v.LANES = {lanes}; exit(pytest.main({tests}))"
            cache = str(tmp_path_factory.mktemp(cpu))
            settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache, "NUMBA_OPT": "1"}
            if cpu == "generic" or torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
                runs[cpu] = subprocess.Popen(
                    [sys.executable, "-c", code], cwd=ROOT, env=os.environ | settings, stdout=subprocess.PIPE, text=True
                )
    yield runs
    for run in runs.values():
        run.kill()
        run.wait()


@pytest.mark.parametrize("beam", BEAMS)
def test_kernels_match_the_model(beam):
    for seed in range(14):
        geometry, grid = random_scan(beam, seed)
        matrix = circular_matrix(geometry.select(rows=slice(1)), grid.slab(0, 1))[:, 0, :, 0]
        random, A = np.random.default_rng(seed), pnp.Absorption(geometry, grid)
        x, y = random.normal(size=grid.shape), random.normal(size=geometry.shape)
        assert error(A(x), np.tensordot(x, matrix, ((1, 2), (2, 3))).swapaxes(0, 1)) < 5e-6, seed
        assert error(A.T(y), np.tensordot(y, matrix, ((0, 2), (0, 1)))) < 5e-6, seed


@pytest.mark.parametrize("beam", BEAMS)
def test_fbp_interpolates_on_the_detector(beam):
    for seed in range(56):
        geometry, grid = random_scan(beam, seed)
        y = np.random.default_rng(seed).normal(size=geometry.shape)
        volume = backproject(geometry, grid, torch.tensor(y[None], dtype=torch.float32))
        assert error(volume[0, -1].numpy(), interpolated(geometry, grid, y[:, -1])) < 5e-5, seed


@pytest.mark.parametrize("beam", BEAMS)
def test_the_adjoint_is_exact_on_a_wide_detector(beam):
    common = {"angles": np.linspace(0, 6, 11), "detector_shape": (1, 4001), "center": 1987.3}
    distances = {"source_to_axis": 9000, "source_to_detector": 9000} if beam == "fan" else {}
    A = pnp.Absorption(getattr(pnp, f"{beam}_beam")(**common, **distances), pnp.Grid((1, 70, 4001)))
    y = np.random.default_rng(0).normal(size=A.geometry.shape)
    back = A.T(y).astype(np.float64)
    assert np.vdot(A(back), y) == pytest.approx(np.vdot(back, back), rel=1e-6)


@pytest.mark.parametrize("beam", BEAMS)
def test_a_grid_outside_the_beam_gives_zeros(beam):
    distances = {"source_to_axis": 1e13, "source_to_detector": 1e13} if beam == "fan" else {}
    geometry = getattr(pnp, f"{beam}_beam")(angles=[0.1, 0.2], detector_shape=(1, 9), **distances)
    A = pnp.Absorption(geometry, pnp.Grid((1, 5, 5), 1, (0, 0, 1e12)))
    assert not A(np.ones(A.grid.shape)).any() and not A.T(np.ones(geometry.shape)).any()


@pytest.mark.parametrize("beam", BEAMS)
def test_the_number_of_threads_changes_no_bit(beam):
    A, before, results = pnp.Absorption(*random_scan(beam, 7)), torch.get_num_threads(), []
    x = np.random.default_rng(0).normal(size=A.grid.shape)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(A.T(A(x)))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*results)


def test_parallel_beam_matches_astra():
    astra = pytest.importorskip("astra")
    angles, x = np.linspace(0, np.pi, 50, endpoint=False), np.random.default_rng(0).random((61, 75), np.float32)
    projector = astra.create_projector(
        "linear", astra.create_proj_geom("parallel", 0.9, 90, angles), astra.create_vol_geom(*x.shape)
    )
    identifier, expected = astra.create_sino(x[::-1].copy(), projector)  # its 2D arrays have y reversed
    astra.data2d.delete(identifier)
    astra.projector.delete(projector)
    geometry = pnp.parallel_beam(angles=angles, detector_shape=(1, 90), pixel_size=0.9)
    assert error(pnp.Absorption(geometry, pnp.Grid((1, *x.shape)))(x[None])[:, 0], expected) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_other_processors_agree_and_stay_in_bounds(other_processors, cpu):
    if cpu not in other_processors:
        pytest.skip("this processor has no AVX2")
    output, _ = other_processors[cpu].communicate()
    assert other_processors[cpu].returncode == 0, output
