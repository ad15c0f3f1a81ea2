"""The bytes that a task takes, added up from what its parts declare, and the slabs that fit a memory budget."""

import math
from bisect import bisect_right
from collections.abc import Callable

from operators.cpu.planar_taps import STACK
from pnp.grating import oneshot
from pnp.pipeline.cover import cover_memory, solved_grid
from pnp.pipeline.job import Job
from pnp.pipeline.methods import fbp_memory
from pnp.selfsupervised import slices as noise2inverse
from pnp.solvers.solve import solver_memory
from pnp.streaming import blocked, memory
from pnp.streaming.denoising import tiled_memory
from pnp.streaming.reading import row_bytes
from pnp.streaming.slabs import Slab, cut

ENOUGH_FBP, ENOUGH_SOLVED = 2**27, 2**23  # voxels; thicker slabs are no faster, and a kill would lose more
TURNS = 4  # slabs for each worker, so that all finish at about the same time
LARGE = 2**21  # voxels of a slice whose blocks are thinner


def coupled_blocks(depth: int, area: int) -> tuple[int, int]:
    """The core and the halo of a planar scan's blocks, in slices. Results depend on these, so memory has no say."""
    return depth * (4 if area <= LARGE else 2), (depth + 2) // 2


def slabs(job: Job, budget: int, workers: int = 1) -> list[Slab]:
    """How the run's slices are cut."""
    slices, planar = job.slices, job.region.geometry.planar
    if not planar and (job.prior or (workers == 1 and slab_memory(job, slices) <= budget)):
        return cut(slices, len(slices))
    if not planar:
        fitting = blocked.slab_thickness(job.grid(slices), disk_budget(job, budget))
        return cut(slices, min(fitting, math.ceil(len(slices) / workers)))
    if job.coupled:
        return cut(slices, *coupled_blocks(job.config.depth, _area(job)), job.all_slices)
    if job.preprocessor.one_shot:  # its first guess pools the slices that are fitted together
        return cut(slices, job.config.depth, 0, job.all_slices)
    enough = max((ENOUGH_SOLVED if job.prior else ENOUGH_FBP) // _area(job), STACK)
    most = min(enough, math.ceil(len(slices) / (1 if workers == 1 else TURNS * workers)))
    size = _most(job, most, lambda some: slab_memory(job, some), budget)
    return cut(slices, size if size < STACK or size >= len(slices) else size // STACK * STACK)  # the kernels' stacks


def bands(job: Job, rows: range, budget: int, workers: int) -> list[Slab]:
    """How these binned rows are cut to be corrected. One band waits to be written while the next is made."""
    most, waiting = math.ceil(len(rows) / workers), 8 * _samples(job)
    return cut(rows, _most(job, most, lambda some: _correcting(job, some) + waiting * len(some), budget))


def slab_memory(job: Job, slices: range) -> int:
    """To correct and reconstruct these slices in memory, while the slab before is written."""
    rows = job.region.binned_rows(slices)
    working = max(_correcting(job, rows), _read_ahead(job, rows) + method_memory(job, slices))
    return working + 4 * len(slices) * _area(job)


def method_memory(job: Job, slices: range) -> int:
    """To reconstruct them in memory from corrected rows."""
    voxels, samples = math.prod(solved_grid(job, slices).shape), len(job.region.binned_rows(slices)) * _samples(job)
    if job.prior is None:
        return fbp_memory(voxels, samples, _samples(job)) + _post(job)
    signals, fitted = (2, oneshot.MEMORY * math.prod(job.region.binning)) if job.preprocessor.one_shot else (1, 0)
    return solver_memory(signals * voxels, samples, job.prior, _area(job)) + fitted * samples + _post(job)


def least_memory(job: Job, slices: range) -> int:
    """For these slices, in memory or else with the corrected rows and the solver's arrays on disk."""
    if not job.spills:
        return slab_memory(job, slices)
    views, rows, columns = job.operator(slices).geometry.shape
    needs = [_correcting(job, _middle(job, 1)), _beside(job) + blocked.least_memory(_area(job), rows * columns)]
    if job.prior:  # a slice with its halo, and the rows in which the solver measures the noise
        needs += [solver_memory((1 + 2 * job.coupled) * _area(job), 0, job.prior, _area(job))]
        needs += [solver_memory(0, views * min(rows, 24) * columns, job.prior), cover_memory(views, rows * columns)]
    return min(max(needs), slab_memory(job, slices))


def disk_budget(job: Job, budget: int) -> int:
    """What the blocks of arrays on disk may take."""
    return max(budget - _beside(job), budget // 4)


def calibration_memory(job: Job) -> int:
    """With the training of any self-supervised model."""
    if job.config.post != "noise2inverse":
        return job.preprocessor.calibration_memory
    slices = noise2inverse.training_slices(job.all_slices, len(job.all_slices) // 2, _area(job))
    training = slab_memory(job, slices) + noise2inverse.MEMORY * len(slices) * _area(job)
    return max(job.preprocessor.calibration_memory, training)


def check(job: Job, needed: int, budget: int) -> None:
    memory.require(needed, budget, job.config.memory, ", or make the scan smaller with --binning or --crop-columns")


def _area(job: Job) -> int:
    return math.prod(solved_grid(job, job.slices).shape[1:])


def _samples(job: Job) -> int:
    """In one binned row of all the views."""
    return job.region.geometry.views * len(job.region.columns) // job.region.binning[1]


def _correcting(job: Job, rows: range) -> int:
    return job.preprocessor.memory(len(rows)) + _read_ahead(job, rows)


def _read_ahead(job: Job, rows: range) -> int:
    return 2 * row_bytes(job.preprocessor.scan.projections) * len(job.preprocessor.rows_read(rows))


def _post(job: Job) -> int:
    return 0 if job.post is None else tiled_memory(job.post, _area(job), job.tile)


def _beside(job: Job) -> int:
    """Beside the blocks of arrays on disk: --post, or else FBP's fit to the rows that see an end slice."""
    rows = max(len(job.region.binned_rows(end)) for end in (job.all_slices[:1], job.all_slices[-1:]))
    return max(_post(job), blocked.FOR_ROW * job.region.geometry.views * rows)


def _most(job: Job, most: int, cost: Callable[[range], int], budget: int) -> int:
    """How many slices or rows fit the budget, from 1 to `most`."""
    return max(bisect_right(range(1, most + 1), budget, key=lambda size: cost(_middle(job, size))), 1)


def _middle(job: Job, size: int) -> range:
    """Where they have a halo on both sides."""
    return job.all_slices[(len(job.all_slices) - size) // 2 :][:size]
