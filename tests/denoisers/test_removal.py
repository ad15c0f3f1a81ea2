import numpy as np
import pytest
import torch
from scipy import ndimage

import pnp
from denoisers.noise import Noise
from denoisers.noise_models import noise_spectra
from denoisers.removal import share_to_remove

BLUR = pnp.as_denoiser(lambda image, sigma: ndimage.gaussian_filter(image, 1))


def white(sigma):
    return Noise(torch.tensor([float(sigma)]), torch.eye(len(noise_spectra()))[:1])


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("sigma", [20, 80, 300])
def test_the_share_does_nearly_as_well_as_the_best_one(foam, sigma, copies):
    truth = np.pad(foam, (0, 128 * (copies - 1)), "symmetric")
    noise = sigma * np.random.default_rng(0).standard_normal(truth.shape, np.float32)
    removed = truth + noise - BLUR(truth + noise, sigma)
    best = np.vdot(removed, noise) / np.vdot(removed, removed)
    share = share_to_remove(BLUR, torch.from_numpy(truth + noise), white(sigma))
    error = (noise - share * removed).std()
    assert error <= noise.std() and error < 1.1 * (noise - min(1, best) * removed).std()
