"""What every registered image denoiser must do."""

import numpy as np
import pytest
import torch

import pnp
from denoisers.tiling import denoise_tiled

LEARN_FROM_THE_SCAN = {"noise2self", "noise2inverse"}


@pytest.fixture(scope="module", params=sorted({*pnp.denoiser_names()} - LEARN_FROM_THE_SCAN))
def denoiser(request):
    return pnp.denoiser(request.param)


@pytest.fixture(scope="module")
def truth(phantom):
    return phantom[40:111, 8:75]  # odd sizes


@pytest.fixture(scope="module")
def noisy(truth):
    return truth + 0.05 * np.random.default_rng(0).standard_normal(truth.shape, np.float32)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


@pytest.mark.parametrize("sigma", [0.05, None])
def test_it_halves_the_noise(denoiser, noisy, truth, sigma):
    given = noisy.copy()
    result = denoiser(given, sigma)
    assert isinstance(result, np.ndarray) and result.dtype == np.float32
    assert rms(result - truth) < 0.55 * rms(noisy - truth)
    np.testing.assert_array_equal(given, noisy)


def test_it_gains_on_an_fbp_slice_without_sigma(denoiser, phantom, slice_noise):
    noisy = phantom + 0.05 * slice_noise("hann")
    assert pnp.metrics.psnr(denoiser(noisy), phantom) > pnp.metrics.psnr(noisy, phantom) + 3.5


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1e-12, 0), (0.02, 0), (2000, -1000)])
@pytest.mark.parametrize("sigma", [0.05, None])
def test_the_unit_does_not_matter(denoiser, noisy, scale, offset, sigma):
    result = denoiser(noisy * scale + offset, sigma and sigma * scale)
    assert rms((result - offset) / scale - denoiser(noisy, sigma)) < (2e-3 if offset else 1e-4)


def test_any_array_gives_what_a_clean_copy_does(denoiser, noisy):
    counts = np.rint(20000 * (noisy + 1)).astype(">u2").T
    counts.flags.writeable = False
    np.testing.assert_array_equal(denoiser(counts), denoiser(np.ascontiguousarray(counts, np.float32)))


def test_a_mask_does_not_weaken_it(denoiser, noisy, truth):
    masked = np.pad(noisy + 1, 40)
    assert rms((denoiser(masked)[40:-40, 40:-40] - 1 - truth)[4:-4, 4:-4]) < 0.03


@pytest.mark.parametrize("value", [0, 0.02, -1000])
def test_a_constant_stays(denoiser, value):
    image = np.full((20, 33), value, np.float32)
    np.testing.assert_array_equal(denoiser(image), image)
    np.testing.assert_allclose(denoiser(image, 0.01), image, rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize("shape", [(7, 5), (1, 1), (1, 9), (2, 3, 9, 2)])
@pytest.mark.parametrize("sigma", [1, None])
def test_small_images_keep_their_shape_and_level(denoiser, shape, sigma):
    image = 100 + torch.randn(shape, generator=torch.Generator().manual_seed(0))
    result = denoiser(image, sigma)
    assert result.shape == shape and (result - 100).abs().max() < 5


def test_images_in_a_batch_are_independent(denoiser, noisy):
    batch = np.stack([noisy, 50 * noisy[::-1], 0 * noisy])
    for result, image, scale in zip(denoiser(batch), batch, (1, 50, 1), strict=True):
        assert rms(result - denoiser(image)) < 1e-5 * scale


@pytest.mark.parametrize("axis", [1, 2])
def test_tiles_with_the_declared_halo_leave_no_seam(denoiser, phantom, axis):
    if denoiser.halo is None:
        pytest.skip("declares no halo")
    length = 2 * denoiser.halo + 4 * denoiser.alignment + 45
    strip = torch.from_numpy(np.resize(phantom[:, 40:66], (length, 26)))[None].transpose(1, axis)
    strip = strip + 0.05 * torch.randn(strip.shape, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        tiled = denoise_tiled(denoiser, strip, tile=length // 2 + 1)
        torch.testing.assert_close(tiled, denoiser(strip), rtol=0, atol=2e-5)


def test_the_declared_averagedness_holds(denoiser, noisy):
    if (share := denoiser.averagedness) is None:
        pytest.skip("promises nothing")
    image = torch.from_numpy(noisy[:32, :32].copy())
    centre, step = denoiser(image, 0.05), torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    for _ in range(25):  # power iteration turns the step to where the nonexpansive part stretches most
        step = 0.1 * step / step.norm()
        step = (denoiser(image + step, 0.05) - centre - (1 - share) * step) / share
        assert step.norm() < 0.1 * 1.001


def test_bad_input_is_named(denoiser, noisy):
    with pytest.raises(ValueError, match="1 values that are NaN"):
        denoiser(np.where(noisy == noisy.max(), np.nan, noisy))
    with pytest.raises(ValueError, match="sigma must be"):
        denoiser(noisy, -1)
    with pytest.raises(ValueError, match=r"\(\.\.\., y, x\)"):
        denoiser(noisy[0])
