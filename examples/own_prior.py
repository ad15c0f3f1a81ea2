"""Swap the prior: reconstruct one low-dose scan with the default, with TV and with a function of your own."""

import numpy as np
from skimage.data import shepp_logan_phantom
from skimage.restoration import denoise_nl_means
from skimage.transform import resize

import pnp

truth = 0.08 * resize(shepp_logan_phantom(), (128, 128))[None]  # (z, y, x), in 1/mm
geometry = pnp.parallel_beam(angles=np.linspace(0, np.pi, 180, endpoint=False), detector_shape=(1, 128))
A = pnp.Absorption(geometry, pnp.Grid(truth.shape, voxel_size=1.0))
expected = 2000 * np.exp(-A(truth))
y = -np.log(np.random.default_rng(0).poisson(expected) / 2000)


def non_local_means(image, sigma):
    return denoise_nl_means(image, h=0.6 * sigma, sigma=sigma, patch_size=5, patch_distance=4)


print(f"FBP: {pnp.metrics.psnr(pnp.fbp(A, y), truth):.1f} dB")
for name, prior in {"insidenet": "insidenet", "tv": "tv", "non-local means": non_local_means}.items():
    result = pnp.admm(A, y, prior, weights=expected, iterations=20)
    print(f"{name}: {pnp.metrics.psnr(result.volume, truth):.1f} dB. {result.remark}")
