"""Find the column on which the axis falls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from operators.geometry import CircularGeometry


def find_center(values: NDArray[Any], geometry: CircularGeometry, *, differential: bool = False) -> float:
    """The axis's column in (view, row, column) line integrals, or in differential phase. Rows are averaged."""
    sinogram = np.cumsum(values.mean(1), axis=1) if differential else values.mean(1)
    centroid = sinogram @ (np.arange(sinogram.shape[1]) + differential / 2) / sinogram.sum(1)
    waves = np.stack([np.ones(geometry.views), np.cos(geometry.angles), np.sin(geometry.angles)], 1)
    return float(np.linalg.lstsq(waves, centroid)[0][0])
