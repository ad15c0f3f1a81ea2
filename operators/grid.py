"""The voxel grid that a volume lives on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from operators.checks import counts, lengths, positions


@dataclass(frozen=True, init=False)
class Grid:
    """A box of voxels. All triples are (z, y, x); lengths are in mm; `offset` moves the box's middle off the axis."""

    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    offset: tuple[float, ...]

    def __init__(
        self, shape: Sequence[int], voxel_size: float | Sequence[float] = 1.0, offset: Sequence[float] = (0, 0, 0)
    ) -> None:
        object.__setattr__(self, "shape", counts("shape", shape, ("z", "y", "x")))
        object.__setattr__(self, "voxel_size", lengths("voxel_size", voxel_size, 3))
        object.__setattr__(self, "offset", positions("offset", offset, 3))

    def coordinates(self, axis: int) -> NDArray[np.float64]:
        """The voxel centres along `axis` (0 is z), in mm."""
        count = self.shape[axis]
        return (np.arange(count) - (count - 1) / 2) * self.voxel_size[axis] + self.offset[axis]

    def slab(self, start: int, stop: int) -> "Grid":
        """Slices `start` to `stop`, each where it was. The range may reach beyond this grid."""
        shift = (start + stop - self.shape[0]) / 2 * self.voxel_size[0]
        return Grid((stop - start, *self.shape[1:]), self.voxel_size, (self.offset[0] + shift, *self.offset[1:]))
