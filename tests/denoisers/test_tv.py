import numpy as np
import pytest
import torch
from skimage.restoration import denoise_tv_chambolle

import pnp
from denoisers.tv import _change


@pytest.fixture
def noisy(phantom):
    return phantom[50:81, 10:47] + 0.05 * np.random.default_rng(0).standard_normal((31, 37), np.float32)


def test_it_is_scikit_images_minimiser(noisy):
    exact = denoise_tv_chambolle(noisy.astype(float), 0.8 * 0.05, eps=0, max_num_iter=8000)
    assert (pnp.denoiser("tv")(noisy, 0.05) - exact).std() < 0.002 * 0.05


def test_a_step_shrinks_by_the_weight_over_each_sides_width():
    step = np.repeat([[0.0] * 4 + [10.0] * 8], 5, 0)
    np.testing.assert_allclose(pnp.denoiser("tv", weight=2)(step, 1)[2], [2 / 4] * 4 + [10 - 2 / 8] * 8, atol=1e-3)


def test_gradients_match_differences_of_the_fast_path(noisy):
    tv, image = pnp.denoiser("tv"), torch.from_numpy(noisy)
    probe = 20 * (image - tv(image, 0.05))
    given, sigma = image.clone().requires_grad_(), torch.tensor(0.05, requires_grad=True)
    result = tv(given, sigma)
    torch.testing.assert_close(result.detach(), tv(image, 0.05))
    (result * probe).sum().backward()
    along_probe = ((tv(image + 1e-4 * probe, 0.05) - tv(image - 1e-4 * probe, 0.05)) * probe).sum() / 2e-4
    along_sigma = ((tv(image, 0.0501) - tv(image, 0.0499)) * probe).sum() / 2e-4
    assert float((given.grad * probe).sum()) == pytest.approx(float(along_probe), rel=0.02)
    assert float(sigma.grad) == pytest.approx(float(along_sigma), rel=0.05)


def test_threads_do_not_change_the_result():
    image, momenta = np.random.default_rng(0).standard_normal((130, 21), np.float32), np.full(60, 0.9, np.float32)
    np.testing.assert_array_equal(_change(image, momenta, bands=3), _change(image, momenta, bands=1))


def test_admm_with_it_reaches_a_fixed_point(noisy):
    tv, seen = pnp.denoiser("tv"), np.random.default_rng(2).uniform(0.3, 3, noisy.shape).astype(np.float32)
    state = noisy
    for _ in range(60):
        clean = tv(state, 0.05)
        change = (seen * noisy + 2 * clean - state) / (seen + 1) - clean
        state = state + change
    assert np.linalg.norm(change) < 1e-6 * np.linalg.norm(clean)
