"""What the flats can't follow: changes of the beam and the gratings from view to view, seen in the air."""

import numpy as np
from numpy.typing import NDArray

from pnp.preprocess.drift import outlined
from pnp_runtime.arrays import Floats

DARKEST_AIR = 0.05  # as a line integral
FEWEST_COLUMNS = 3


def air_columns(absorption: Floats) -> NDArray[np.bool_]:
    """The columns at either end that the object reaches in no view, and that its outline separates from it."""
    profile = absorption.mean((0, 1))
    tolerance = 1e-3 + 4 * np.median(np.abs(np.diff(profile, 2))) if len(profile) > 2 else 0
    air = np.zeros(len(profile), bool)
    for side in (slice(None), slice(None, None, -1)):
        level = np.median(profile[side][:FEWEST_COLUMNS])
        run = np.logical_and.accumulate(np.abs(profile[side] - level) <= tolerance).sum()
        if abs(level) < DARKEST_AIR and FEWEST_COLUMNS < run < len(profile):
            strip = profile[side][: run * 3 // 4]  # the object's shadow fades in
            half = len(strip) // 2
            rise = abs(strip[half:].mean() - strip[:half].mean())
            air[side][: len(strip)] |= outlined(profile, level, rise * len(profile) / len(strip))
    return air


def view_offsets(values: Floats, variance: Floats, air: NDArray[np.bool_]) -> Floats:
    """(view, 1, 1): the air's mean modulo 2 pi. Offsets that are no more than noise are left at zero."""
    values, weights = values[..., air], 1 / variance[..., air]
    phasors = np.nansum(weights * np.exp(1j * values), (1, 2), keepdims=True)
    offsets = np.angle(phasors)
    scatter = np.nansum((weights * np.sin(values - offsets)) ** 2) / max(np.sum(np.abs(phasors) ** 2), 1e-30)
    power = np.mean(offsets**2)
    return (offsets * (1 - scatter / power if power > 3 * scatter else 0)).astype(np.float32)
