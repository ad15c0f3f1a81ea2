"""Fit the `Calibration`, from a few of a scan's views and a band of its rows."""

from dataclasses import replace

import torch

from operators.geometry import DivergentBeam
from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.fitting import axis, bounds, fading, hardening, rings, shifts
from pnp.preprocess.fitting.absorption import fit_absorption
from pnp.preprocess.fitting.band import line_integrals, telling_rows
from pnp.preprocess.fitting.grating import fit_one_shot, fit_stepping
from pnp.preprocess.preprocessor import Preprocessor

# Each gives what the steps up to the line integrals need, and the band's line integrals of absorption.
SIGNALS = {"absorption": fit_absorption, "stepping": fit_stepping, "one-shot": fit_one_shot}

# In order. Each is given the band's line integrals, with the faults before it undone, and adds to the calibration.
FAULTS = [
    shifts.fit_shifts,
    axis.fit_center,
    axis.fit_tilt,
    fading.fit_fading,
    hardening.fit_hardening,
    rings.fit_rings,
    bounds.fit_support,
    bounds.fit_upper_bound,
]


def calibrate(planned: Preprocessor, device: torch.device | str = "cpu") -> Preprocessor:
    """First what the steps share is fitted, to data that are not filtered. Then each step fits its own, in order."""
    plain = planned.unfiltered
    plain = plain.using(plain.calibration.updated(band=telling_rows(plain.scan.projections, plain.region)))
    calibration, values = SIGNALS[plain.calibration.scan_type](plain)
    applied = calibration.updated(tilt=0.0, shifts=None, hardening=())
    for fit in FAULTS:
        if not calibration.corrects_as(applied):
            applied, values = calibration, line_integrals(plain.using(calibration), calibration.band)
        calibration = fit(plain.using(calibration), values)
    this = planned.using(_with_beam_shape(plain.using(calibration)))
    for step_type in map(type, this.steps):
        step = step_type(this.scan, this.config, this.calibration, device)
        this = this.using(step.calibrate(replace(this.before(step_type), device=device).run))
    return this


def _with_beam_shape(this: Preprocessor) -> Calibration:
    calibration, geometry = this.calibration, this.region.geometry
    if isinstance(geometry, DivergentBeam) and this.config.beam == "auto" and calibration.scan_type == "absorption":
        shape = "a fan, since there is one row" if geometry.planar else "a cone; for single slices, --beam fan"
        return calibration.updated(Finding("beam-shape", f"The beam was taken to be {shape}."))
    return calibration
