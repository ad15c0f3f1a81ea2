"""Whether bare angles are degrees or radians."""

import numpy as np
from numpy.typing import NDArray

_RATIO = (np.sqrt(5) - 1) / 2
GOLDEN_STEPS = np.pi * np.array([_RATIO, 2 * _RATIO, 1 - _RATIO, 2 - 2 * _RATIO])  # the last two are nearly 1.2 and 2.4


def plausible_units(angles: NDArray[np.float64]) -> tuple[str, ...]:
    """The units in which finite angles could be a scan, the likelier first.

    The span and the step count, not the values: a continuous stage counts on from hundreds of radians.
    """
    span = float(np.ptp(angles)) if angles.size else 0.0
    if span < 7:  # no scan turns by so few degrees
        return ("radians",)
    step, typical = span / (angles.size - 1), np.median(np.abs(np.diff(angles)))
    if span <= 361 and np.abs(np.diff(angles)).max() > 90:  # a wrap; no stage leaps by so many radians
        return ("degrees",)
    ends = np.array([span, span + step])  # with and without a view at the end
    narrow = span < 30 or (span < 170 and step < 0.05)  # too narrow, or too fine, to be surely a limited arc
    if (np.abs(ends - ends.round(1)) < 1e-4).all() or abs(span - round(span)) < 1e-4:
        return ("degrees", "radians") if narrow else ("degrees",)
    if span <= 8 * np.pi or (np.abs(ends / np.pi - (ends / np.pi).round()) < 1e-4).any():
        return ("radians", "degrees")
    if np.isclose(typical, GOLDEN_STEPS, rtol=1e-3).any():  # such an order adds up to many turns in either unit
        if span > 370 or np.isclose(span, GOLDEN_STEPS * (angles.size - 1), rtol=1e-6).any():
            return ("radians",)
        closes = (np.abs(ends[:, None] - [180, 360]) < step / 4).any()
        return ("degrees", "radians") if closes else ("radians", "degrees")
    return ("degrees", "radians") if narrow else ("degrees",)


def refuse_degrees(angles: NDArray[np.float64]) -> None:
    """Raise if angles that should be radians look like degrees."""
    if plausible_units(angles)[0] == "degrees":
        raise ValueError(
            f"The angles run from {angles.min():g} to {angles.max():g}, which looks like degrees. "
            "Pass np.deg2rad(angles), or check_angles=False if they really are radians."
        )
