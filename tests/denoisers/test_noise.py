import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import pnp

WHITE = np.random.default_rng(1).standard_normal((128, 128))
RADIUS = np.hypot(*np.mgrid[-64:64, -64:64])


def sigma(image):
    return float(pnp.estimate_noise(image)[0])


@pytest.mark.parametrize(("window", "zoom"), [("ramp", 1), ("shepp-logan", 1), ("hann", 1), ("cosine", 2), ("ramp", 4)])
def test_fbp_noise(phantom, slice_noise, window, zoom):
    assert sigma(phantom + 0.03 * slice_noise(window, zoom)) == pytest.approx(0.03, rel=0.12)


@pytest.mark.parametrize("window", ["ramp", "hann"])
def test_phase_noise(phantom, slice_noise, window):
    noise = 0.03 * slice_noise(window, phase=True)
    assert sigma(noise) == pytest.approx(0.03, rel=0.05)
    assert sigma(phantom + noise) == pytest.approx(0.03, rel=0.3)  # few of its blocks are free of structure


def test_uneven_fbp_noise_is_taken_where_it_is_strongest(phantom, slice_noise):
    noise = 0.03 * slice_noise() * (0.5 + 0.5 * np.exp(-((RADIUS / 45) ** 4)))
    assert sigma(noise) == pytest.approx(0.03, rel=0.15)
    assert sigma(phantom + 0.005 * slice_noise()) == pytest.approx(0.005, rel=0.15)  # edges do not pass for it


@pytest.mark.parametrize("picture", [data.camera, data.brick, data.gravel, data.moon])
def test_texture_is_not_noise(picture):
    assert sigma(picture()[100:228, 200:328] + 15 * WHITE) == pytest.approx(15, rel=0.15)


@pytest.mark.parametrize("radius", [50, 12])
@pytest.mark.parametrize("level", [0, 40])
def test_a_mask_is_ignored(radius, level):
    assert sigma((level + WHITE) * (radius > RADIUS)) == pytest.approx(1, rel=2 / radius)


def test_air_clipped_at_zero_is_ignored():
    assert sigma(np.maximum(WHITE + 9 * (RADIUS < 35), 0)) == pytest.approx(1, rel=0.06)


def test_whole_numbers_are_no_mask():
    assert sigma(np.rint(WHITE).astype(np.int8)) == pytest.approx(np.rint(WHITE).std(), rel=0.05)


@pytest.mark.parametrize("clean", [data.shepp_logan_phantom, data.checkerboard, lambda: np.ones((40, 40))])
def test_a_clean_image_has_none(clean):
    assert sigma(clean()) == 0


def test_the_spectrum_of_blurred_noise():
    found, spectrum = pnp.estimate_noise(np.stack([WHITE, ndimage.gaussian_filter(WHITE, 1, mode="wrap")]))
    np.testing.assert_allclose(found, [1, (4 * np.pi) ** -0.5], rtol=0.05)
    np.testing.assert_allclose(np.fft.ifft2(spectrum).real[:, 0, 1], [0, np.exp(-1 / 4)], atol=0.03)
