"""Whether the prior removed anything but noise."""

import numpy as np
from scipy.ndimage import gaussian_filter

from pnp.findings import Finding
from pnp_runtime.arrays import Floats

OCTAVES = 3
BY_CHANCE = 2.0  # times the noise's local power: what is removed up to this may all be noise
FAINTEST = 0.01  # of the image's contrast: on an almost noise-free scan, less than this is of no account
VOXELS = 0.1  # of the image's own detail: voxels miss a sharp edge by up to this
NOTED, MOST = 0.3, 0.8  # of the noise's size


def structure(image: Floats, removed: Floats, noise: Floats) -> float:
    """The size of what was removed beyond the noise, over the noise's, in the octave where that is largest."""
    floor, shares = (FAINTEST * float(image.std())) ** 2 + 1e-60, []
    images = np.stack([removed, noise, VOXELS * image]).astype(np.float64)
    for _ in range(OCTAVES):
        images = gaussian_filter(images, (0, 0.7, 0.7))
        band = images - (coarser := gaussian_filter(images, (0, 1.2, 1.2)))
        y, x = (np.linspace(-1, 1, length) for length in images.shape[1:])
        power, expected, excused = gaussian_filter(band**2, (0, 5, 5))[:, np.hypot(y[:, None], x) < 0.95]
        shares.append((power - BY_CHANCE * expected - excused).clip(0).sum() / (expected + floor / 16).sum())
        if min((images := coarser[:, ::2, ::2]).shape[1:]) < 8:
            break
    return float(np.sqrt(max(shares)))


def check(share: float, flag: str) -> Finding:
    """`flag` is the setting that would remove less."""
    if share <= NOTED:
        return Finding("removal", "What was removed looks like noise.", {"structure": share})
    wording = "Structure was removed with the noise, {structure:.1f} times as strong as it." + " Try {flag}." * (
        share > MOST
    )
    return Finding("removal", wording, {"structure": share, "flag": flag}, warning=True, failed=share > MOST)
