import numba
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage
from skimage import data

import pnp
from denoisers.bm3d.filtering import SPAN, _haar_variances
from denoisers.bm3d.matching import OUTSIDE, REACH, ROW, STEP, WINDOW, match
from denoisers.bm3d.stages import stages, white_stages
from pnp_runtime.vectors import LANES


@pytest.mark.slow
def test_it_reaches_the_reference_implementations_psnr():
    truth = data.camera() / 255
    noisy = truth + 25 / 255 * np.random.default_rng(0).standard_normal(truth.shape)
    assert pnp.metrics.psnr(pnp.denoiser("bm3d")(noisy, 25 / 255), truth) > 29.91 - 0.15  # PyPI's bm3d 4.0.3


def test_matching_agrees_with_brute_force():
    image = np.random.default_rng(0).standard_normal((36, 52), np.float32)
    padded = np.pad(image, (REACH, REACH + LANES), constant_values=OUTSIDE)
    found, counts = np.empty((12, 8, 16), np.uint16), np.empty((12, 8), np.uint8)
    match(padded, white_stages()[0].penalty, found, counts)
    assert (counts == 16).all()
    patches = sliding_window_view(padded.astype(float), (8, 8))
    for column, row in np.ndindex(12, 8):
        window = patches[row * STEP :, column * STEP :][:WINDOW, :WINDOW]
        distances = np.square(window - window[REACH, REACH]).sum((2, 3))
        chosen = distances[*np.divmod(found[column, row], ROW)]
        np.testing.assert_allclose(chosen, np.sort(distances, None)[:16], rtol=1e-3)


def test_the_variances_are_those_of_simulated_noise():
    blur = ndimage.fourier_gaussian(np.ones((32, 32)), 0.7)
    noise = fft.ifft2(fft.fft2(np.random.default_rng(0).standard_normal((3000, 32, 32))) * blur).real
    corners = np.array([(0, 0), (0, 1), (2, 0), (3, 4)])
    patches = np.stack([fft.dctn(noise[:, y : y + 8, x : x + 8], axes=(1, 2), norm="ortho") for y, x in corners])
    haar = np.array([[1, 1, 1, 1], [2**0.5, -(2**0.5), 0, 0], [1, 1, -1, -1], [0, 0, 2**0.5, -(2**0.5)]]) / 2
    stage, variances = stages(blur**2)[1], np.empty((4, 8, LANES), np.float32)
    codes = (corners @ (SPAN, 1)).astype(np.int32)
    numba.njit(lambda *given: _haar_variances(*given))(
        codes, 4, stage.covariances, stage.slots, np.empty(16, np.int32), variances
    )
    simulated = np.tensordot(haar, patches, 1).var(1) / noise.var()
    np.testing.assert_allclose(variances[..., :8], simulated, rtol=0.12, atol=1e-4)


def test_the_spectrum_helps_and_is_estimated(phantom, slice_noise):
    noise = 0.05 * slice_noise("hann")
    spectrum = ndimage.gaussian_filter(np.abs(fft.fft2(noise)) ** 2, 3, mode="wrap")
    white, known, estimated = (
        pnp.metrics.psnr(pnp.denoiser("bm3d", spectrum=given)(phantom + noise, sigma), phantom)
        for given, sigma in [(None, 0.05), (spectrum, 0.05), (None, None)]
    )
    assert known > white + 2 and estimated > known - 0.3


def test_threads_do_not_change_the_result():
    image, threads = np.random.default_rng(0).standard_normal((200, 30)), torch.get_num_threads()
    results = []
    for count in (1, 2, threads):
        torch.set_num_threads(count)
        results.append(pnp.denoiser("bm3d")(image, 0.7))
    np.testing.assert_array_equal(*results[:2])


@pytest.mark.parametrize("spectrum", [np.ones(5), -np.ones((4, 4)), np.zeros((4, 4)), np.ones((3, 4, 4))])
def test_a_bad_spectrum_is_refused(spectrum):
    with pytest.raises(ValueError, match="spectr"):
        pnp.denoiser("bm3d", spectrum=spectrum)(np.eye(9), 1)
