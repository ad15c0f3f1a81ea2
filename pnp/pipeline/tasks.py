"""The work on one slab, which the executor runs here or on a worker. No slab's result depends on another's."""

from collections import Counter
from typing import Any

import torch

from pnp.pipeline.finishing import finished
from pnp.pipeline.job import Job
from pnp.pipeline.methods import backprojected, solved
from pnp.pipeline.report import Report
from pnp.pipeline.signal import solve_one_shot
from pnp.scan import Measurements
from pnp.solvers.arrays import gathered
from pnp.solvers.solve import Result
from pnp.streaming.arrays import Store, Streamed
from pnp.streaming.denoising import denoise_slices
from pnp.streaming.executor import Output, Part
from pnp.streaming.slabs import Slab, overlap, within
from pnp.streaming.workspace import Workspace


def correct(job: Job, counted: range, band: Slab, _: Workspace, device: torch.device) -> Output[Report]:
    """A band of binned rows, for `job.corrected`. Only those among `counted` are reported."""
    measured, corner = job.preprocessor.measure(band.core, device), (0, band.core.start - job.first_row)
    parts = {name: Part(getattr(measured, name), corner) for name in job.corrected}
    return parts, _counts(measured, band.core, counted)


def reconstruct(job: Job, slab: Slab, space: Workspace, device: torch.device) -> Output[Report]:
    """The slab's part of "volume", and for "preview" the run's middle slice by FBP if it has that."""
    A, core, rows = job.operator(slab.padded), within(*slab), job.region.binned_rows(slab.padded)
    if job.corrected:
        fit, report, (values, *weights) = None, Report(), _stored(job, rows, space, device)
    else:
        fit, measured = measure(job, slab.padded, device)
        report = _counts(measured, rows, job.region.binned_rows(slab.core))
        values, *weights = (torch.from_numpy(getattr(measured, name)).to(device) for name in job.needed)
        del measured

    volume: Any
    if plain := job.config.method == "fbp":
        volume = backprojected(job, A, values, range(core.start, core.stop))
        report += Report(outcome="diverged") if fit and fit.diverged else Report()
    elif gathered(lambda block: block.any()[None], *weights).any():
        fit = fit or solved(job, slab.padded, A, values, *weights)
        volume, report = fit.volume[core], report + Report.of(fit, core)
    else:  # as the solver leaves dead rows that have live ones beside them
        volume = torch.zeros(job.grid(slab.core).shape)

    parts, middle = {}, job.slices[len(job.slices) // 2]
    if middle in slab.core:
        at = middle - slab.padded.start
        preview = volume[at - core.start][None] if plain else backprojected(job, A, values, range(at, at + 1))
        parts["preview"] = Part(finished(job, range(middle, middle + 1), preview.cpu().numpy().copy()))
    del values, weights

    volume = volume.saved("volume") if isinstance(volume, Streamed) else volume.cpu().numpy()
    if job.post is not None:
        for index, image in enumerate(denoise_slices(volume, job.post, device=device, tile=job.tile)):
            volume[index : index + 1] = image[None]
    parts["volume"] = Part(finished(job, slab.core, volume), (slab.core.start - job.slices.start, 0))
    return parts, report


def measure(job: Job, slices: range, device: torch.device) -> tuple[Result | None, Measurements]:
    """The rows that see these slices. A one-shot scan has none until it is solved, so that result comes with them."""
    if job.preprocessor.one_shot and job.prior:
        return solve_one_shot(job.preprocessor, slices, job.prior, device, job.callback)
    return None, job.preprocessor.measure(job.region.binned_rows(slices), device)


def _stored(job: Job, rows: range, space: Workspace, device: torch.device) -> list[Any]:
    index = slice(None), slice(rows.start - job.first_row, rows.stop - job.first_row)
    if job.disk_budget is None:
        return [torch.from_numpy(file[index]).to(device) for file in job.corrected.values()]
    store = Store(space, job.disk_budget, device)
    return [store.opened(file)[index] for file in job.corrected.values()]


def _counts(measured: Measurements, rows: range, counted: range) -> Report:
    """A row that several tasks correct is counted by one."""
    return Report(counts=sum(measured.counts[within(overlap(rows, counted), rows)], Counter()))
