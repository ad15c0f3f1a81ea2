"""Samples at or below the dark level."""

import numba
import numpy as np
from numpy.typing import NDArray

from pnp.preprocess.repair import each_view
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Floats
from pnp_runtime.kernels import cached

DIM_PHOTONS = 10.0  # beside a sample this dim, no counts at all is a fair measurement


class Dropouts(Step):
    """Marks them as NaN in the transmission, except where it is the object that starves the beam."""

    scan_types = ("absorption",)
    working_bytes = 2

    def apply(self, slab: Slab) -> None:
        transmission, photon, floor = slab["transmission"], slab["photon"], slab["floor"]
        empty = transmission <= 0
        if not empty.any():
            return
        dead = ~(transmission > 0).any(0)
        transmission[:, dead], empty[:, dead] = np.nan, False
        opaque = (empty[..., 1:] & empty[..., :-1]).any(2).mean(0) > 0.5  # rows in which most views have such a shadow
        each_view(lambda view: _mark_dropouts(transmission[view], photon, floor, opaque), transmission)


@cached
@numba.njit(nogil=True, error_model="numpy")
def _mark_dropouts(frame: Floats, photon: Floats, floor: Floats, opaque: NDArray[np.bool_]) -> None:
    rows, columns = frame.shape
    for row in range(rows):
        start = 0
        while start < columns:
            stop = start
            while stop < columns and frame[row, stop] <= 0:
                stop += 1
            if stop > start and not (opaque[row] and 1 < stop - start < columns):
                dim = DIM_PHOTONS * photon[row, start] + 4 * np.sqrt(floor[row, start])
                if not ((start > 0 and frame[row, start - 1] < dim) or (stop < columns and frame[row, stop] < dim)):
                    for column in range(start, stop):
                        frame[row, column] = np.nan
            start = stop + 1
