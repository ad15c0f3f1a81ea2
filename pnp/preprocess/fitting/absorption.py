"""Calibrate an absorption scan: what its values are, how noisy they are, and how the beam drifts."""

import numpy as np
from scipy import ndimage

from pnp.findings import Finding
from pnp.noise import noise_scale
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.drift import beam_drift
from pnp.preprocess.fitting.frames import fit_frames, saturation
from pnp.preprocess.fitting.kinds import identify
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.steps.bad_frames import BadFrames
from pnp.preprocess.steps.logarithm import Logarithm
from pnp.preprocess.steps.rings import repair_columns
from pnp_runtime.arrays import Floats


def fit_absorption(this: Preprocessor) -> tuple[Calibration, Floats]:
    """The calibration but for the axis, and the band's line integrals."""
    this = this.using(identify(this.scan, this.calibration, this.config.values, this.config.repair_frames))
    if this.config.repair_frames:
        this = this.using(fit_frames(this))
    calibration = this.calibration.updated(gain=_gain(this))
    calibration = calibration.updated(*saturation(this.using(calibration)))
    slab = this.using(calibration).through(Logarithm).run(calibration.band)
    values, weights = slab["values"], slab["weights"]
    if not weights.any():
        raise ValueError("No sample of the scan's middle rows is above the dark level; check the flats and --values.")
    repair_columns(values, weights, this.region.order, center=np.nan)
    if this.config.correct_drift:
        calibration = _without_drift(calibration, values, this.config.repair_frames or calibration.kind == "counts")
    return calibration, values


def _gain(this: Preprocessor) -> float:
    """A count's variance over its mean."""
    band = this.calibration.band
    slab = this.through(BadFrames).run(band[len(band) // 2 :][:2])
    counts = slab["transmission"][this.region.order[:120]] * slab["beam"]
    mean = ndimage.uniform_filter(np.nan_to_num(counts), (3, 1, 5))
    return noise_scale(counts, 1 / np.maximum(mean, 1e-3 * slab["beam"])) ** 2


def _without_drift(calibration: Calibration, values: Floats, level: bool) -> Calibration:
    """The drift is also taken out of the band's `values`. With `level`, the air is brought to 0."""
    drift = beam_drift(values.mean(1))
    if drift is None:
        wording = "There is no air at the detector's edges, so the beam's drift was not corrected."
        return calibration.updated(Finding("no-air", wording))
    if not level:
        drift -= np.clip(0, *np.quantile(drift, [0.02, 0.98]))
    values -= drift.astype(np.float32)[:, None, None]
    calibration = calibration.updated(brightness=calibration.brightness * np.exp(-drift))
    if np.abs(drift).max() <= 1e-3:
        return calibration
    wording = "The beam beside the object was {low:.1%} to {high:.1%} of the open beam; that was undone."
    shares = {"low": float(np.exp(-drift.max())), "high": float(np.exp(-drift.min()))}
    return calibration.updated(Finding("drift", wording, shares))
