"""Scans with one exposure a view. No sinogram can be retrieved, so both volumes are fitted to the counts."""

from dataclasses import replace
from typing import NamedTuple

import torch

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.network import Network
from pnp.config import Config
from pnp.devices import choose_device
from pnp.findings import Finding
from pnp.grating.exposures import Exposures
from pnp.grating.joint import joint_fit
from pnp.preprocess.fitting import calibrate
from pnp.preprocess.fitting.grating import phase_sign
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.slab import Slab
from pnp.preprocess.steps.binning import bin_slab
from pnp.scan import Measurements, Scan
from pnp.solvers.prior import is_coupled
from pnp.solvers.public import PriorLike
from pnp.solvers.solve import Callback, Result, Settings, solve

SIGNALS = ("absorption", "phase")
MEMORY = 160  # bytes for each sample, beyond those of a solve for one signal
DIVERGED = Finding("diverged", "The joint fit diverged, so its sinograms are doubtful.", warning=True)


class Fit(NamedTuple):
    """Both signals of a one-shot scan."""

    result: Result  # its volume is (signal, z, y, x): absorption, then phase
    measurements: dict[str, Measurements]  # by signal: the sinogram that the counts amount to, given those volumes


def one_shot(
    scan: Scan, options: Config | None = None, prior: PriorLike | None = None, callback: Callback | None = None
) -> Fit:
    """Fit absorption and phase to a scan with one exposure a view, with `prior` (by default the config's) on each."""
    config = options or Config()
    planned = Preprocessor.plan(scan, config)
    if not planned.one_shot:
        steps = "no" if len(scan.projections.shape) == 3 else scan.projections.shape[1]
        raise ValueError(f"The scan has {steps} steps a view, not one; use pnp.reconstruct, or give --steps.")
    denoiser, device = registry.as_denoiser(prior or config.denoiser), choose_device(config.device)
    if prior is None and isinstance(denoiser, Network):
        denoiser = registry.denoiser(config.denoiser, weights=config.weights)
    preprocessor, slices = calibrate(planned), planned.region.slices(config.slices)
    result, measurements = fit_exposures(preprocessor, slices, denoiser, device, callback)
    result.volume, result.fixed_point = result.volume.cpu().numpy(), result.fixed_point.cpu().numpy()
    notes = tuple(map(str, preprocessor.findings() + [DIVERGED] * result.diverged))
    return Fit(result, {name: replace(each, notes=notes) for name, each in measurements.items()})


@torch.no_grad()
def fit_exposures(
    preprocessor: Preprocessor,
    slices: range,
    denoiser: Denoiser,
    device: torch.device,
    callback: Callback | None = None,
) -> Fit:
    """Solve for these slices with the joint data term. The volume is a tensor."""
    config, region, grid = preprocessor.config, preprocessor.region, preprocessor.grid(slices)
    of = {name: replace(preprocessor, config=config.model_copy(update={"signal": name})) for name in SIGNALS}
    rows = region.rows_for(slices)
    slab, geometry = preprocessor.run(rows), region.geometry.select(rows=slice(rows.start, rows.stop))
    exposures = Exposures(**{name: torch.from_numpy(each).to(device) for name, each in slab.arrays.items()})
    sensitivity = of["phase"].sensitivity or 1
    coupled = is_coupled(denoiser, config.depth)
    problem = joint_fit(exposures, geometry, grid, sensitivity, coupled)
    absorption = problem.sinograms(problem.start)[0].cpu().numpy()
    if phase_sign(preprocessor, absorption, problem.factor) < 0:  # a bound needs the right sign
        del problem
        problem = joint_fit(replace(exposures, angle=-exposures.angle), geometry, grid, sensitivity, coupled)
    result = solve(problem, denoiser, Settings(**config.solver_settings()), callback)

    measurements = {}
    for name, values, weights in zip(SIGNALS, problem.sinograms(result.volume), problem.weights, strict=True):
        slab = Slab(rows, {"values": values.cpu().numpy(), "weights": weights.cpu().numpy()})
        bin_slab(slab, *region.binning)
        measurements[name] = replace(of[name].measurements(slab), grid=grid)
    return Fit(result, measurements)
