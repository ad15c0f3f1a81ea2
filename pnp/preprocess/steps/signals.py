"""From the three signals of a stepping scan to the values and weights of one."""

import numpy as np
import torch
from numpy.typing import NDArray

from pnp.preprocess.grating.unwrapping import unwrap
from pnp.preprocess.repair import adjacent_views, filled
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Floats


class ChooseSignal(Step):
    """Absorption or dark field. Samples whose transmission was marked, as zingers are, get no weight."""

    scan_types = ("stepping",)
    working_bytes = 14
    result_bytes = 8

    @property
    def enabled(self) -> bool:
        return self.config.signal in ("absorption", "dark-field")

    def apply(self, slab: Slab) -> None:
        marked, signal = np.isnan(slab.arrays.pop("transmission")), self.config.signal or "phase"
        for name in {"absorption", signal}:
            slab[name][marked], slab[f"{name} variance"][marked] = np.nan, np.inf
        values = self._values(slab, signal)
        # A sample's own variance follows its noise, which would bias a weighted fit. The adjacent views' does not.
        own, adjacent = 1 / slab[f"{signal} variance"], adjacent_views(self.region.order)
        slab.arrays.clear()
        near = (own[adjacent[:, 0]] + own[adjacent[:, 1]]) / 2
        slab.arrays = {"values": values, "weights": np.clip(near, own / 4, own * 4)}

    def _values(self, slab: Slab, signal: str) -> Floats:
        return filled(slab[signal], self.region.order)


class Unwrapping(ChooseSignal):
    """The phase, with the turns that the absorption's slope shows, and with its sign."""

    working_bytes = 75

    @property
    def enabled(self) -> bool:
        return self.config.signal in (None, "phase")

    def _values(self, slab: Slab, signal: str) -> Floats:
        calibration, order, phase = self.calibration, self.region.order, slab["phase"]
        if not (self.config.unwrap and calibration.phase_per_slope):
            return calibration.phase_sign * filled((phase + np.pi) % (2 * np.pi) - np.pi, order)
        given = (torch.from_numpy(each[order]) for each in (phase, *absorption_guide(slab, order, calibration.gain)))
        wrapped, guide, variance = given
        unwrapped = unwrap(wrapped, guide, variance, calibration.phase_per_slope).numpy()
        return calibration.phase_sign * unwrapped[np.argsort(order)]


def absorption_guide(slab: Slab, order: NDArray[np.intp], gain: float) -> tuple[Floats, Floats]:
    """A retrieved slab's absorption and its variance, both filled in."""
    variance = np.where(np.isnan(slab["absorption"]), np.nan, slab["absorption variance"])
    return filled(slab["absorption"], order), gain * filled(variance, order, blank=1)
