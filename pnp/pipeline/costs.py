"""The memory that a slab takes, and so how thick the slabs are. The factors are bytes, fitted to measured peaks."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from denoisers.base import Denoiser
from denoisers.insidenet.model import CPU_CHUNK
from denoisers.tiling import TILE
from operators.cpu.planar_taps import STACK
from pnp.config import Config
from pnp.devices import choose_device
from pnp.pipeline.job import LEARNT_FROM, full_grid, group_size
from pnp.preprocess.calibration import BAND
from pnp.preprocess.region import Region
from pnp.preprocess.steps import denoising as projections
from pnp.scan import Scan
from pnp.streaming.denoising import SMALLEST, tiled_memory
from pnp.streaming.memory import require
from pnp.streaming.reading import row_bytes

CORRECTING, RETRIEVING, FITTING, PRE = 15, 40, 160, 16  # for each sample; stepping counts 6 more for each step
FBP, SOLVER = (8, 18), (104, 40)  # for each voxel, and for each binned sample
WAITING = 4  # for each voxel of the slab before, while it is written
PASS = 2**22  # the most pixels of small slices that a prior takes at once
HALO = 5  # rows
PRE_HALO = 128  # rows; the most that a denoiser declares
ENOUGH = {"fbp": 2**27, "solver": 2**23}  # voxels; thicker slabs are no faster, and a kill would lose more
TURNS = 4  # slabs for each worker, so that all finish at about the same time
FOR_PIXEL = {"insidenet": 35, "insidenet-gated": 55, "tv": 50, "bm3d": 60}
AS_PRIOR = FOR_PIXEL | {"insidenet": 90}


def denoising(name: str | None, pixels: int, costs: dict[str, int] = FOR_PIXEL) -> int:
    """The bytes that the denoiser of that name takes for so many pixels at once."""
    return 0 if name is None else costs.get(name, Denoiser.memory) * pixels


@dataclass(frozen=True, eq=False)
class Costs:
    """Of one scan under one config."""

    scan: Scan
    region: Region
    config: Config
    post: Denoiser | None = None
    tile: int = SMALLEST  # of `post`
    area: int = 0  # of a slice as it is solved, where that is more than the result's
    halo: int = HALO  # the rows that are read beyond a slab's own, on each side

    @property
    def one_shot(self) -> bool:
        return self.scan.projections.shape[1:-2] == (1,)

    @property
    def voxels(self) -> int:
        """In one slice."""
        return max(self.area, math.prod(full_grid(self.region, self.config).shape[1:]))

    @property
    def samples(self) -> int:
        """In one binned row of all the views."""
        return self.region.geometry.views * len(self.region.columns) // self.region.binning[1]

    def measuring(self, rows: int) -> int:
        """To correct so many of the file's rows, while the next are read."""
        steps = math.prod(self.scan.projections.shape[1:-2])
        each = CORRECTING if len(self.scan.projections.shape) == 3 else RETRIEVING + 6 * steps
        each += PRE * steps * bool(self.config.pre)
        row = each * self.region.geometry.views * len(self.region.columns) + 2 * row_bytes(self.scan.projections)
        row += sum(4 * row_bytes(stack) for stack in (self.scan.flats, self.scan.darks) if stack is not None)
        return min(rows + 2 * self.halo, len(self.region.rows)) * row + denoising(self.config.pre, self._frame(rows))

    def reconstructing(self, slices: int, rows: int) -> int:
        """To make so many slices from so many binned rows."""
        solves = self.config.method != "fbp" or self.one_shot
        for_voxel, for_sample = SOLVER if solves else FBP
        arrays = for_voxel * (1 + self.one_shot) * slices * self.voxels
        arrays += (for_sample + FITTING * self.one_shot) * rows * self.samples
        stack = 4 * STACK * max(self.samples, solves * self.voxels)  # the kernels' own layout
        on_cpu = not self.config.device.startswith("cuda") and choose_device(self.config.device).type == "cpu"
        chunked = on_cpu and self.config.denoiser == "insidenet"
        at_once = min(slices * self.voxels, max(self.voxels, CPU_CHUNK if chunked else PASS))
        prior = denoising(self.config.denoiser, at_once, AS_PRIOR) if solves else 0
        return arrays + max(stack, prior, self.after)

    def slab(self, slices: range) -> int:
        """The peak of one task that runs in memory."""
        rows = len(self.region.rows_for(slices))
        reading = 2 * row_bytes(self.scan.projections) * min(rows + 2 * self.halo, len(self.region.rows))
        working = reading + self.reconstructing(len(slices), rows // self.region.binning[0])
        return max(self.measuring(rows), working) + WAITING * len(slices) * self.voxels

    def settling(self) -> int:
        """The peak of the survey, and of the training of a self-supervised model."""
        needs = [self.measuring(projections.BAND if self.config.pre else BAND)]
        if self.config.pre:
            needs[0] += 8 * min(math.prod(self.scan.projections.shape), projections.SAMPLES)
        if self.config.post == "noise2inverse":
            height = min(max(LEARNT_FROM // self.voxels, self.group), self.region.grid().shape[0])
            needs.append(self.slab(range(height)) + 48 * height * self.voxels)
        return max(needs)

    @property
    def group(self) -> int:
        return group_size(self.region, self.config, self.one_shot)

    def thickness(self, slices: range, room: int, workers: int = 1) -> int:
        """The slices in each slab of a planar scan: whole groups, and whole stacks of the kernels where they fit."""
        group, stack = self.group, math.lcm(self.group, STACK)
        if self.one_shot:  # its first guess pools the slices that are fitted together
            return group
        enough = max(ENOUGH["fbp" if self.config.method == "fbp" else "solver"] // self.voxels, stack)
        share = -(-len(slices) // (1 if workers == 1 else TURNS * workers))
        sizes = range(group, min(enough, share) + group, group)
        count = sizes[max(bisect_right(sizes, room, key=lambda size: self.slab(range(size))) - 1, 0)]
        return count if count < stack or count >= len(slices) else count // stack * stack

    def peak(self, slices: range, room: int) -> int:
        """The most that a run on these slices will take of `room`."""
        if self.region.geometry.planar:
            return max(self.settling(), self.slab(slices[: self.thickness(slices, room)]))
        return max(self.settling(), min(self.slab(slices), room))

    def band(self, room: int, workers: int) -> int:
        """The binned rows of a cone-beam scan that are corrected at a time."""
        tall = self.region.binning[0]
        sizes = range(1, -(-len(self.region.rows) // (tall * workers)) + 1)
        count = bisect_right(sizes, room, key=lambda size: self.measuring(size * tall) + 8 * size * self.samples)
        return max(count, 1)

    def check(self, needed: int, room: int) -> None:
        require(needed, room, self.config.memory, ", or make the scan smaller with --binning or --crop-columns")

    @property
    def after(self) -> int:
        """For --post."""
        return 0 if self.post is None else tiled_memory(self.post, self.voxels, self.tile)

    def _frame(self, rows: int) -> int:
        return min((rows + 2 * self.halo) * len(self.region.columns), TILE**2)
