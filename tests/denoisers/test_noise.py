import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

import pnp
from denoisers.noise import Noise

WHITE = np.random.default_rng(1).standard_normal((128, 128))
RADIUS = np.hypot(*np.mgrid[-64:64, -64:64])
SMOOTH = ndimage.gaussian_filter(WHITE, 1.3, mode="wrap") / ndimage.gaussian_filter(WHITE, 1.3, mode="wrap").std()
BONE = 1000 + 600 * np.tanh(9 * ndimage.gaussian_filter(np.random.default_rng(2).standard_normal((128, 128)), 1.4))
HEAD = ndimage.gaussian_filter(np.select([RADIUS < 36, RADIUS < 54], [35, BONE], -1000), 1)  # in Hounsfield units
STORED = {
    "as it is": lambda image: image,
    "padded": lambda image: np.where(RADIUS < 62, image, -3024),
    "padded far away": lambda image: np.where(RADIUS < 62, image, -1e30),
    "framed in grey": lambda image: np.pad(image, ((40, 40), (0, 0)), constant_values=500),
    "clipped": lambda image: image.clip(-1000, 1200),
    "padded and clipped": lambda image: np.pad(image.clip(-1000), 30, constant_values=-2000),
    "masked": lambda image: image * (RADIUS < 54),
}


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


def test_a_mask_inside_the_object_is_ignored_but_a_clean_region_at_zero_is_not():
    assert sigma(np.rint(5 * WHITE) * (RADIUS > 35)) == pytest.approx(5, rel=0.05)
    assert sigma(np.rint(HEAD - 35 + 0.2 * SMOOTH)) < 0.3


@pytest.mark.parametrize("noise", [WHITE, SMOOTH], ids=["white", "smooth"])
def test_whole_numbers_may_take_the_value_of_the_mask(noise):
    assert sigma(np.rint(3 * noise) * (RADIUS < 55)) == pytest.approx(3, rel=0.1)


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


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
@pytest.mark.parametrize("noise", [WHITE, SMOOTH], ids=["white", "smooth"])
@pytest.mark.parametrize("level", [1.5, 4])
def test_floats_and_whole_numbers_give_the_noise_however_they_are_stored(store, noise, level):
    floats = store(HEAD + level * noise)
    dither = np.random.default_rng(4).standard_normal(floats.shape)
    for image in (floats, np.rint(floats)):
        assert sigma(image) == pytest.approx(level, rel=0.12)
        assert sigma(image + 3e-4 * dither) == pytest.approx(sigma(image), rel=0.02)  # 1e-7 of the range
        assert sigma(1e-5 * image + 1e-7 * dither) == pytest.approx(1e-5 * sigma(image), rel=0.1)


def test_rounding_leaves_the_spectrum_smooth():
    spectrum = pnp.estimate_noise(np.rint(HEAD + 1.5 * SMOOTH))[1]
    noise = np.rint(1.5 * SMOOTH)
    assert np.fft.ifft2(spectrum).real[0, 1] == pytest.approx(np.mean(noise[1:] * noise[:-1]) / noise.var(), abs=0.04)


@pytest.mark.parametrize("level", [0, 0.05, 0.3])
def test_structure_is_not_noise_where_there_is_hardly_any(foam, level):
    for truth in (HEAD, foam, HEAD * (RADIUS < 54)):
        for image in (truth + level * SMOOTH, np.rint(truth + level * SMOOTH)):
            assert sigma(image) < 0.6


@pytest.mark.parametrize("level", [3, 20, 60])
def test_foam_is_not_noise(foam, level):
    assert 0.7 * level < sigma(foam + level * WHITE) < 1.5 * level
    assert sigma(foam + level * SMOOTH) < 1.5 * level


@pytest.mark.parametrize("level", [30, 60])
def test_three_fine_materials_are_not_smooth_noise(slice_noise, level):
    field = ndimage.gaussian_filter(np.random.default_rng(5).standard_normal((128, 128)), 3)
    rock = 500.0 * np.digitize(field / field.std(), [-0.6, 0.6])
    assert sigma(rock) == 0
    assert sigma(ndimage.gaussian_filter(rock, 1.2) + level * slice_noise("hann")) < 1.5 * level


def test_nan_counts_as_masked():
    image = torch.tensor(np.where(RADIUS < 50, 3 * WHITE, np.nan), dtype=torch.float32)
    assert Noise.of([image, image * np.nan]).sigma.tolist() == pytest.approx([3, 0], rel=0.05)


def test_pooling_evens_out_errors_and_follows_the_dose():
    found = torch.tensor([10, 11, 9, 90, 10, 10, 0, 2, 10, 10, 30, 31, 30, 29, 30.0])
    shares = torch.eye(3)[[0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 2, 2, 2, 2, 2]]
    pooled = Noise(found, shares).pooled()
    assert pooled.sigma.tolist() == pytest.approx([10] * 6 + [0, 2.6, 10, 10, 29, 30, 30, 30, 30])
    assert pooled.shares.argmax(1).tolist() == [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 2, 2, 2, 2, 2]
