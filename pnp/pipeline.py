"""From a scan to a volume: correct, reconstruct, denoise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.network import Network
from denoisers.noise2inverse import Noise2Inverse
from operators.absorption import Absorption
from operators.fbp import fbp
from operators.grid import Grid
from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp import files
from pnp.config import Config
from pnp.devices import choose_device
from pnp.scan import Measurements, Scan
from pnp.selfsupervised.projections import pre_denoiser
from pnp.selfsupervised.slices import fit_post
from pnp.solvers.run import Iteration, Result
from pnp.solvers.solve import admm, pgd
from pnp_runtime.arrays import as_tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Reconstruction:
    """A volume, and all that is known about it."""

    volume: NDArray[np.float32]  # (z, y, x), in `units`
    grid: Grid
    center: float  # in the file's own columns
    length_unit: str  # "mm", or "pixel" where no pixel size is known
    config: Config  # repeats the run
    fbp_slice: NDArray[np.float32]  # the middle slice by FBP, to compare with
    history: list[Iteration] = field(default_factory=list)
    notes: tuple[str, ...] = ()  # what was found, assumed and repaired

    @property
    def units(self) -> str:
        return f"1/{self.length_unit}"

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the volume as .h5, .tif or .npy."""
        files.check_output(path, (), overwrite)
        with files.volume_writer(
            path,
            self.volume.shape,
            voxel_size=self.grid.voxel_size,
            units=self.units,
            length_unit=self.length_unit,
            center=self.center,
            config=self.config.model_dump_json(),
        ) as write:
            write(self.volume)


def reconstruct(
    scan: Scan, config: Config | None = None, callback: Callable[[Result], object] | None = None
) -> Reconstruction:
    """Reconstruct `scan` as `config` says. The solver calls `callback` after each iteration."""
    config = config or Config()
    device, (prior, post) = choose_device(config.device), _denoisers(config)
    pre = pre_denoiser(config) if config.pre else None
    scan = files.complete(scan, config)
    config = config.model_copy(update=scan.options.model_dump(exclude_none=True))
    measured = _measure(scan, config, pre, device)
    A, values = _operator(measured, config), as_tensor(measured.values).to(device)
    notes, history, middle = [*scan.notes, *measured.notes], [], A.grid.shape[0] // 2
    volume = fbp(A, values, config.window)
    fbp_slice = volume[middle].cpu().numpy().copy()
    solve = None
    if prior is not None:
        solver = admm if config.method == "admm" else pgd
        more = config.model_dump(include={"strength", "nonnegative", "depth", "iterations", "tolerance"})
        result = solver(A, values, prior, measured.weights, callback=callback, **more)
        volume, history = result.volume, result.history
        notes += _solver_notes(result, f"1/{measured.length_unit}")

        def solve(part: Operator, given: torch.Tensor, views: NDArray[np.intp]) -> torch.Tensor:
            return as_tensor(solver(part, given, prior, measured.weights[views], **more).volume)

    slices = volume.cpu().numpy()
    if isinstance(post, Noise2Inverse):
        post = fit_post(post, A, values, config, solve)
    if post is not None:
        from pnp.images.denoising import denoise_slices

        slices = np.stack(list(denoise_slices(slices, post, device=device)))
    return Reconstruction(
        volume=slices,
        grid=A.grid,
        center=measured.center,
        length_unit=measured.length_unit,
        config=config,
        fbp_slice=fbp_slice,
        history=history,
        notes=tuple(notes),
    )


def _denoisers(config: Config) -> tuple[Denoiser | None, Denoiser | None]:
    """The prior and the denoiser for afterwards. `weights` goes to the first of them that is a network."""
    names = [None if config.method == "fbp" else config.denoiser, config.post]
    made = [None if name is None else registry.denoiser(name) for name in names]
    if config.weights is not None:
        owner = next((index for index, each in enumerate(made) if isinstance(each, Network)), None)
        if owner is None:
            raise ValueError(f"weights = {config.weights!r} is set, but neither the prior nor --post is a network.")
        made[owner] = registry.denoiser(str(names[owner]), weights=config.weights)
    return made[0], made[1]


def _measure(scan: Scan, config: Config, pre: Denoiser | None, device: torch.device) -> Measurements:
    stepped = len(scan.projections.shape) == 4
    if not stepped and config.signal not in (None, "absorption"):
        raise ValueError(f"The scan has no phase steps, so no {config.signal} signal; if it should have, give --steps.")
    if pre is not None:
        from pnp.selfsupervised.preparation import prepare_denoised

        return prepare_denoised(scan, config, pre, device)
    if stepped:
        from pnp.grating.preparation import prepare as prepare_stepping

        return prepare_stepping(scan, config)
    from pnp.preprocess import prepare

    return prepare(scan, config)


def _operator(measured: Measurements, config: Config) -> Operator:
    (slices, _, columns), (height, _, pixel) = measured.grid.shape, measured.grid.voxel_size
    width = config.voxel_size or pixel
    size = config.size or max(1, round(columns * pixel / width))
    grid = Grid((slices, size, size), (height, width, width), measured.grid.offset)
    if measured.sensitivity is None:
        return Absorption(measured.geometry, grid)
    return DifferentialPhase(measured.geometry, grid, measured.sensitivity)


def _solver_notes(result: Result, units: str) -> list[str]:
    count, sigma = len(result.history), float(torch.as_tensor(result.sigma).median())
    if result.diverged:
        outcome = f"The solver diverged after {count} iterations, so its steadiest iterate was kept."
    else:
        outcome = f"The solver {'converged in' if result.converged else 'was stopped after'} {count} iterations."
    return [f"The prior's sigma is {sigma:.3g} {units}. {result.remark} {outcome}"]
