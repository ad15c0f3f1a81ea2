import numpy as np
import pytest
import torch
from scipy import ndimage

from pnp.noise import noise_scale
from tests.pnp.preprocess.scans import HALF, OBJECTS, parallel, project

SPARSE = np.arange(45) * 4.0


@pytest.mark.parametrize("degrees", [HALF, SPARSE, np.arange(90) * 111.246])
@pytest.mark.parametrize("name", ["ellipses", "wires", "tubes", "wide"])
def test_weighted_noise_is_measured_and_edges_are_not(name, degrees):
    clean = project(parallel(degrees), OBJECTS[name])
    weights = 1000 * np.exp(-clean)
    noise = np.random.default_rng(0).normal(size=clean.shape) / np.sqrt(weights)
    assert noise_scale(clean + 0.7 * noise, weights) == pytest.approx(0.7, rel=0.1)
    assert noise_scale(clean) < (1e-3 if degrees[1] < 100 else 1e-2) * clean.max()


def test_differential_phase_as_tensors_in_any_unit():
    phase = np.diff(project(parallel(SPARSE), OBJECTS["ellipses"]))
    values = torch.from_numpy(phase + np.random.default_rng(0).normal(0, 0.004, phase.shape))
    assert noise_scale(values) == pytest.approx(0.004, rel=0.1)
    assert noise_scale(1e-6 * values, torch.full_like(values, 4)) == pytest.approx(2e-6 * noise_scale(values), rel=1e-3)


@pytest.mark.parametrize("degrees", [HALF, SPARSE])
@pytest.mark.parametrize("blur", [0.8, 1.5])
def test_a_scintillators_blur_does_not_hide_noise(degrees, blur):
    clean = project(parallel(degrees, rows=6), OBJECTS["ellipses"], samples=1)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), (0, blur, blur), mode="wrap")
    assert noise_scale(clean + 0.02 * noise / noise.std()) == pytest.approx(0.02, rel=0.15)


def test_samples_without_weight_and_outliers_do_not_count():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(300, 5, 400)), rng.random((300, 5, 400)) > 0.02
    values[~weights] = np.nan
    values[rng.random(values.shape) < 0.001] = 50
    assert noise_scale(values, weights) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 3), (1, 1, 200), (200, 1, 1), (3, 40, 5)])
def test_tiny_arrays(shape):
    expected = 1 if np.prod(shape) > 100 else 0
    assert noise_scale(np.random.default_rng(0).normal(size=shape)) == pytest.approx(expected, abs=0.3)
