"""BM3D, written from the published algorithm.

The two stages are those of Dabov, Foi, Katkovnik and Egiazarian (2007). The exact variances, which make it right for
correlated noise, are those of Mäkinen, Azzari and Foi (2020).
"""

import numpy as np
import torch
from numpy.typing import ArrayLike

from denoisers.base import Denoiser
from denoisers.bm3d.filtering import Stage, filter_groups
from denoisers.bm3d.matching import OUTSIDE, PATCH, REACH, STEP, WINDOW, match
from denoisers.bm3d.stages import stages, white_stages
from denoisers.noise import Noise
from pnp_runtime.arrays import as_tensor
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES

_BAND = 16  # rows of reference patches in a task; fixed, so that the order of summing does not depend on the threads
_INSIDE = np.s_[REACH : -REACH - LANES, REACH : -REACH - LANES]  # the image within its margins


class BM3D(Denoiser):
    """Block matching and 3D filtering, on the CPU and without gradients.

    `spectrum` is the noise's power spectrum: (y, x) in FFT order, of any size and scale, or one for each image. Without
    it a given sigma means white noise, and `sigma=None` estimates the spectrum too.
    """

    halo = 2 * (WINDOW + PATCH)  # in each stage, a group's candidates span a window and a patch
    alignment = STEP
    memory = 60

    def __init__(self, spectrum: ArrayLike | torch.Tensor | None = None) -> None:
        super().__init__()
        self._spectra = None if spectrum is None else _checked(as_tensor(spectrum).detach().cpu().numpy())

    def for_noise(self, noise: Noise) -> Denoiser:
        return BM3D(noise.spectra()) if self._spectra is None else self

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        spectra, values = self._spectra, images.detach().cpu()
        if spectra is not None and len(spectra) not in (1, len(images)):
            raise ValueError(f"There are {len(spectra)} noise spectra for {len(images)} images; give one, or one each.")
        # Noise far below float32's resolution would only push the values up to OUTSIDE.
        scale = sigma.detach().cpu().maximum(1e-9 * values.abs().amax((1, 2), keepdim=True))
        scaled = (values / scale).numpy()
        for index, image in enumerate(scaled):
            both = white_stages() if spectra is None else stages(spectra[index % len(spectra)])
            image[:] = _two_stages(image, *both)
        return (torch.from_numpy(scaled) * scale).to(images.device)


def _checked(spectrum: np.ndarray) -> np.ndarray:
    if spectrum.ndim not in (2, 3):
        raise ValueError(f"A noise spectrum has the shape (y, x) or (image, y, x), not {spectrum.shape}.")
    if not (np.isfinite(spectrum) & (spectrum >= 0)).all() or not spectrum.any((-2, -1)).all():
        raise ValueError("A noise spectrum must be finite, nowhere negative and not all zero.")
    return spectrum.reshape(-1, *spectrum.shape[-2:])


def _two_stages(image: np.ndarray, first: Stage, second: Stage) -> np.ndarray:
    whole = np.pad(image, [(0, max(PATCH - length, -length % STEP)) for length in image.shape], "symmetric")
    noisy = np.pad(whole, (REACH, REACH + LANES), constant_values=OUTSIDE)
    pilot = _run(first, noisy, pilot=noisy[:0])
    return _run(second, noisy, pilot)[_INSIDE][: image.shape[0], : image.shape[1]]


def _run(stage: Stage, noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """One stage, on images with margins. The first stage has an empty pilot."""
    rows, columns = ((length - PATCH) // STEP + 1 for length in noisy[_INSIDE].shape)
    starts = range(0, rows, _BAND)
    parts = {}

    def band(index: int) -> None:
        count = min(_BAND, rows - starts[index])
        lines = slice(starts[index] * STEP, (starts[index] + count - 1) * STEP + PATCH + WINDOW)
        found, counts = np.empty((columns, count, stage.members), np.uint16), np.empty((columns, count), np.uint8)
        match((pilot if pilot.size else noisy)[lines], stage.penalty, found, counts)
        part = np.zeros((2, *noisy[lines].shape), np.float32)
        filter_groups(noisy[lines], pilot[lines], found, counts, stage, part)
        parts[index] = lines, part

    run_tasks(band, len(starts))
    sums = np.zeros((2, *noisy.shape), np.float32)
    for lines, part in map(parts.pop, range(len(starts))):
        sums[:, lines] += part
    result = np.full_like(noisy, OUTSIDE)
    np.divide(sums[0][_INSIDE], sums[1][_INSIDE], out=result[_INSIDE])
    return result
