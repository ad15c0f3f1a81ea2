"""Units as files spell them."""

import re

import numpy as np
from numpy.typing import NDArray

from operators.geometry import looks_like_degrees

_MILLIMETRES = {
    1e-6: r"nm|nanomet(er|re)s?",
    1e-3: r"[uµμ]m|microns?|micromet(er|re)s?",
    1.0: r"mm|millimet(er|re)s?",
    10.0: r"cm|centimet(er|re)s?",
    1e3: r"m|met(er|re)s?",
}
_KEV = {1e-3: "ev", 1.0: "kev", 1e3: "mev"}
_RADIANS = {
    np.pi / 180: r"deg(ree)?s?|degr[eé]s?|grad|°|º",
    1.0: r"rad(ian)?s?",
    1e-3: r"m(illi)?rad(ian)?s?",
}


def factor(spellings: dict[float, str], unit: str | None) -> float | None:
    """What a value in `unit` is multiplied by, or None where the unit is missing or unknown."""
    word = (unit or "").strip(" .[]()\0").lower()
    return next((scale for scale, pattern in spellings.items() if re.fullmatch(pattern, word)), None)


def millimetres(unit: str | None) -> float | None:
    return factor(_MILLIMETRES, unit)


def kiloelectronvolts(unit: str | None) -> float | None:
    return factor(_KEV, unit)


def angle_unit_in(text: str) -> str | None:
    """The word of a heading such as "Angle (deg)" that is a unit of angle."""
    return next((word for word in re.findall(r"[^\W\d_]+|°", text) if factor(_RADIANS, word)), None)


def radians(values: NDArray[np.float64], unit: str | None, notes: list[str]) -> NDArray[np.float64]:
    """Angles in `unit` as radians. Without a unit, the reading that is a plausible scan is taken, and noted."""
    values = np.asarray(values, np.float64)
    if scale := factor(_RADIANS, unit):
        return values * scale
    finite = values[np.isfinite(values)]
    if finite.size < 2:
        return values
    span = np.ptp(finite)
    step = np.median(np.abs(np.diff(finite)))
    if span <= 2.2 * np.pi:  # no scan turns by less than 7 degrees
        assumed = "radians"
    elif span >= 30 and looks_like_degrees(finite) and not _whole_turns(span, step):
        assumed = "degrees"
    elif span >= 30 and not looks_like_degrees(finite):
        assumed = "radians"
    else:
        raise ValueError(
            f"the angles have no unit, and their span of {span:g} in steps of {step:g} could be degrees or several "
            "turns in radians; say which with --angle-unit."
        )
    notes.append(f"The angles have no known unit; their span of {span:g} was taken as {assumed}.")
    return radians(values, assumed, notes)


def _whole_turns(span: float, step: float) -> bool:
    """Whether the span, with or without one more step, is a multiple of pi more nearly than chance would make it."""
    return any(abs(each / np.pi - round(each / np.pi)) < 1e-4 for each in (span, span + step))
