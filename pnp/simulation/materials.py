"""X-ray coefficients of breast tissue."""

from functools import cache
from typing import NamedTuple

from scipy import constants

ELECTRON_RADIUS = constants.value("classical electron radius") * 1e3  # mm

# Density in g/cm^3 and percent by mass, from ICRU Report 46 (after Woodard and White, 1986). Of the three adult
# variants of each, adipose #3 and mammary gland #3 come closest to the contrasts in the INSIDEnet paper.
TISSUES = {
    "fat": (0.93, {"H": 11.6, "C": 68.1, "N": 0.2, "O": 19.8, "Na": 0.1, "S": 0.1, "Cl": 0.1}),
    "gland": (1.06, {"H": 10.2, "C": 15.8, "N": 3.7, "O": 69.8, "Na": 0.1, "P": 0.1, "S": 0.2, "Cl": 0.1}),
    "skin": (1.09, {"H": 10.0, "C": 20.4, "N": 4.2, "O": 64.5, "Na": 0.2, "P": 0.1, "S": 0.2, "Cl": 0.3, "K": 0.1}),
    "water": (1.0, {"H": 11.19, "O": 88.81}),
}


class Coefficients(NamedTuple):
    """Both in 1/mm."""

    absorption: float
    phase: float  # 2 pi delta / wavelength


def wavelength(energy: float) -> float:
    """In mm, for an energy in keV."""
    return constants.h * constants.c / (constants.e * energy)


@cache
def coefficients(tissue: str, energy: float) -> Coefficients:
    """At an energy in keV, from xraydb: Elam's total cross sections and Chantler's scattering factors."""
    import xraydb

    density, composition = TISSUES[tissue]
    absorption = electrons = 0.0
    for element, percent in composition.items():
        grams = density * percent / 100  # in a cubic centimetre
        absorption += grams * xraydb.mu_elam(element, energy * 1e3) / 10
        per_atom = xraydb.atomic_number(element) + xraydb.f1_chantler(element, energy * 1e3)
        electrons += grams / xraydb.atomic_mass(element) * constants.Avogadro * per_atom / 1e3
    return Coefficients(float(absorption), float(ELECTRON_RADIUS * wavelength(energy) * electrons))
