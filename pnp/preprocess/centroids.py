"""The axis of an object that stays in view: its centre of mass runs on a sinusoid about that column."""

import numpy as np

from pnp.preprocess.focus import Estimate
from pnp.preprocess.opposites import Sinogram
from pnp.preprocess.sinograms import in_air

WOBBLE = 5e-4  # of the width: how far beam hardening and uneven flats bend the centroid's path


def centroid_center(sinogram: Sinogram) -> Estimate | None:
    """It needs no opposite rays, but the shorter the arc is, the more any bend of the path is magnified."""
    columns = sinogram.samples.shape[1]
    if sinogram.differential or not in_air(sinogram.samples):
        return None
    center = (columns - 1) / 2
    for _ in range(3 if sinogram.focal else 1):
        angles, views = sinogram.whole_views(center)
        masses = views.sum(1, dtype=np.float64)
        if len(angles) < 8 or masses.min() <= 0:
            return None
        path, basis = views @ np.arange(columns) / masses, np.stack([angles**0, np.cos(angles), np.sin(angles)], 1)
        inverse = np.linalg.pinv(basis)
        position, noise = inverse[0] @ path, np.std(path - basis @ (inverse @ path))
        if not 0 < position < columns - 1:
            return None
        center = sinogram.column(position, center)
    bend = max(WOBBLE * columns, noise / 2) * abs(inverse[0] @ np.exp(3j * angles))
    return Estimate(center, float(np.hypot(noise * np.linalg.norm(inverse[0]), bend)))
