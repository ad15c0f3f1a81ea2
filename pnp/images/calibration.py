"""The values that stored integers stand for, as ImageJ's TIFF files and HDF5 attributes state them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from pnp.storage.errors import blame
from pnp.storage.metadata import described, imagej_text

_POLYNOMIALS, _NONE = range(4), 20  # ImageJ's numbers for its functions; the first is the straight line


class Calibration(NamedTuple):
    """A polynomial in the stored number."""

    coefficients: tuple[float, ...] = (0.0, 1.0)  # the constant first
    lowest: float = -np.inf
    units: str | None = None

    @property
    def scaling(self) -> tuple[float, float] | None:
        """The slope and the intercept, if it is a straight line."""
        intercept, slope, *higher = self.coefficients
        return (slope, intercept) if slope and not any(higher) else None

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        return np.maximum(polyval(stored.astype(float), self.coefficients), self.lowest)


def stated_calibration(attributes: dict[str, str]) -> Calibration:
    """From `scale_factor` and `add_offset`, the names that netCDF uses."""
    return Calibration((float(attributes.get("add_offset", 0)), float(attributes.get("scale_factor", 1))))


def tiff_calibration(path: Path) -> Calibration:
    """ImageJ's, which it applies to integers of 8 and 16 bits only; or that in an OME file's description."""
    with blame(path):
        with tifffile.TiffFile(path) as tiff:
            imagej, ome, dtype = tiff.imagej_metadata, tiff.is_ome, np.dtype(tiff.pages.first.dtype)
        if imagej is None:
            return stated_calibration(described(path)[0] if ome else {})
        units = None if imagej.get("vunit") in (None, "Gray Value") else imagej_text(imagej["vunit"])
        if (function := imagej.get("cf", _NONE)) == _NONE or dtype.itemsize > 2:
            return Calibration(units=units)
        if function not in _POLYNOMIALS:
            raise ValueError("its ImageJ calibration is not a polynomial; convert it to 32-bit in ImageJ first.")
        curve = np.polynomial.Polynomial([float(imagej[f"c{power}"]) for power in range(function + 2)])
        if dtype == np.int16:  # ImageJ shifts these to unsigned as it reads them
            curve = curve(np.polynomial.Polynomial([2**15, 1]))
        return Calibration(
            (*map(float, curve.coef.real), 0.0)[: function + 2], 0 if imagej.get("zeroclip") else -np.inf, units
        )
