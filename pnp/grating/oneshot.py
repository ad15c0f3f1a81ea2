"""Scans with one exposure a view. No sinogram can be retrieved, so both volumes are fitted to the counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from pnp.config import Config
from pnp.devices import choose_device
from pnp.grating.exposures import read_exposures
from pnp.grating.frames import Stepping, phase_sign, stepping
from pnp.grating.joint import JointFit
from pnp.preprocess.center import find_center
from pnp.preprocess.region import Region, detector_region
from pnp.scan import Measurements, Scan
from pnp.solvers.admm import admm_steps
from pnp.solvers.pgd import pgd_steps
from pnp.solvers.prior import Prior
from pnp.solvers.run import Result, run
from pnp.solvers.solve import PriorLike

SIGNALS = ("absorption", "phase")
Callback = Callable[[Result], object]


class Fit(NamedTuple):
    """Both signals of a one-shot scan."""

    result: Result  # its volume is (signal, z, y, x): absorption, then phase
    measurements: dict[str, Measurements]  # by signal: the sinogram that the counts amount to, given those volumes


@dataclass(frozen=True, eq=False)
class OneShot:
    """How to fit any slices of a one-shot scan."""

    frames: Stepping
    region: Region
    slices: range
    options: Config
    notes: tuple[str, ...]

    @torch.no_grad()
    def fit(self, slices: range, prior: PriorLike | None = None, callback: Callback | None = None) -> Fit:
        options, region, scan = self.options, self.region, self.frames.scan
        rows, grid = region.rows_for(slices), region.grid().slab(slices.start, slices.stop)
        exposures = read_exposures(self.frames, rows, choose_device(options.device))
        sensitivity = abs(options.sensitivity or scan.sensitivity or 1)
        term = JointFit(exposures, region.geometry.select(rows=slice(rows.start, rows.stop)), grid, sensitivity)
        signs = term.start.new_tensor([1, phase_sign(scan, options, term.data()[0].cpu().numpy(), term.factor)])

        priors = Prior(prior or options.denoiser, term, options.strength, depth=options.depth)
        steps = (pgd_steps if options.method == "pgd" else admm_steps)(term, priors)
        result = run(steps, term, priors, options.iterations, options.tolerance, callback)
        result.volume = (signs[:, None, None, None] * result.volume).cpu().numpy()

        measurements = {}
        for signal, sign, fitted, information in zip(SIGNALS, signs, term.data(), term.weights, strict=True):
            values, weights = region.bin((sign * fitted).cpu().numpy(), information.cpu().numpy())
            measurements[signal] = Measurements(
                values=values,
                weights=weights,
                geometry=region.binned_geometry(rows),
                grid=grid,
                center=region.center,
                length_unit=region.length_unit,
                sensitivity=sensitivity if signal == "phase" else None,
                notes=("The joint fit diverged, so its sinograms are doubtful.",) if result.diverged else (),
            )
        return Fit(result, measurements)


def one_shot(
    scan: Scan, options: Config | None = None, prior: PriorLike | None = None, callback: Callback | None = None
) -> Fit:
    """Fit absorption and phase to a scan with one exposure a view, with `prior` (by default the config's) on each."""
    options, notes = options or Config(), list[str]()
    found = survey_one_shot(stepping(scan, detector_region(scan, options), options, notes), options, notes)
    result, measurements = found.fit(found.slices, prior, callback)
    return Fit(result, {name: replace(each, notes=found.notes + each.notes) for name, each in measurements.items()})


def survey_one_shot(frames: Stepping, options: Config, notes: list[str]) -> OneShot:
    """Check that the scan can be fitted, and find its axis."""
    region = frames.region
    if frames.phases.shape[1] != 1:
        raise ValueError(f"The scan has {frames.phases.shape[1]} steps a view, not one; use pnp.reconstruct.")
    if options.signal == "dark-field" or options.pre:
        raise ValueError("One exposure a view allows neither --signal dark-field nor --pre; both need phase stepping.")
    exposures = read_exposures(frames, frames.band, "cpu")
    if not (exposures.visibility * exposures.beam).any():
        raise ValueError("The flats' stepping curves are flat, or the views hold no counts; check --flats.")
    if options.center is None and frames.scan.center is None:
        center = find_center(exposures.absorption_given(0).numpy(), region.geometry)
        region = region.with_center(region.columns.start + center)
        notes.append(f"The rotation axis was found at column {region.center:.2f}.")
    notes.append("With one exposure a view, absorption and phase were fitted together. That fit has no guarantee.")
    return OneShot(frames, region, region.slices(options.slices), options, tuple(notes))
