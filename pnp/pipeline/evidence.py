"""What the checks need from the slabs. Each task takes its share while it has the data, so nothing is read again."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from operators.fbp import fbp
from operators.linear import Operator
from pnp.checks import halves, removal
from pnp.pipeline.job import Job
from pnp.pipeline.methods import backprojected, fbp_memory
from pnp.pipeline.report import Report
from pnp.scan import Measurements
from pnp.solvers import tuning
from pnp.solvers.arrays import Large, blockwise, gathered
from pnp.solvers.setup import density_of, least_squares
from pnp.solvers.solve import Result, Settings, solve, solver_memory
from pnp.streaming.blocked import on_slices
from pnp.streaming.denoising import denoise_slices
from pnp.streaming.executor import Part
from pnp.streaming.slabs import Slab, overlap, within
from pnp_runtime.arrays import Floats

PLACES = (0.15, 0.5, 0.85)  # of the slices that are checked, among the run's


def probes(job: Job) -> list[int]:
    return sorted({job.slices[int(place * len(job.slices))] for place in PLACES}) if job.config.checks else []


def checked_rows(job: Job) -> list[int]:
    """Binned. Those level with the probes and, in a cone beam, the one nearest to the central plane."""
    geometry = job.region.binned_geometry(range(len(job.region.rows)))
    central = min(max(round(geometry.center_row), job.slices[0]), job.slices[-1])
    return probes(job) and sorted({*probes(job), *[central] * (not geometry.planar)})


def is_tiny(views: int, *lengths: int) -> bool:
    """Whether there is too little to measure anything."""
    return views < 8 or min(lengths) < 16


def shapes(job: Job) -> dict[str, tuple[int, ...]]:
    """Of the named arrays. A row holds values and weights, and a plane FBP and the result."""
    (depth, height, width), region = job.grid(job.slices).shape, job.region
    views, columns = region.geometry.views, len(region.columns) // region.binning[1]
    planes = {"xy": (2, height, width), "xz": (depth, 2, width), "yz": (depth, 2, height)} if probes(job) else {}
    return planes | {f"row-{row}": (2, views, columns) for row in checked_rows(job)}


def rows(job: Job, measured: Measurements, held: range, own: range) -> dict[str, Part]:
    """Of those that are `held` in `measured` and are this task's `own`. Slice n is level with binned row n."""
    wanted = [(row, row - held.start) for row in checked_rows(job) if row in overlap(held, own)]
    return {f"row-{row}": Part(np.stack([measured.values[:, at], measured.weights[:, at]])) for row, at in wanted}


