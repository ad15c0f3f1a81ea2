"""One run: calibrate once, cut the slices into slabs, and have the executor do them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from denoisers.noise2inverse import Noise2Inverse
from pnp.config import Config
from pnp.pipeline import costs, signal, tasks
from pnp.pipeline.bounds import support_mask
from pnp.pipeline.cover import cone_cover, planar_cover, solved_grid
from pnp.pipeline.job import Job
from pnp.pipeline.methods import scratch_bytes, solved
from pnp.pipeline.report import Report
from pnp.scan import Scan
from pnp.selfsupervised.slices import fit_post, training_slices
from pnp.solvers.solve import Callback
from pnp.streaming import memory
from pnp.streaming.denoising import largest_tile
from pnp.streaming.executor import Executor
from pnp.streaming.reading import held, read_ahead
from pnp.streaming.slabs import Slab

CORRECTED, SLICES = "rows corrected", "slices"  # the two stages, in the journal and in the progress shown


def calibrated(scan: Scan, config: Config, executor: Executor[Report], callback: Callback | None) -> Job:
    """Everything that holds for the whole scan. The settings are checked first, and then the memory."""
    job, workers = Job.of(scan, config), executor.workers
    needed, budget = costs.calibration_memory(job), memory.budget(config.memory, workers.device)
    costs.check(job, needed, budget)
    rows = job.preprocessor.rows_read(_rows(job, costs.slabs(job, budget)))
    spare = 0 if workers.remote else min(budget // 8, budget - needed)
    job = replace(job, preprocessor=signal.calibrate(held(scan, rows, spare, executor), config, workers.device))
    job.check_roi()
    job = replace(job, mask=support_mask(job))
    if job.prior and job.region.geometry.planar and not job.preprocessor.one_shot:
        job = replace(job, cover=planar_cover(job, workers.device))
    if isinstance(job.post, Noise2Inverse):
        job = replace(job, post=_trained(job.post, job, workers.device))
    return replace(job, callback=None if workers.remote else callback)


def fill(job: Job, executor: Executor[Report]) -> None:
    """Compute the slices that the executor's "volume" still lacks, and its "preview"."""
    budget = executor.budget()
    if job.post is not None:
        job = replace(job, tile=largest_tile(job.post, math.prod(job.grid(job.slices).shape[1:]), budget // 3))
    slabs = costs.slabs(job, budget, executor.workers.count)
    largest = max((slab.padded for slab in slabs), key=len)
    costs.check(job, costs.least_memory(job, largest), budget)

    # The slabs of a cone-beam scan share their rows, and its solve is sized from all of them.
    shared = not job.region.geometry.planar and (len(slabs) > 1 or job.prior is not None)
    if job.spills and (shared or costs.slab_memory(job, largest) > budget or CORRECTED in executor.space.done):
        job = _placed(_corrected(job, executor, _rows(job, slabs), budget), executor, largest, budget)
        executor.run(SLICES, partial(tasks.reconstruct, job), slabs)
    else:
        job, ahead = _reading(job, job.region.binned_rows)
        executor.run(SLICES, partial(tasks.reconstruct, job), slabs, ahead)


def _reading(job: Job, rows: Callable[[range], range]) -> tuple[Job, Any]:
    """The job with its scan read ahead, for slabs that need these binned `rows`, and the way through those slabs."""
    pre = job.preprocessor
    scan, ahead = read_ahead(pre.scan, lambda slab: pre.rows_read(rows(slab.padded)))
    return replace(job, preprocessor=replace(pre, scan=scan)), ahead


def _corrected(job: Job, executor: Executor[Report], rows: range, budget: int) -> Job:
    """The job, after each of these rows has been corrected once, onto the disk."""
    space, (views, _, columns) = executor.space, job.operator(job.slices).geometry.shape
    arrays = {name: space.array(name, (views, len(rows), columns)) for name in job.needed}
    space.reserve(sum(each.nbytes for each in arrays.values()), *(each.path for each in arrays.values()))
    executor.arrays |= arrays
    job, left = replace(job, corrected=arrays, first_row=rows.start), job.slices[space.done.get(SLICES, 0) :]
    reading, ahead = _reading(job, lambda band: band)
    task = partial(tasks.correct, reading, left and job.region.binned_rows(left))
    executor.run(CORRECTED, task, costs.bands(job, rows, budget, executor.workers.count), ahead)
    return job


def _placed(job: Job, executor: Executor[Report], slices: range, budget: int) -> Job:
    """The job, told whether a slab of these slices is loaded into memory or left on disk."""
    if job.prior:
        job = replace(job, cover=job.cover or cone_cover(job.operator(slices), job.corrected["values"]))
        if costs.method_memory(job, slices) <= budget:
            return job
        costs.check(job, costs.least_memory(job, slices), budget)
        each = scratch_bytes(solved_grid(job, slices).shape, job.operator(slices).geometry.shape)
        at_once = min(executor.workers.count, -(-len(job.slices) // len(slices)))
        executor.space.reserve(at_once * each, *executor.space.folder.glob("*/*"))
    return replace(job, disk_budget=costs.disk_budget(job, budget))


def _trained(start: Noise2Inverse, job: Job, device: torch.device) -> Noise2Inverse:
    """Fitted to the slices about the rows that calibration chose."""
    band, area = job.preprocessor.calibration.band, math.prod(job.grid(job.slices).shape[1:])
    slices = training_slices(job.all_slices, band[len(band) // 2] // job.region.binning[0], area)
    measured = tasks.measure(job, slices, device)[1]
    values, weights = (torch.from_numpy(each).to(device) for each in (measured.values, measured.weights))
    return fit_post(start, job.operator(slices), values, weights, job.config, partial(solved, job, slices))


def _rows(job: Job, slabs: list[Slab]) -> range:
    """The binned rows that these slabs need."""
    return job.region.binned_rows(range(slabs[0].padded.start, slabs[-1].padded.stop))
