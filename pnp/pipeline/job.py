"""All that is settled once for a scan, and the task that reconstructs one slab of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.network import Network
from denoisers.noise2inverse import Noise2Inverse
from operators.absorption import Absorption
from operators.checks import MAX_LENGTH
from operators.fbp import fbp
from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.linear import Operator
from operators.padding import covering_grid
from operators.phase import DifferentialPhase
from pnp.config import Config
from pnp.pipeline.signal import solve_one_shot
from pnp.pipeline.tally import Tally
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.region import Region
from pnp.scan import Frames, Measurements
from pnp.selfsupervised.slices import fit_post
from pnp.solvers.admm import admm_steps
from pnp.solvers.least_squares import LeastSquares
from pnp.solvers.pgd import pgd_steps
from pnp.solvers.prior import Prior
from pnp.solvers.run import Result, run
from pnp.streaming.denoising import denoise_slices
from pnp.streaming.disk import within
from pnp_runtime.arrays import as_tensor

Callback = Callable[[Result], object]

BANDS, BAND = 8, 4  # the object's width is judged in so many bands of so many slices
LOOKED_AT = 2**24  # samples of a cone-beam scan from which the object's extent is judged
LEARNT_FROM = 2**22  # voxels, for Noise2Inverse


@dataclass(frozen=True, eq=False)
class Slab:
    """What a task gives."""

    slices: range  # of the full volume
    volume: Frames
    fbp_slice: NDArray[np.float32] | None = None  # if the slab holds the run's middle slice
    tally: Tally = field(default_factory=Tally)


@dataclass(frozen=True, eq=False)
class Job:
    """It holds no open file, so it can go to another process. A slab's result does not depend on the other slabs."""

    signal: Preprocessor
    config: Config
    prior: Denoiser | None
    post: Denoiser | None
    tile: int  # the side of `post`'s tiles
    cover: Grid | None = None  # in a planar scan, the width on which each slice is solved
    callback: Callback | None = None

    @property
    def region(self) -> Region:
        return self.signal.region

    @property
    def slices(self) -> range:
        return self.region.slices(self.config.slices)

    @property
    def middle(self) -> int:
        return self.slices[len(self.slices) // 2]

    def grid(self, slices: range) -> Grid:
        return full_grid(self.region, self.config).slab(slices.start, slices.stop)

    def operator(self, geometry: CircularGeometry, slices: range, sensitivity: float | None) -> Operator:
        grid = self.grid(slices)
        return Absorption(geometry, grid) if sensitivity is None else DifferentialPhase(geometry, grid, sensitivity)

    def widened(self, slices: range) -> range:
        """To whole groups, where the prior sees the slices of a planar scan in groups."""
        size = group_size(self.region, self.config, self.signal.one_shot)
        return range(self.region.grid().shape[0])[slices.start // size * size : -(-slices.stop // size) * size]

    def slab(self, slices: range, device: torch.device) -> Slab:
        """Read, correct, reconstruct and denoise these slices, in memory."""
        solved = self.widened(slices)
        measured, A, values, result = self._measure(solved, device)
        tally, fbp_slice = Tally.of_samples(measured), None
        if self.prior is None:
            volume = fbp(A, values, self.config.window)
        elif not measured.weights.any():  # as the solver leaves dead rows that have live ones beside them
            volume = torch.zeros(A.grid.shape)
        else:
            result = result or self.solve(A, values, measured.weights, self.callback)
            volume, tally = result.volume, tally + Tally.of(result)
        if self.middle in slices:
            at = self.middle - solved.start
            rows = slice(at, at + 1) if self.region.geometry.planar else slice(None)
            one = A.on(A.grid.slab(at, at + 1), measured.geometry.select(rows=rows))
            plain = volume[at] if self.prior is None else fbp(one, values[:, rows], self.config.window)[0]
            fbp_slice = plain.cpu().numpy().copy()
        del measured, values
        kept = volume[within(slices, solved)].cpu().numpy()
        return Slab(slices, self.denoised(kept, device), fbp_slice, tally)

    def denoised(self, volume: Any, device: torch.device) -> Any:
        """`volume`, which is an array in memory or on disk, after `post` has gone over it in place."""
        if self.post is not None:
            for index, image in enumerate(denoise_slices(volume, self.post, device=device, tile=self.tile)):
                volume[index : index + 1] = image[None]
        return volume

    def iterate(self, term: LeastSquares, make_prior: Callable[..., Prior], callback: Callback | None) -> Result:
        config = self.config
        prior = make_prior(self.prior, term, config.strength, config.nonnegative, config.depth)
        steps = admm_steps if config.method == "admm" else pgd_steps
        return run(steps(term, prior), term, prior, config.iterations, config.tolerance, callback)

    def _measure(
        self, slices: range, device: torch.device
    ) -> tuple[Measurements, Operator, torch.Tensor, Result | None]:
        result = None
        if self.signal.one_shot:
            result, measured = solve_one_shot(self.signal, slices, self.grid(slices), self.prior, device, self.callback)
        else:
            measured = self.signal.measure(self.region.binned_rows(slices), device)
        A = self.operator(measured.geometry, slices, measured.sensitivity)
        return measured, A, as_tensor(measured.values).to(device), result

    @torch.no_grad()
    def solve(self, A: Operator, values: torch.Tensor, weights: Any, callback: Callback | None = None) -> Result:
        grid = cover_from_some_views(A, values) if self.cover is None else _as_tall_as(A.grid, self.cover)
        return self.iterate(LeastSquares(A, values, weights, grid=grid), Prior, callback)

    def covered(self, device: torch.device) -> "Job":
        """With the one width that holds the object in bands all over the detector."""
        if self.prior is None or not self.region.geometry.planar or self.signal.one_shot:
            return self
        every, plain = range(self.region.grid().shape[0]), replace(self, signal=self.signal.undenoised)
        starts = np.linspace(0, max(len(every) - BAND, 0), min(-(-len(every) // BAND), BANDS)).round().astype(int)
        grids = [covering_grid(*plain._measure(every[start : start + BAND], device)[1:3]) for start in starts]
        ends = np.array([[grid.coordinates(axis)[[0, -1]] for axis in range(3)] for grid in grids])
        low, high, size = ends[..., 0].min(0), ends[..., 1].max(0), grids[0].voxel_size
        shape = ((high - low) / size).round().astype(int) + 1
        return replace(self, cover=Grid(shape.tolist(), size, ((low + high) / 2).tolist()))

    def trained(self, row: int, device: torch.device) -> "Job":
        """With Noise2Inverse fitted to the slices about this row of the region."""
        if not isinstance(self.post, Noise2Inverse):
            return self
        count, *area = full_grid(self.region, self.config).shape
        height = min(max(LEARNT_FROM // math.prod(area), 1), count)
        first = int(np.clip(row // self.region.binning[0] - height // 2, 0, count - height))
        measured, A, values, _ = self._measure(self.widened(range(first, first + height)), device)
        solve = self.prior and partial(self._solve_views, measured.weights)
        return replace(self, post=fit_post(self.post, A, values, self.config, solve))

    def _solve_views(self, weights: Any, A: Operator, values: torch.Tensor, views: Any) -> torch.Tensor:
        return as_tensor(self.solve(A, values, weights[views]).volume)


def denoisers_of(config: Config) -> tuple[Denoiser | None, Denoiser | None]:
    """The prior and the denoiser for afterwards. `weights` goes to the first of them that is a network."""
    names = [None if config.method == "fbp" else config.denoiser, config.post]
    made = [None if name is None else registry.denoiser(name) for name in names]
    if config.weights is not None:
        owner = next((index for index, each in enumerate(made) if isinstance(each, Network)), None)
        if owner is None:
            raise ValueError(f"weights = {config.weights!r} is set, but neither the prior nor --post is a network.")
        made[owner] = registry.denoiser(str(names[owner]), weights=config.weights)
    return made[0], made[1]


def full_grid(region: Region, config: Config) -> Grid:
    """The grid of all the slices, whichever are asked for."""
    default = region.grid()
    (slices, _, columns), (height, _, pixel) = default.shape, default.voxel_size
    width = config.voxel_size or pixel
    size = config.size or max(1, round(columns * pixel / width))
    if size > MAX_LENGTH:
        raise ValueError(
            f"voxel_size = {width:g} makes a slice {size} voxels wide, as a pixel is {pixel:g} {region.length_unit} at "
            "the axis. Check it and --pixel-size, or give --size."
        )
    return Grid((slices, size, size), (height, width, width), default.offset)


def group_size(region: Region, config: Config, one_shot: bool) -> int:
    """How many slices of a planar scan make one problem."""
    return config.depth if region.geometry.planar and (config.method != "fbp" or one_shot) else 1


def cover_from_some_views(A: Operator, values: Any) -> Grid:
    """`covering_grid`, from as many views as a bounded memory holds. `values` may be on disk."""
    assert isinstance(A.geometry, CircularGeometry)
    views = slice(None, None, min(math.prod(values.shape) // LOOKED_AT, A.geometry.views // 12) + 1)
    return covering_grid(A.on(geometry=A.geometry.select(views=views)), values[views])


def _as_tall_as(slab: Grid, cover: Grid) -> Grid:
    return Grid((slab.shape[0], *cover.shape[1:]), slab.voxel_size, (slab.offset[0], *cover.offset[1:]))
