"""Transmission to line integrals and their weights, both without bias at low counts."""

import numba
import numpy as np
from scipy.special import factorial

from pnp.preprocess import repair
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Floats
from pnp_runtime.kernels import cached

FEW_PHOTONS = 4  # above this mean, log(count + 1/2) is right within 0.005
STEPS = 16  # entries of the table below, for each photon


def _excess_table() -> Floats:
    """The factor by which the geometric mean of count + 1/2 exceeds a Poisson mean of 0 to FEW_PHOTONS."""
    mean, count = np.arange(FEW_PHOTONS * STEPS + 1)[:, None] / STEPS + 1 / 12, np.arange(30)
    expected = (np.exp(-mean) * mean**count / factorial(count)) @ np.log(count + 0.5)
    return np.maximum(np.exp(expected) / mean[:, 0], 1).astype(np.float32)


class Logarithm(Step):
    """-log(transmission), and its inverse variance in counts.

    A weight taken from a sample's own count would favour those that noise made bright, so it comes from the adjacent
    views wherever they agree with the sample.
    """

    scan_types = ("absorption",)
    working_bytes = 9
    result_bytes = 8

    def apply(self, slab: Slab) -> None:
        transmission, order = slab["transmission"], self.region.order
        adjacent, excess = repair.adjacent_views(order), _excess_table()
        values, weights = np.empty_like(transmission), np.empty_like(transmission)

        def task(view: int) -> None:
            frames = (transmission[view], transmission[adjacent[view, 0]], transmission[adjacent[view, 1]])
            _debias(*frames, slab["photon"], slab["floor"], slab["beam"], excess, values[view], weights[view])
            weights[view] *= slab["measured"][view]
            np.negative(np.log(values[view], out=values[view]), out=values[view])

        repair.each_view(task, values)
        if np.isnan(values.min()):
            repair.fill(values, order, blank=0)
        slab.arrays = {"values": values, "weights": weights}


class RestoreUnit(Step):
    """Line integrals in a unit of their own were corrected as if they were logarithms. Their noise is uniform."""

    working_bytes = 1

    @property
    def enabled(self) -> bool:
        return self.calibration.log_unit is not None

    def apply(self, slab: Slab) -> None:
        slab["values"] *= np.float32(self.calibration.log_unit)
        slab["weights"][:] = slab["weights"] > 0


@cached
@numba.njit(nogil=True, error_model="numpy")
def _debias(
    frame: Floats,
    before: Floats,
    after: Floats,
    photon: Floats,
    floor: Floats,
    beam: Floats,
    excess: Floats,
    out: Floats,
    weights: Floats,
) -> None:
    """Write the transmission whose logarithm has the right mean (NaN where there is none), and the weights."""
    rows, columns = frame.shape
    zero, half, tiny = np.float32(0), np.float32(0.5), np.float32(1e-30)
    near, expected = np.empty(columns + 2, np.float32), np.empty(columns, np.float32)
    for row in range(rows):
        for column in range(columns):
            near[column + 1] = before[row, column] + after[row, column]
        near[0], near[columns + 1] = near[1], near[columns]
        for column in range(columns):
            value, step, dark = frame[row, column], photon[row, column], floor[row, column]
            mean = (near[column] + near[column + 1] + near[column + 2]) * np.float32(1 / 6)
            slack = np.float32(4) * np.sqrt(step * (np.maximum(value, zero) + step) + dark)
            mean = np.maximum(np.minimum(np.maximum(mean, value - slack), value + slack), zero)
            shifted = np.maximum(value + half * step, zero)
            result = np.sqrt(shifted * shifted + dark)  # cancels the logarithm's bias to second order in the noise
            # A starved ray counts as one photon. With less, those that happened to get one would decide alone.
            lit = np.maximum(mean, step)
            weight = beam[row, column] * lit * (step * lit + tiny) / (step * lit + dark + tiny)
            out[row, column] = result if result > 0 else np.float32(np.nan)
            weights[row, column] = weight if result > 0 else zero
            expected[column] = mean
        for column in range(columns):
            step = photon[row, column]
            if expected[column] < FEW_PHOTONS * step and 4 * floor[row, column] < step * step:
                out[row, column] /= excess[int(STEPS * expected[column] / step + 0.5)]
