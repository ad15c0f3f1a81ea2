"""Single rows of line integrals, and quick slices from them, to fit the scanner's faults by."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from operators.absorption import Absorption
from operators.fbp import fbp
from operators.geometry import CircularGeometry, ConeBeam, FanBeam
from operators.grid import Grid
from pnp.preprocess.region import around_circle
from pnp_runtime.arrays import Floats


def in_air(lines: NDArray[Any]) -> bool:
    """Whether the object stays clear of both ends of (view, column) line integrals, in every view."""
    width = max(lines.shape[1] // 100, 2)
    ends = np.stack([lines[:, :width].mean(1), lines[:, -width:].mean(1)])
    noise = np.median(np.abs(np.diff(ends))) if len(lines) > 1 else 0
    return bool(np.abs(ends).max() < 0.02 * np.quantile(lines, 0.999) + 5 * noise < 0.5 * lines.mean(0).max())


def coarse(lines: NDArray[Any], geometry: CircularGeometry, width: int) -> tuple[Floats, CircularGeometry]:
    """(view, ..., column) line integrals in order of angle, binned to `width` columns and the views that those need."""
    (order, angles), wide = around_circle(geometry.angles), -(-lines.shape[-1] // width)
    columns = lines.shape[-1] // wide
    binned = lines[order, ..., : columns * wide].reshape(*lines.shape[:-1], columns, wide).mean(-1, np.float32)
    together = max(int(len(angles) / (np.ptp(angles) * columns / 2 + 8)), 1)
    groups = np.flatnonzero((np.arange(len(angles)) % together == 0) | (np.diff(angles, prepend=0) > 4 / columns))
    sizes = np.diff(groups, append=len(angles))
    geometry = replace(
        geometry,
        angles=np.add.reduceat(angles, groups) / sizes,
        detector_shape=(1, columns),
        pixel_size=(geometry.pixel_size[0], geometry.pixel_size[1] * wide),
        center=(geometry.center - (wide - 1) / 2) / wide,
    )
    return (np.add.reduceat(binned, groups).T / sizes).T.astype(np.float32), geometry


def slices(values: Floats, geometry: CircularGeometry, size: int) -> Floats:
    """FBP of each row of (view, row, column) by itself, for each pixel, on `size` squared voxels as wide as a pixel."""
    rows = values.shape[1]
    geometry = replace(geometry, detector_shape=values.shape[1:], center_row=(rows - 1) / 2)
    if isinstance(geometry, ConeBeam):
        geometry = FanBeam(**vars(geometry))
    voxel = geometry.default_grid().voxel_size
    return fbp(Absorption(geometry, Grid((rows, size, size), voxel)), values) * np.float32(voxel[2])
