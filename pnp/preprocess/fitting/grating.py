"""Calibrate a grating scan: its step phases and, with phase stepping, its noise, drift, and the phase's sign."""

import numpy as np
import torch

from pnp.findings import Finding
from pnp.noise import noise_scale
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.grating.curves import checked_phases
from pnp.preprocess.grating.drift import air_columns, view_offsets
from pnp.preprocess.grating.reference import find_exposures, find_steps
from pnp.preprocess.grating.unwrapping import phase_per_slope
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.repair import filled
from pnp.preprocess.steps.darks import above_dark
from pnp.preprocess.steps.retrieval import OneShotReference, Retrieval
from pnp.preprocess.steps.signals import absorption_guide
from pnp_runtime.arrays import Floats

CONVINCING = 0.15  # the share of the phase that the absorption's slope must explain to be its guide


def fit_stepping(this: Preprocessor) -> tuple[Calibration, Floats]:
    """The calibration but for the axis, and the band's line integrals of absorption."""
    calibration, order, signal = _step_phases(this), this.region.order, this.signal
    slab = this.using(calibration).through(Retrieval).run(calibration.band)
    if signal != "absorption" and np.isnan(slab[signal]).all():
        raise ValueError(f"The stepping curves are flat, so there is no {signal} signal; check --steps and --flats.")
    gain = max(noise_scale(slab["absorption"][order], 1 / slab["absorption variance"][order]) ** 2, 1e-9)
    absorption, variance = absorption_guide(slab, order, gain)

    air = air_columns(absorption) & this.config.correct_drift
    names = ("absorption", "phase", "dark-field")
    offsets = {name: view_offsets(slab[name], slab[f"{name} variance"], air) for name in names}
    absorption -= offsets["absorption"]
    phase = slab["phase"] - offsets["phase"]

    factor, explained = phase_per_slope(*map(torch.from_numpy, (phase, absorption, variance)))
    factor *= explained > CONVINCING
    sign, findings = phase_sign(this, absorption, factor), []
    if signal == "phase" and sign < 0:
        wording = "The phase was negated, for a grating that steps the other way; --no-negate-phase keeps it."
        findings.append(Finding("phase-negated", wording))
    if signal == "phase" and this.config.unwrap and not factor:
        wording = "The absorption does not resemble the phase, so any wraps were left as they are."
        findings.append(Finding("phase-wrapped", wording))
    fitted = calibration.updated(*findings, gain=gain, offsets=offsets, phase_sign=sign, phase_per_slope=factor)
    return fitted, absorption


def fit_one_shot(this: Preprocessor) -> tuple[Calibration, Floats]:
    """The calibration but for the axis, and the band's line integrals as they would be without any phase."""
    calibration = _step_phases(this)
    slab = this.using(calibration).through(OneShotReference).run(calibration.band)
    if not (slab["visibility"] * slab["beam"]).any():
        raise ValueError("The flats' stepping curves are flat, or the views hold no counts; check --flats.")
    expected = slab["beam"] * (1 + slab["visibility"] * np.cos(slab["angle"]))
    ratio = np.divide(expected, slab["counts"], out=np.full_like(expected, np.nan), where=expected > 0)
    return calibration, filled(np.log(ratio), this.region.order)


def phase_sign(this: Preprocessor, absorption: Floats, factor: float) -> int:
    """What the retrieved phase is multiplied by, given its `factor` over the absorption's slope."""
    if this.config.negate_phase is not None:
        return -1 if this.config.negate_phase else 1
    # Against water, absorption and phase can have opposite signs. Only an object in air fixes the sign.
    low, high = np.quantile(absorption, (0.02, 0.98))
    return -1 if (factor if factor and low > -0.25 * high else this.scan.sensitivity or 1) < 0 else 1


def _step_phases(this: Preprocessor) -> Calibration:
    """The grating's phase in each frame: from the config, or else the file, or else the flats."""
    scan, config, findings = this.scan, this.config, []
    flats = torch.from_numpy(above_dark(scan, this.region, this.calibration.band, scan.flats)).flatten(2)
    (views, steps), flat_steps = scan.projections.shape[:2], flats.shape[1]
    given = scan.step_phases if config.step_phases is None else np.deg2rad(config.step_phases)
    if given is not None and (steps > 1 or given.shape == (flat_steps,)):
        flat_phases = checked_phases(given, views, flat_steps)[0]
    else:
        flat_phases = find_steps(flats)
        wording = "The flats were taken to be even steps of {degrees:.4g} degrees."
        findings.append(Finding("even-steps", wording, {"degrees": float(np.rad2deg(flat_phases[1]))}))

    if steps > 1:
        phases = checked_phases(flat_phases if given is None else given, views, steps)
    elif config.advance is None and scan.step_phases is not None and scan.step_phases.shape != (flat_steps,):
        phases = checked_phases(scan.step_phases.reshape(-1, 1), views, 1)
    else:
        numbers = np.arange(views) if scan.view_numbers is None else scan.view_numbers
        phases = flat_phases[0] + 2 * np.pi * (config.advance or 0) * numbers[:, None]
        if config.advance is None:
            wording = "The grating was taken to stand still at the flats' first step; --advance says otherwise."
            findings.append(Finding("still-grating", wording))

    if this.units == "relative":
        wording = "No sensitivity is known, so the phase coefficients are relative; give it with --sensitivity."
        findings.append(Finding("no-sensitivity", wording))
    elif this.signal == "phase" and scan.pixel_size is None:
        wording = "The phase coefficients are in 1/mm, from the sensitivity, though no pixel size is known."
        findings.append(Finding("no-pixel-size", wording))
    exposures = find_exposures(flats, flat_phases)
    return this.calibration.updated(*findings, step_phases=phases, flat_phases=flat_phases, flat_exposures=exposures)
