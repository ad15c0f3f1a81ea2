import numpy as np
import pytest
import torch
from scipy import ndimage, special
from skimage.metrics import structural_similarity

from pnp import metrics

RADIUS = np.hypot(*np.mgrid[-64:64, -64:64])
TRUTH = 1.0 * (RADIUS < 56) + 0.2 * (RADIUS < 25)
NOISE = np.random.default_rng(0).standard_normal(TRUTH.shape)


@pytest.mark.parametrize("unit", [1, 1e-7])
def test_closed_forms(unit):
    truth, noisy = unit * TRUTH, unit * (TRUTH + 0.02 * NOISE)
    assert metrics.nmae(torch.tensor(1.1 * truth, requires_grad=True), truth) == pytest.approx(0.1)
    assert metrics.psnr(truth + 0.012 * unit, truth) == pytest.approx(40)
    assert metrics.psnr(truth, truth) == np.inf
    ring, core = metrics.flat_regions(truth)
    assert (TRUTH[ring] == 1).all() and (TRUTH[core] == 1.2).all()
    assert metrics.snr(noisy, ring) == pytest.approx(50, rel=0.03)
    assert metrics.cnr(noisy, ring, core) == pytest.approx(10, rel=0.04)
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1.2 * unit}
    assert metrics.ssim(noisy, truth) == pytest.approx(structural_similarity(noisy, truth, **wang))


def test_air_is_no_region_in_hounsfield_units():
    hounsfield = 1000 * TRUTH - 960
    assert [hounsfield[mask].mean() for mask in metrics.flat_regions(hounsfield)] == [40, 240]


@pytest.mark.parametrize("blur", [1, 1.6])
def test_edge_width_is_that_of_a_gaussian_edge_despite_noise(blur):
    def disc(width):
        return special.ndtr((40 - RADIUS) / width)

    assert metrics.edge_width(disc(blur) + 0.03 * NOISE, disc(0.7)) == pytest.approx(2.563 * blur, rel=0.04)


def test_a_blurred_faint_edge_shows_beside_a_sharp_outline():
    truth = ndimage.gaussian_filter(TRUTH, 0.7)
    smeared = np.where(RADIUS < 40, ndimage.gaussian_filter(TRUTH, 2), truth)
    assert metrics.edge_width(smeared, truth) > 1.25 * metrics.edge_width(truth, truth)
    assert np.isnan(metrics.edge_width(NOISE, np.ones_like(NOISE)))


def test_the_noise_spectrum_follows_the_filter():
    frequency, power = metrics.noise_spectrum(3 * ndimage.gaussian_filter(NOISE, 0.8, mode="wrap"), bins=16)
    np.testing.assert_allclose(power[3:12], 9 * np.exp(-((2 * np.pi * 0.8 * frequency[3:12]) ** 2)), rtol=0.2)


def test_shapes_must_match():
    with pytest.raises(ValueError, match=r"\(128, 1\).*\(128, 128\)"):
        metrics.psnr(TRUTH[:, :1], TRUTH)
