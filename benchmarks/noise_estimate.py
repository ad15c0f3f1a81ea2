"""The noise estimate, and what `pnp denoise` makes of it: python benchmarks/noise_estimate.py FOLDER [DENOISER].

FOLDER holds grey PNG images, of which every third is used. Noise is added to them and to three synthetic materials, and
the sum is rounded to a tenth of a grey level, which for CT slices is one Hounsfield unit.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import io, transform

import pnp
from pnp.config.denoising import DenoisingOptions
from pnp.images.denoising import denoise_stack
from pnp.images.reading import read_stack

SIZE = 256
RANGE = 2550
random = np.random.default_rng(0)


def noises() -> dict[str, np.ndarray]:
    sinogram = random.standard_normal((3 * SIZE // 2, 300))
    fields = {"white": random.standard_normal((SIZE, SIZE))}
    for window in ("ramp", "hann"):
        fields[window] = transform.iradon(sinogram, filter_name=window, output_size=SIZE, circle=False)
    fields["smooth"] = ndimage.gaussian_filter(random.standard_normal((SIZE, SIZE)), 1.5)
    return {name: (field - field.mean()) / field.std() for name, field in fields.items()}


def materials() -> list[np.ndarray]:
    """A rod of coarse grains in air; and foam and a rock of three minerals, which fill the slice."""
    coarse, fine, middle = (
        ndimage.gaussian_filter(random.standard_normal((SIZE, SIZE)), each) for each in (7, 2.2, 3.5)
    )
    rod = np.hypot(*np.ogrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]) < 0.85
    shapes = [rod * (0.6 + 0.4 * (coarse > 0)), 1.0 * (fine > 0), np.digitize(middle / middle.std(), [-0.6, 0.4]) / 2]
    return [RANGE * ndimage.gaussian_filter(shape, 0.8) for shape in shapes]


def denoised(noisy: np.ndarray, denoiser: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        np.save(source := Path(folder, "noisy.npy"), noisy)
        denoise_stack(read_stack(source), output := Path(folder, "clean.npy"), DenoisingOptions(denoiser=denoiser))
        return np.load(output)


def main(folder: str, denoiser: str = "insidenet") -> None:
    pictures = [10.0 * io.imread(path)[:SIZE, :SIZE] for path in sorted(Path(folder).glob("*.png"))[::3]]
    fields = noises()
    print("Images | noise | estimate / truth: median, range | error / the input's: median, worst | cases made worse")
    for name, truths, levels in [("PNG", pictures, (1, 3, 10)), ("materials", materials(), (0.1, 1, 3, 10))]:
        for percent in levels:
            ratios, errors = [], []
            for truth in truths:
                for field in fields.values():
                    noisy = np.rint(truth + percent / 100 * RANGE * field[: len(truth), : truth.shape[1]]).astype("i2")
                    noise = (noisy - truth).std()
                    ratios.append(float(pnp.estimate_noise(noisy)[0]) / noise)
                    errors.append(
                        np.sqrt(np.mean((denoised(noisy, denoiser) - truth) ** 2) / np.mean((noisy - truth) ** 2))
                    )
            estimate = f"{np.median(ratios):.2f}, {min(ratios):.2f} to {max(ratios):.2f}"
            worse = f"{np.sum(np.array(errors) > 1)} of {len(errors)}"
            print(
                name,
                f"{percent}%",
                estimate,
                f"{np.median(errors):.2f}, {max(errors):.2f}",
                worse,
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
