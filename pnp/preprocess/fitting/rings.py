"""Decide whether the slices are worth searching for rings."""

import numpy as np

from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.polar import find_rings, has_rings
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.sinograms import coarse
from pnp.preprocess.steps.rings import remove_stripes
from pnp_runtime.arrays import Floats

EVIDENCE = 2
FAINTEST = 2e-4  # of the line integrals, both as root mean squares
WIDTH = 1024  # a wider band is binned


def fit_rings(this: Preprocessor, values: Floats) -> Calibration:
    """They are, if the band has rings that the filter of narrow stripes leaves."""
    calibration, config, region = this.calibration, this.config, this.region
    wanted = config.remove_rings and config.remove_wide_rings and calibration.scan_type == "absorption"
    if not (wanted and has_rings(region.binned_geometry(range(len(region.rows))))):
        return calibration
    values = values[:, :: -(-values.shape[1] // 4)].copy()
    remove_stripes(values, region.order, region.geometry.center)
    stripes, evidence = find_rings(*coarse(values, region.geometry, WIDTH))
    size = float(np.sqrt(np.mean(stripes**2)))
    if evidence < EVIDENCE or size < FAINTEST * np.sqrt(np.mean(values**2)):
        return calibration
    wording = (
        "Rings were found in the slices and removed; in the middle rows they were {size:.2g} in the line integrals."
    )
    return calibration.updated(Finding("rings", wording, {"size": size}), wide_rings=True)
