"""What all the tasks of a run share."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.network import Network
from operators.absorption import Absorption
from operators.grid import Grid
from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp.config import Config
from pnp.config.ranges import parse_range
from pnp.pipeline import signal
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.region import Region
from pnp.scan import Scan
from pnp.solvers.prior import is_coupled
from pnp.solvers.solve import Callback
from pnp.streaming.denoising import SMALLEST
from pnp.streaming.disk import DiskArray


@dataclass(frozen=True, eq=False)
class Job:
    """Only data, and no open file, so it can go to another process. Slices are numbered in the full volume."""

    preprocessor: Preprocessor
    prior: Denoiser | None  # None for FBP, unless the scan is one-shot and has to be fitted first
    post: Denoiser | None
    callback: Callback | None = None
    cover: Grid | None = None  # holds the object, and so is solved on. In a planar scan only its width counts
    mask: NDArray[np.bool_] | None = None  # the full slice's voxels where the object may be, if a file gives them
    tile: int = SMALLEST  # the side of `post`'s tiles
    corrected: dict[str, DiskArray] = field(default_factory=dict)  # values and weights, if all were corrected first
    first_row: int = 0  # of those
    disk_budget: int | None = None  # if they stay on disk, the bytes in which to work on them

    @classmethod
    def of(cls, scan: Scan, config: Config) -> Self:
        """Before calibration, with the settings checked. `weights` goes to the prior if it can, or else to `post`."""
        names = [None if config.method == "fbp" else config.denoiser, config.post]
        made = [None if name is None else registry.denoiser(name) for name in names]
        if config.weights is not None:
            owner = next((index for index, each in enumerate(made) if isinstance(each, Network)), None)
            if owner is None:
                raise ValueError(f"weights = {config.weights!r} is set, but neither the prior nor --post is a network.")
            made[owner] = registry.denoiser(str(names[owner]), weights=config.weights)
        pre = signal.plan(scan, config)
        if config.water and (pre.signal, pre.units) != ("absorption", "1/mm"):
            way_out = "give --pixel-size" if pre.signal == "absorption" else f"leave it out for the {pre.signal} signal"
            raise ValueError(f"Hounsfield units, which --water asks for, need attenuation in 1/mm; {way_out}.")
        return cls(pre, made[0] or (registry.denoiser(config.denoiser) if pre.one_shot else None), made[1])

    @property
    def config(self) -> Config:
        return self.preprocessor.config

    @property
    def region(self) -> Region:
        return self.preprocessor.region

    @property
    def slices(self) -> range:
        return self.region.slices(self.config.slices)

    @property
    def middle(self) -> int:
        return self.slices[len(self.slices) // 2]

    @property
    def all_slices(self) -> range:
        return self.region.slices(None)

    @property
    def coupled(self) -> bool:
        """Whether the prior sees adjacent slices together."""
        return self.prior is not None and is_coupled(self.prior, self.config.depth)

    @property
    def spills(self) -> bool:
        """Whether a slab can be worked on from the disk. That gains nothing where it could be a single slice."""
        return not self.preprocessor.one_shot and (self.coupled or not self.region.geometry.planar)

    @property
    def needed(self) -> tuple[str, ...]:
        """What the method takes of the measurements."""
        return ("values", "weights") if self.prior else ("values",)

    @property
    def roi(self) -> list[range]:
        """The rows and the columns of the full slice that are kept. `check_roi` refuses those that it lacks."""
        whole = range(self.preprocessor.grid(range(1)).shape[2])
        return [whole[parse_range(part)] or whole for part in (self.config.roi or ":,:").split(",")]

    def check_roi(self) -> None:
        """After calibration, since an offset axis widens the slice."""
        size = self.preprocessor.grid(range(1)).shape[2]
        for part in map(parse_range, (self.config.roi or ":").split(",")):
            if not range(size)[part] or any(abs(end or 0) > size for end in (part.start, part.stop)):
                raise ValueError(f"roi = {self.config.roi!r} is empty or out of range; a slice is 0:{size},0:{size}.")

    def kept(self, slices: range) -> Grid:
        """What the output holds of these slices."""
        full, roi = self.preprocessor.grid(slices), self.roi
        shifts = [(part.start + part.stop - full.shape[2]) / 2 * full.voxel_size[2] for part in roi]
        return Grid((len(slices), *map(len, roi)), full.voxel_size, np.add(full.offset, [0, *shifts]).tolist())

    def grid(self, slices: range) -> Grid:
        """What is computed of them. Only plain FBP gives a voxel without the rest of its slice."""
        return self.kept(slices) if self.prior is None and self.post is None else self.preprocessor.grid(slices)

    def operator(self, slices: range) -> Operator:
        """Onto the binned rows that see these slices."""
        geometry, grid = self.region.binned_geometry(self.region.rows_for(slices)), self.grid(slices)
        sensitivity = self.preprocessor.sensitivity
        return Absorption(geometry, grid) if sensitivity is None else DifferentialPhase(geometry, grid, sensitivity)
