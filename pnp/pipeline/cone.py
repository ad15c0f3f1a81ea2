"""Cone beam in more than one task. The rows are corrected once, onto the disk, and used from there."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.linear import Operator
from pnp.pipeline.costs import AS_PRIOR, Costs, denoising
from pnp.pipeline.job import LOOKED_AT, Job, Slab, cover_from_some_views
from pnp.pipeline.tally import Tally
from pnp.solvers import weighting
from pnp.solvers.least_squares import LeastSquares
from pnp.solvers.prior import Prior
from pnp.solvers.run import Result
from pnp.streaming.blocked import FOR_SAMPLE, FOR_VOXEL, Blocked, blocked, fdk, slab_thickness
from pnp.streaming.disk import DiskArray, blocks, within
from pnp.streaming.memory import unfragmented
from pnp.streaming.paged import Pager

CHECKPOINT = 60  # seconds at least from one to the next
VOLUMES, SINOGRAMS = 46, 10  # on the disk at most while solving, with those that the last checkpoint holds
FOR_PRIOR = 56  # bytes for each voxel in a block, besides the denoiser's own


@dataclass(frozen=True, eq=False)
class Staged:
    """A job whose measurements are on the disk."""

    job: Job
    costs: Costs
    sensitivity: float | None
    room: int
    values: DiskArray
    weights: DiskArray | None = None

    @property
    def rows(self) -> int:
        return self.values.shape[1]

    def cover(self) -> Grid:
        """The grid on which the job is solved."""
        return cover_from_some_views(self._operator(self.job.slices), self.values)

    def disk_bytes(self, cover: Grid) -> int:
        """The most that the workspace holds while solving on disk."""
        return SINOGRAMS * self.values.nbytes + VOLUMES * 4 * math.prod(cover.shape)

    def thickness(self, workers: int) -> int:
        """Of FDK's slabs."""
        return min(slab_thickness(self.job.grid(self.job.slices), self._for_fdk), -(-len(self.job.slices) // workers))

    def fdk_slab(self, slices: range, device: torch.device) -> Slab:
        volume, middle = self._fdk(slices, device), self.job.middle
        fbp_slice = volume[middle - slices.start].copy() if middle in slices else None
        return Slab(slices, self.job.denoised(volume, device), fbp_slice)

    def solved_in_memory(self, slices: range, device: torch.device) -> Slab:
        assert self.weights is not None
        values = torch.from_numpy(self.values[:]).to(device)
        result = self.job.solve(self._operator(slices), values, self.weights[:], self.job.callback)
        return self._slab(result.volume.cpu().numpy(), result, device)

    @torch.no_grad()
    @unfragmented()
    def solved_on_disk(self, folder: Path, device: torch.device) -> Slab:
        """The whole coupled problem, by the same steps as in memory. It goes on from any checkpoint in `folder`."""
        assert self.weights is not None
        job, pager, saved = self.job, Pager(folder, self.room, device), time.monotonic()

        def after_iteration(result: Result) -> object:
            nonlocal saved
            if time.monotonic() - saved >= CHECKPOINT:
                pager.checkpoint()
                saved = time.monotonic()
            return job.callback and job.callback(result)

        A, grid = self._operator(job.slices), self.cover()
        term = _PagedLeastSquares(blocked(A, pager), pager.opened(self.values), pager.opened(self.weights), grid=grid)
        result = job.iterate(term, partial(_PagedPrior, job.config.denoiser), after_iteration)
        volume = DiskArray(folder / "solved", A.grid.shape)
        volume.path.touch()
        for part in blocks(range(len(job.slices)), slab_thickness(grid, self.room)):
            volume[within(part)] = result.volume.page.array[within(part)]
        return self._slab(volume, result, device)

    def _slab(self, volume: Any, result: Result, device: torch.device) -> Slab:
        job = self.job
        fbp_slice = self._fdk(range(job.middle, job.middle + 1), device)[0]
        return Slab(job.slices, job.denoised(volume, device), fbp_slice, Tally.of(result))

    @property
    def _for_fdk(self) -> int:
        return max(self.room - _beside_fdk(self.costs), self.room // 4)

    def _operator(self, slices: range) -> Operator:
        return self.job.operator(geometry_of(self.job), slices, self.sensitivity)

    def _fdk(self, slices: range, device: torch.device) -> Any:
        return fdk(self._operator(slices), self.values, self.job.config.window, self._for_fdk, device).cpu().numpy()


class _PagedLeastSquares(LeastSquares):
    _A: Blocked

    def _filled(self, values: Any) -> torch.Tensor:
        return values.pager.slicewise(weighting.filled, values, self._weights)

    def _fbp(self, values: Any) -> torch.Tensor:
        return self._A.fbp(values)


class _PagedPrior(Prior):
    def __init__(self, name: str, *settings: Any) -> None:
        self._for_voxel = FOR_PRIOR + denoising(name, 1, AS_PRIOR)
        super().__init__(*settings)

    def _through(self, denoise: Callable[..., torch.Tensor], point: Any, *more: torch.Tensor) -> Any:
        area, pager = math.prod(point.shape[1:]), point.pager
        step = max(pager.room // (2 * self._for_voxel * area * self._depth), 1) * self._depth
        return pager.slicewise(partial(super()._through, denoise), point, *more, step=step)


def geometry_of(job: Job) -> CircularGeometry:
    """Of the rows that the job's slices need."""
    return job.region.binned_geometry(job.region.rows_for(job.slices))


def least_room(costs: Costs) -> int:
    """For the thinnest band, slab and block."""
    config, tall, views = costs.config, costs.region.binning[0], costs.region.geometry.views
    frame = costs.samples // views * len(costs.region.rows) // tall
    needs = [costs.measuring(tall), _beside_fdk(costs) + max(FOR_VOXEL * costs.voxels, FOR_SAMPLE * frame)]
    if config.method != "fbp":
        group = config.depth * costs.voxels
        needs += [
            FOR_PRIOR * group + denoising(config.denoiser, group, AS_PRIOR),
            16 * min(views * frame, max(LOOKED_AT, 13 * frame)),
        ]
    return max(needs)


def _beside_fdk(costs: Costs) -> int:
    """For --post, or else for fitting how each row goes on beyond the detector."""
    rows = max(len(costs.region.rows_for(costs.region.slices(end))) for end in (":1", "-1:")) // costs.region.binning[0]
    return max(costs.after, 400 * costs.region.geometry.views * rows)