@dataclass
class Evidence:
    """Of one slab. `take` comes before any `post`, while the data are at hand, and `parts` after it."""

    job: Job
    slab: Slab
    by_fbp: dict[str, Floats] = field(default_factory=dict)
    removed: dict[int, Floats] = field(default_factory=dict)  # the slice plus what it leaves out, and the noise
    figures: dict[str, float] = field(default_factory=dict)

    def take(self, A: Operator, values: Large, weights: Large, volume: Any, fit: Result | None, middle: Any) -> None:
        """`volume` holds the slab's core, and `middle` is the FBP of the run's middle slice, if that is in it."""
        job, (core, padded) = self.job, self.slab
        if not job.config.checks:
            return
        if fit is None:
            self.by_fbp = _sides(volume)
        else:
            for name, area in zip(("xz", "yz"), _middle_lines(A.grid.shape), strict=True):
                plane = backprojected(job, A.on(halves.part_of(A.grid, area)), values, _among(core, padded))
                self.by_fbp[name] = plane.flatten(1).cpu().numpy()
        if middle is not None:
            self.by_fbp["xy"] = middle[0].cpu().numpy().copy()
        own = [each for each in probes(job) if each in core]
        if not own or job.preprocessor.one_shot or is_tiny(A.geometry.views, *A.grid.shape[1:]):
            return

        residual = fit.unexplained() if fit and fit.unexplained else None
        for probe in own if fit or job.post else ():
            part, seen = on_slices(A, _among(range(probe, probe + 1), padded))
            source, image = (values if residual is None else residual)[:, seen], volume[probe - core.start]
            noise = backprojected(job, part, blockwise(torch.mul, source, halves.signs(A, values.device)), range(1))
            missed = 0 * noise if residual is None else backprojected(job, part, source, range(1))
            self.removed[probe] = np.stack([image + missed[0].cpu().numpy(), noise[0].cpu().numpy()])
        if middle is not None:
            self._halve(A, values, weights, volume, residual)

    def parts(self, volume: Any) -> tuple[dict[str, Part], Report]:
        """`volume` holds the slab's core as it is in the end."""
        job, core = self.job, self.slab.core
        if not self.by_fbp:
            return {}, Report()
        corner = (core.start - job.slices.start, 0)
        parts = {name: Part(np.stack([self.by_fbp[name], ours], 1), corner) for name, ours in _sides(volume).items()}
        if "xy" in self.by_fbp:
            parts["xy"] = Part(np.stack([self.by_fbp["xy"], volume[job.middle - core.start]]))
        for probe, (whole, noise) in self.removed.items():
            image = volume[probe - core.start]
            self.figures[f"structure-{probe}"] = removal.structure(image, whole - image, noise)
        return parts, Report(figures=self.figures)

    def _halve(self, A: Operator, values: Large, weights: Large, volume: Any, residual: Large | None) -> None:
        """A solver gets the data of a part of the slice: the scan's, less the projections of all the rest."""
        job, (core, padded) = self.job, self.slab
        near = overlap(range(job.middle - job.coupled, job.middle + job.coupled + 1), core)
        at, images = job.middle - near.start, volume[within(near, core)]
        area = halves.busiest(images[at])
        part, seen = on_slices(A.on(halves.part_of(A.grid, area)), _among(near, padded))
        voxels, samples = math.prod(part.grid.shape), math.prod(part.geometry.shape)
        needed = solver_memory(voxels, samples, job.prior) if job.prior else fbp_memory(voxels, samples, 0)
        if needed > (job.disk_budget or needed):  # far from a large cone's central plane, many rows see the part
            return
        loaded = partial(gathered, torch.clone)
        pairs = {"fbp_": halves.halves(part, partial(fbp, window=job.config.window), loaded(values[:, seen]))}
        if residual is not None:
            own = part(torch.tensor(images[:, *area], device=values.device)) + loaded(residual[:, seen])
            pairs[""] = halves.halves(part, partial(_solved, job), own, loaded(weights[:, seen]))
            self.figures["eased"] = density_of(A) < min(tuning.SPARSE, density_of(part))
        pairs = {key: pair[:, at] for key, pair in pairs.items()}
        if job.post is not None:
            before = pairs.get("", pairs["fbp_"])
            pairs[""] = np.stack([next(denoise_slices(each[None], job.post, device=values.device)) for each in before])
        for key, pair in pairs.items():
            self.figures[f"{key}noise"], self.figures[f"{key}period"] = halves.measured(pair)


def _solved(job: Job, A: Operator, values: torch.Tensor, weights: torch.Tensor) -> Any:
    assert job.prior is not None
    if not weights.any():
        return values.new_zeros(A.grid.shape)
    problem = least_squares(A, values, weights, A.grid, job.coupled)
    return solve(problem, job.prior, Settings(**job.config.solver_settings())).volume


def _among(slices: range, padded: range) -> range:
    return range(len(padded))[within(slices, padded)]


def _middle_lines(shape: tuple[int, ...]) -> list[tuple[slice, slice]]:
    y, x = (length // 2 for length in shape[1:])
    return [np.s_[y : y + 1, :], np.s_[:, x : x + 1]]


def _sides(volume: Any) -> dict[str, Floats]:
    """Slice by slice, since the volume may be on disk."""
    images = (volume[index] for index in range(volume.shape[0]))
    lines = [[image[area].flatten() for area in _middle_lines(volume.shape)] for image in images]
    return dict(zip(("xz", "yz"), map(np.stack, zip(*lines, strict=True)), strict=True))
