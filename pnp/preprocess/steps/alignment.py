"""Resample each view as an upright detector would have seen a steady sample, so that the fast kernels apply."""

import math

import numba
import numpy as np

from pnp.preprocess.repair import each_view
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step, Upstream
from pnp_runtime.arrays import Doubles, Floats
from pnp_runtime.kernels import cached


class Alignment(Step):
    """Undoes the tilt and each view's shift, by cubic interpolation.

    Beyond the detector's first or last row, that row stands in. Beyond its sides, samples have no weight.
    """

    working_bytes = 8

    @property
    def enabled(self) -> bool:
        return self.calibration.tilt != 0 or self.calibration.shifts is not None

    @property
    def halo(self) -> int:
        rows, columns = self.region.geometry.detector_shape
        corners = np.array([[0, 0, rows - 1, rows - 1], [0, columns - 1, 0, columns - 1]])
        matrix, offsets = self._sources()
        farthest = np.abs((matrix @ corners - corners)[0] + offsets[:, :1]).max()
        return math.ceil(farthest) + 1 if farthest else 0

    def run(self, upstream: Upstream, rows: range) -> Slab:
        """The halo can be tall, so it is not resampled."""
        given = upstream(self.rows_needed(rows))
        slab, (matrix, offsets) = given.cropped(rows), self._sources()
        values, weights = (np.ascontiguousarray(given[name]) for name in ("values", "weights"))
        slab.arrays = {name: np.empty(slab[name].shape, np.float32) for name in ("values", "weights")}

        def task(view: int) -> None:
            frames = values[view], weights[view], slab["values"][view], slab["weights"][view]
            _resample(*frames, matrix, offsets[view], rows.start, given.rows.start)

        each_view(task, values)
        return slab

    def _sources(self) -> tuple[Doubles, Doubles]:
        """A pixel's (row, column) comes from `matrix` times that, plus its view's offset."""
        calibration, geometry = self.calibration, self.region.geometry
        aspect, angle = geometry.pixel_size[0] / geometry.pixel_size[1], math.radians(calibration.tilt)
        cos, sin = math.cos(angle), math.sin(angle)
        matrix, pivot = np.array([[cos, -sin / aspect], [sin * aspect, cos]]), (self.region.middle_row, geometry.center)
        shifts = np.zeros((geometry.views, 2)) if calibration.shifts is None else calibration.shifts
        return matrix, shifts + (pivot - matrix @ pivot)


@numba.njit(inline="always")
def _cubic(a: float, b: float, c: float, d: float, share: float) -> float:
    """Keys's interpolation, `share` of the way from b to c."""
    return b + share / 2 * (c - a + share * (2 * a - 5 * b + 4 * c - d + share * (3 * (b - c) + d - a)))


@cached
@numba.njit(nogil=True, error_model="numpy")
def _resample(
    values: Floats,
    weights: Floats,
    new_values: Floats,
    new_weights: Floats,
    matrix: Doubles,
    offset: Doubles,
    new_first: int,
    first: int,
) -> None:
    """The frames begin at the rows `first` and `new_first`. The columns are interpolated after the rows."""
    rows, columns = values.shape
    line, trust = np.empty(columns + 3), np.empty(columns + 1)
    for row in range(len(new_values)):
        down, across = matrix[0, 0] * (row + new_first) + offset[0], matrix[1, 0] * (row + new_first) + offset[1]
        for column in range(columns):
            place = min(max(down + matrix[0, 1] * (column - across) / matrix[1, 1] - first, 0), rows - 1)
            at = int(place)
            above, below, last = max(at - 1, 0), min(at + 1, rows - 1), min(at + 2, rows - 1)
            taps = values[above, column], values[at, column], values[below, column], values[last, column]
            line[column + 1] = _cubic(taps[0], taps[1], taps[2], taps[3], place - at)
            trust[column] = weights[int(place + 0.5), column]
        line[0], line[columns + 1], line[columns + 2] = line[1], line[columns], line[columns]
        for column in range(columns):
            wanted = across + matrix[1, 1] * column
            place = min(max(wanted, 0), columns - 1)
            at = int(place)
            new_values[row, column] = _cubic(line[at], line[at + 1], line[at + 2], line[at + 3], place - at)
            new_weights[row, column] = trust[int(place + 0.5)] * (abs(place - wanted) <= 0.5)
