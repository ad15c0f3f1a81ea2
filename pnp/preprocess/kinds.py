"""Tell counts, transmission and line integrals apart where no flats settle it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.config.correction import Kind

LARGEST_LOGARITHM = 20.0  # no detector measures a transmission of exp(-20)


def kind_of(frames: NDArray[Any]) -> Kind:
    """What (view, row, column) frames hold: air is 0 in line integrals, 1 in transmission, and bright in counts."""
    known = frames[np.isfinite(frames)]
    profile = np.nan_to_num(frames, nan=float(np.median(known)), posinf=0, neginf=0).mean(1)
    low, high = np.quantile(profile, [0.002, 0.998])
    rim = max(profile.shape[1] // 50, 1)
    edges = np.array([np.median(profile[:, :rim]), np.median(profile[:, -rim:])])
    middle = profile[:, rim:-rim].mean() if profile.shape[1] > 2 else edges.mean()
    whole = bool((known == np.round(known)).all()) and high > 2
    from_zero, from_one = np.abs(edges).min() / max(high - low, 1e-30), np.abs(edges - 1).min()
    if whole or high > LARGEST_LOGARITHM:
        if edges.max() > middle and (whole or from_zero > 0.002):
            return "counts"
        if not whole:
            return "line-integrals"
    elif from_one < min(0.05, from_zero) and (high < 1.5 or np.abs(edges - 1).max() < 0.05 < middle < 1):
        return "transmission"
    elif from_zero < 0.02 or edges.max() < middle or low < -0.1 * high:
        return "line-integrals"
    elif edges.min() >= middle:
        return "transmission" if high < 1.5 else "counts"
    raise ValueError(
        f"The scan has no usable flats, and its values, {low:.4g} to {high:.4g} with {edges[0]:.4g} and {edges[1]:.4g} "
        "at the edges, could be of more than one kind; pass --values counts, transmission or line-integrals."
    )
