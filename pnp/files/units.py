"""Units as files spell them, and angles that have none."""

import re

import numpy as np
from numpy.typing import NDArray

from operators.angles import plausible_units
from pnp.files.found import Found

MILLIMETRES = {
    1e-6: r"nm|nanomet(er|re)s?",
    1e-3: r"[uµμ\ufffd]m|microns?|micromet(er|re)s?",
    1.0: r"mm|millimet(er|re)s?",
    10.0: r"cm|centimet(er|re)s?",
    1e3: r"m|met(er|re)s?",
}
KEV = {1e-3: "ev", 1.0: "kev", 6.241509074e15: "j|joules?"}
SECONDS = {1.0: r"s|sec(ond)?s?", 1e-3: r"ms|millisec(ond)?s?", 1e-6: r"[uµμ]s|microsec(ond)?s?"}
RADIANS = {np.pi / 180: r"deg(ree)?s?|[°º]", 1.0: r"rad(ian)?s?", 1e-3: r"m(illi)?rad(ian)?s?"}


def factor(spellings: dict[float, str], unit: str | None) -> float | None:
    """What a value in `unit` is multiplied by, or None where the unit is missing or unknown."""
    word = (unit or "").strip(" .[]()\0").lower()
    return next((scale for scale, pattern in spellings.items() if re.fullmatch(pattern, word)), None)


def angle_unit_in(text: str) -> str | None:
    """The word of a heading such as "Angle (deg)" that is a unit of angle."""
    return next((word for word in re.findall(r"[^\W\d_]+|°", text) if factor(RADIANS, word)), None)


def radians(values: NDArray[np.float64], label: str | None, found: Found) -> NDArray[np.float64]:
    """Angles in the user's unit, or else in that of their `label`, or else in the one that makes them a scan."""
    if scale := factor(RADIANS, found.options.angle_unit):
        return values * scale
    finite = values[np.isfinite(values)]
    span = float(np.ptp(finite)) if finite.size else 0.0
    likeliest, *others = plausible_units(finite)
    plausible = None if others else likeliest
    if scale := factor(RADIANS, label):
        a_turn = {"radians": 3 < span < 6.3, "degrees": 170 < span < 370, None: False}[plausible]  # or half of one
        if not a_turn or factor(RADIANS, plausible) == scale:
            return values * scale
        problem = f"are in {label}, but their span of {span:g} looks like {plausible}"
    elif plausible:
        found.notes.append(f"The angles have no known unit; their span of {span:g} was taken as {plausible}.")
        return values if plausible == "radians" else np.deg2rad(values)
    else:
        problem = f"have no unit, and their span of {span:g} could be degrees or several turns in radians"
    raise ValueError(f"the angles {problem}; say which with --angle-unit.")
