"""Our BM3D against PyPI's `bm3d`. None of its settings was tuned on these images.

python benchmarks/block_matching.py speed               white noise of a known sigma: time and PSNR
python benchmarks/block_matching.py slices [NAME ...]   low-dose FBP slices: ours with no sigma, PyPI's tuned

This file is not called bm3d.py, which would hide PyPI's package from every script beside it.
"""

import sys
import time
from functools import partial

import bm3d
import numpy as np
from scipy import fft, ndimage
from skimage import color, data, transform
from timing import best_time

import pnp
from pnp.metrics import psnr

vars(np).setdefault("trapz", np.trapezoid)  # PyPI's takes a spectrum only with this name, which NumPy 2.4 removed


def speed() -> None:
    images = {"camera": data.camera() / 255, "astronaut": color.rgb2gray(data.astronaut()), "brick": data.brick() / 255}
    ours, random = pnp.denoiser("bm3d"), np.random.default_rng(0)
    print("512 x 512   sigma  PyPI dB  ours dB  PyPI s  ours s  ratio")
    for name, truth in images.items():
        for sigma in np.array([10, 25, 50]) / 255:
            noisy = truth + sigma * random.standard_normal(truth.shape)
            start = time.perf_counter()
            theirs = bm3d.bm3d(noisy, sigma)
            slow, fast = time.perf_counter() - start, best_time(partial(ours, noisy, sigma), 3)
            quality = f"{psnr(theirs, truth, 1):8.2f} {psnr(ours(noisy, sigma), truth, 1):8.2f}"
            print(f"{name:10} {255 * sigma:6.0f} {quality} {slow:7.2f} {fast:7.3f} {slow / fast:6.1f}", flush=True)


def slices(*chosen: str, size: int = 256, photons: int = 3000) -> None:
    inside = np.hypot(*np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]) < 0.9
    objects = {"Shepp-Logan": data.shepp_logan_phantom(), "camera": data.camera(), "brick": data.brick()}
    geometry = pnp.parallel_beam(angles=np.linspace(0, np.pi, 400, endpoint=False), detector_shape=(1, size))
    operator, random = pnp.Absorption(geometry, pnp.Grid(shape=(1, size, size))), np.random.default_rng(0)
    names = chosen or ["bm3d", "tv", "insidenet", "insidenet-gated", "unet"]
    print("Gain in dB over FBP:", *names, "PyPI with the best sigma", "PyPI with the true spectrum", sep=" | ")
    for name, picture in objects.items():
        volume = (transform.resize(picture, (size, size)) * (inside | (name == "Shepp-Logan")))[None]
        lines = operator(volume)
        lines *= 3 / lines.max()
        measured = -np.log(random.poisson(photons * np.exp(-lines)).clip(1) / photons)
        for window in ("ramp", "hann"):
            truth, noisy = (pnp.fbp(operator, each, window)[0] for each in (lines, measured))
            unit, noise = 1 / np.ptp(truth), noisy - truth
            spectrum = ndimage.gaussian_filter(np.abs(fft.fft2(unit * noise)) ** 2, 3, mode="wrap")
            candidates = [[pnp.denoiser(each)(noisy)] for each in names]
            for levels in (unit * noise.std() * np.array([1, 1.3, 1.7, 2.2]), [spectrum, 1.5 * spectrum]):
                candidates.append([bm3d.bm3d(unit * noisy, level) / unit for level in levels])
            gains = [max(psnr(each, truth) for each in results) - psnr(noisy, truth) for results in candidates]
            error = float(pnp.estimate_noise(noisy)[0]) / noise[inside].std()
            print(f"{name}, {window}, {psnr(noisy, truth):.1f} dB, sigma x {error:.2f}", end=" | ")
            print(*(f"{gain:.1f}" for gain in gains), sep=" | ", flush=True)


if __name__ == "__main__":
    {"speed": speed, "slices": slices}[sys.argv[1] if sys.argv[1:] else "speed"](*sys.argv[2:])
