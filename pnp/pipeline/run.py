"""One run: settle the scan, cut it into tasks, and put what they give into a sink."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.acquisition.settings import complete
from pnp.config import Config
from pnp.config.method import ResourceOptions
from pnp.pipeline import cone, signal
from pnp.pipeline.costs import HALO, PRE_HALO, Costs
from pnp.pipeline.job import Callback, Job, Slab, denoisers_of
from pnp.pipeline.tally import Tally
from pnp.preprocess.preprocessor import Preprocessor
from pnp.scan import Scan
from pnp.streaming import memory
from pnp.streaming.denoising import largest_tile
from pnp.streaming.disk import DiskArray, blocks, within
from pnp.streaming.reading import Progress, ReadAhead, held
from pnp.streaming.workers import Cluster, Here, write_behind
from pnp.streaming.workspace import Workspace

COPIED = 2**26  # bytes of a slab that go to the sink at a time


def completed(scan: Scan, config: Config) -> tuple[Scan, Config]:
    """The scan and the config, each with what the other says."""
    if not isinstance(scan, Scan) or not isinstance(config, Config):
        raise TypeError(
            f"Expected a Scan and a Config, but got a {type(scan).__name__} and a {type(config).__name__}. Make them "
            "with pnp.read_scan(path) or pnp.Scan(projections=...), and pnp.Config(...)."
        )
    scan = complete(scan, config)
    if len(scan.projections.shape) == 3 and config.signal not in (None, "absorption"):
        raise ValueError(f"The scan has no phase steps, so no {config.signal} signal; if it should have, give --steps.")
    return scan, config.model_copy(update=scan.options.model_dump(exclude_none=True))


def portable(config: Config) -> Config:
    """`config` without what ties it to one machine."""
    return config.model_copy(update=ResourceOptions().model_dump() | {"save_pre_weights": None})


@dataclass
class Run:
    """Made by `settle`, and carried out by `fill`."""

    job: Job
    costs: Costs
    pool: Here
    space: Workspace
    progress: Progress
    ahead: ReadAhead
    notes: tuple[str, ...]

    @classmethod
    def settle(
        cls, scan: Scan, config: Config, pool: Here, space: Workspace, progress: Progress, callback: Callback | None
    ) -> "Run":
        """Everything that holds for the whole scan. The settings are checked first, and then the memory."""
        prior, post = denoisers_of(config)
        region = signal.plan(scan, config).region
        costs, room = Costs(scan, region, config, post), memory.budget(config.memory, pool.device)
        if post is not None:
            costs = replace(costs, tile=largest_tile(post, costs.voxels, pool.budget(0) // 3))
        costs.check(costs.settling(), room)

        remote = isinstance(pool, Cluster)
        margin = HALO + (config.depth + 2) * config.binning + PRE_HALO * bool(config.pre)
        rows = region.rows[within(region.around(region.rows_for(region.slices(config.slices)), margin))]
        spare = 0 if remote else min(room // 8, room - costs.settling())
        scan = held(scan, rows, space, spare, progress)
        ahead = ReadAhead(scan.projections)
        found = signal.calibrate(replace(scan, projections=ahead.frames), config, pool.device)
        job = Job(found, config, prior, post, costs.tile, callback=None if remote else callback).covered(pool.device)
        if config.post == "noise2inverse":
            band = found.calibration.band
            job = job.trained(band[len(band) // 2], pool.device)

        model = config.pre and found.calibration.fitted["pre"].model
        halo = (len(region.rows) if model.halo is None else model.halo + model.alignment) if model else 0
        area = math.prod(job.cover.shape[1:]) if job.cover else 0
        costs = replace(costs, region=job.region, area=area, halo=HALO + halo)
        return cls(job, costs, pool, space, progress, ahead, scan.notes)

    def fill(self, sink: NDArray[np.float32] | DiskArray) -> tuple[NDArray[np.float32], Tally]:
        """Compute the slices that `sink` still lacks. Gives the middle slice by FBP, and the slabs' reports."""
        job, space = self.job, self.space
        preview = space.array("fbp", (1, *sink.shape[1:]))
        durable = [sink] if isinstance(sink, DiskArray) else []

        def store(slab: Slab) -> None:
            for part in blocks(slab.slices, max(COPIED // preview.nbytes, 1)):
                sink[within(part, job.slices)] = slab.volume[within(part, slab.slices)]
            if slab.fbp_slice is not None:
                preview[:] = slab.fbp_slice
            count = slab.slices.stop - job.slices.start
            space.record([*durable, preview], slices=count, tally=(self._tally() + slab.tally).model_dump())
            self.progress("slices", count, len(job.slices))

        if left := job.slices[space.done.get("slices", 0) :]:
            slabs = self._slabs(left, self.pool.budget(0 if durable else sink.nbytes))
            self.progress("slices", len(job.slices) - len(left), len(job.slices))
            write_behind(store, slabs)
        return preview[0], self._tally()

    def _slabs(self, left: range, room: int) -> Iterator[Slab]:
        job, costs, pool = self.job, self.costs, self.pool
        if job.region.geometry.planar:
            solved = job.widened(left)
            slabs = blocks(solved, costs.thickness(solved, room, pool.count))
            costs.check(costs.slab(slabs[0]), room)
            kept = [range(max(each.start, left.start), min(each.stop, left.stop)) for each in slabs]
            return pool.map(Job.slab, job, self._reading(kept, lambda each: job.signal.rows_read(job.widened(each))))
        if costs.one_shot or (job.prior is None and pool.count == 1 and costs.slab(left) <= room):
            costs.check(costs.slab(left), room)
            return pool.map(Job.slab, job, [left])
        costs.check(min(cone.least_room(costs), costs.slab(left)), room)
        staged = self._stage(room)
        if job.prior is None:
            return pool.map(cone.Staged.fdk_slab, staged, blocks(left, staged.thickness(pool.count)))
        cover = staged.cover()
        if replace(costs, area=math.prod(cover.shape[1:])).reconstructing(cover.shape[0], staged.rows) <= room:
            return pool.map(cone.Staged.solved_in_memory, staged, [left])
        costs.check(cone.least_room(replace(costs, area=math.prod(cover.shape[1:]))), room)
        self.space.reserve(staged.disk_bytes(cover), *self.space.folder.iterdir())
        return pool.map(cone.Staged.solved_on_disk, staged, [self.space.folder])

    def _stage(self, room: int) -> cone.Staged:
        """Correct each row of a cone-beam scan once, onto the disk."""
        space, by_rows = self.space, self.job.signal
        shape = cone.geometry_of(self.job).shape
        first = self.job.region.rows_for(self.job.slices).start // self.job.region.binning[0]
        rows = range(first, first + shape[1])
        arrays = {name: space.array(name, shape) for name in ("values", "weights")[: 1 + bool(self.job.prior)]}
        space.reserve(sum(each.nbytes for each in arrays.values()), *(each.path for each in arrays.values()))

        def store(outcome: tuple[range, Any]) -> None:
            band, measured = outcome
            for name, array in arrays.items():
                array[:, within(band, rows)] = getattr(measured, name)
            tally, count = self._tally() + Tally.of_samples(measured), band.stop - rows.start
            space.record([*arrays.values()], rows=count, tally=tally.model_dump(), sensitivity=measured.sensitivity)
            self.progress("rows corrected", count, len(rows))

        bands = blocks(rows[space.done.get("rows", 0) :], self.costs.band(room, self.pool.count))
        measured = self.pool.map(Preprocessor.measure, by_rows, self._reading(bands, by_rows.rows_read))
        write_behind(store, zip(bands, measured, strict=True))
        return cone.Staged(self.job, self.costs, space.done["sensitivity"], room, **arrays)

    def _reading(self, items: list[range], rows: Callable[[range], range]) -> Iterator[range]:
        """`items`, while the rows of the next one are read."""
        if isinstance(self.pool, Cluster) or len(items) < 2:
            yield from items
            return
        with ThreadPoolExecutor(1) as thread:
            self.ahead.expect(rows(items[0]), thread)
            for item, following in zip(items, [*items[1:], None], strict=True):
                if following:
                    self.ahead.expect(rows(following), thread)
                yield item
        self.ahead.forget()

    def _tally(self) -> Tally:
        return Tally(**self.space.done.get("tally", {}))
