"""Compare a grating scan's exposures with the stepping curves of its flats."""

from collections import Counter

import numpy as np
import torch

from pnp.findings import Finding
from pnp.preprocess.grating.reference import fit_reference
from pnp.preprocess.grating.retrieval import retrieve
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step


class Retrieval(Step):
    """Gives "absorption", "phase" and "dark-field", less their drift, and a variance for each, as "phase variance".

    Where a value is unknown, it is NaN and its variance is infinite. The transmission is there to show the zingers.
    """

    scan_types = ("stepping",)
    working_bytes = 26
    result_bytes = 28

    def apply(self, slab: Slab) -> None:
        calibration = self.calibration
        signals = retrieve(
            slab.arrays.pop("exposures"),
            slab.arrays.pop("flats"),
            step_phases=calibration.step_phases,
            reference_positions=self.scan.flat_positions,
            reference_exposures=calibration.flat_exposures,
        )
        for name, values, variance in (
            ("absorption", signals.transmission, signals.transmission_variance),
            ("phase", signals.differential_phase, signals.differential_phase_variance),
            ("dark-field", signals.dark_field, signals.dark_field_variance),
        ):
            if name != "phase":
                with np.errstate(divide="ignore"):
                    variance /= values**2
                    np.negative(np.log(values, out=values), out=values)
            values[np.isinf(variance)] = np.nan
            values -= calibration.offsets.get(name, 0)
            slab[name], slab[f"{name} variance"] = values, variance
        slab["transmission"] = np.exp(-slab["absorption"])
        photon = calibration.gain * np.fmin.reduce(slab["absorption variance"] * slab["transmission"])
        slab["photon"], slab["floor"] = np.nan_to_num(photon), np.zeros_like(photon)


class OneShotReference(Step):
    """One exposure a view allows no retrieval. Gives the "counts", and each one's "beam", "visibility" and "angle".

    The counts' mean is `beam exp(-absorption) (1 + visibility cos(angle - phase))`. The beam is 0 at unusable ones.
    """

    scan_types = ("one-shot",)
    working_bytes = 80

    def apply(self, slab: Slab) -> None:
        calibration, counts = self.calibration, slab["exposures"][:, 0]
        flats = torch.from_numpy(slab["flats"]).flatten(2)
        reference = fit_reference(flats, calibration.flat_phases, self.scan.flat_positions, calibration.flat_exposures)
        beam, angle, visibility = reference.at(*reference.neighbours(len(counts)))[:3].reshape(3, *counts.shape).numpy()
        usable = np.isfinite(counts) & (counts > 0)
        slab.arrays = {
            "counts": np.where(usable, counts, 0),
            "beam": beam * usable,
            "visibility": np.minimum(visibility, 0.99),
            "angle": angle + (calibration.step_phases % (2 * np.pi)).astype(np.float32)[..., None],
        }

    def report(self, counts: Counter[str]) -> list[Finding]:
        wording = "With one exposure a view, absorption and phase were fitted together. That fit has no guarantee."
        return [Finding("one-shot", wording)]
