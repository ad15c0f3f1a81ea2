"""Fit the `Calibration`, from a few of a scan's views and a band of its rows."""

from dataclasses import replace

import numpy as np
import torch

from operators.geometry import ConeBeam, FanBeam
from pnp.findings import Finding
from pnp.preprocess.calibration import BAND, Calibration
from pnp.preprocess.center import find_center
from pnp.preprocess.fitting.absorption import fit_absorption
from pnp.preprocess.fitting.grating import fit_one_shot, fit_stepping
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.references import plausible
from pnp.preprocess.region import Region
from pnp.scan import Frames
from pnp_runtime.arrays import Floats

# Each gives the calibration but for the axis, and the band's line integrals of absorption.
FITS = {"absorption": fit_absorption, "stepping": fit_stepping, "one-shot": fit_one_shot}


def calibrate(planned: Preprocessor, device: torch.device | str = "cpu") -> Preprocessor:
    """First what the steps share is fitted, to data that are not denoised. Then each step fits its own, in order."""
    this = planned.using(planned.calibration.updated(band=telling_rows(planned.scan.projections, planned.region)))
    this = this.using(_with_axis(this, *FITS[this.calibration.scan_type](this.undenoised)))
    for step_type in map(type, this.steps):
        step = step_type(this.scan, this.config, this.calibration, device)
        this = this.using(step.calibrate(replace(this.before(step_type), device=device).run))
    return this


def telling_rows(projections: Frames, region: Region) -> range:
    """The band of rows nearest to the plane z = 0 in which something turns."""
    rows, columns = len(region.rows), len(region.columns)
    if rows <= BAND:
        return range(rows)
    frames = region.read(projections, range(rows), slice(None, None, projections.shape[0] // 5 + 1))
    frames = np.nan_to_num(plausible(frames.reshape(len(frames), -1, rows, columns)[:, 0]))
    blocks = np.add.reduceat(frames, np.arange(0, columns, columns // 32 + 1), 2, np.float64)
    blocks -= blocks.mean(2, keepdims=True)
    motion = np.lib.stride_tricks.sliding_window_view(blocks.std(0).mean(1), BAND)
    motion = np.median(motion, axis=1)
    starts = np.flatnonzero(motion >= 0.25 * motion.max())
    start = int(starts[np.argmin(np.abs(starts + (BAND - 1) / 2 - region.geometry.center_row))])
    return range(start, start + BAND)


def _with_axis(this: Preprocessor, calibration: Calibration, absorption: Floats) -> Calibration:
    region, findings = calibration.region, []
    if this.config.center is None and this.scan.center is None:
        region = region.with_center(region.columns.start + find_center(absorption, region.geometry))
        wording = "The rotation axis was found at column {column:.2f}."
        findings.append(Finding("axis", wording, {"column": float(region.center)}))
    diverges = isinstance(region.geometry, FanBeam | ConeBeam)
    if diverges and this.config.beam == "auto" and calibration.scan_type == "absorption":
        shape = "a fan, since there is one row" if region.geometry.planar else "a cone; for single slices, --beam fan"
        findings.append(Finding("beam-shape", f"The beam was taken to be {shape}."))
    return calibration.updated(*findings, region=region)
