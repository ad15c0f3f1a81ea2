"""The pipeline's way into preprocessing: plan it, calibrate it, and solve a scan that has no sinogram."""

from dataclasses import replace

import torch

from denoisers.base import Denoiser
from pnp import files
from pnp.config import Config
from pnp.grating.oneshot import SIGNALS, fit_exposures
from pnp.preprocess import fitting
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.steps.denoising import pre_denoiser
from pnp.scan import Measurements, Scan
from pnp.solvers.solve import Callback, Result


def plan(scan: Scan, config: Config) -> Preprocessor:
    """The steps before calibration. Whatever is wrong with their settings shows here, before any work."""
    if (path := config.save_pre_weights) is not None:
        if path.exists():
            raise ValueError(f"{path} exists; remove it, or choose another name for --save-pre-weights.")
        files.check_output(path, (), False, (".safetensors",))
    if config.pre:
        pre_denoiser(config)
    return Preprocessor.plan(scan, config)


def calibrate(scan: Scan, config: Config, device: torch.device) -> Preprocessor:
    """The steps, ready to run on any rows. What --pre learnt is saved, if that was asked for."""
    preprocessor = fitting.calibrate(plan(scan, config), device)
    if config.save_pre_weights is not None:
        with files.atomic(config.save_pre_weights) as path:
            preprocessor.calibration.fitted["pre"].model.save(path)
    return preprocessor


def solve_one_shot(
    preprocessor: Preprocessor, slices: range, denoiser: Denoiser, device: torch.device, callback: Callback | None
) -> tuple[Result, Measurements]:
    """The chosen signal's part of the joint fit, and the sinogram that it amounts to."""

    def chosen(both: Result) -> Result:
        index = SIGNALS.index(preprocessor.signal)
        return replace(both, volume=both.volume[index], fixed_point=both.fixed_point[index], sigma=both.sigma[index])

    fit = fit_exposures(preprocessor, slices, denoiser, device, callback and (lambda both: callback(chosen(both))))
    return chosen(fit.result), fit.measurements[preprocessor.signal]
