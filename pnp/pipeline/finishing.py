"""The last things done to slices: the mask of the field of view, Hounsfield units, and the region of interest."""

from functools import partial
from typing import Any

import numpy as np

from operators.geometry import CircularGeometry, ConeBeam, DivergentBeam
from pnp.files.frames import Box, LazyFrames
from pnp.pipeline.job import Job
from pnp.preprocess.region import full_circle
from pnp_runtime.arrays import Doubles


def finished(job: Job, slices: range, volume: Any) -> Any:
    """What the output holds of these slices on `job.grid`. They are in memory or on disk, and are changed in place."""
    grid, mask, water = job.grid(slices), job.config.mask, job.config.water
    if mask:
        distance = np.hypot(grid.coordinates(1)[:, None], grid.coordinates(2))
        radii = field_radius(job.region.binned_geometry(range(len(job.region.rows))), grid.coordinates(0))
    for index in range(len(slices)) if mask or water else ():
        image = volume[index : index + 1]
        if mask:
            image[0, distance > radii[index]] = 0
        volume[index : index + 1] = image * (1000 / water) - 1000 if water else image
    if grid.shape == job.kept(slices).shape:
        return volume
    rows, columns = job.roi
    if isinstance(volume, np.ndarray):
        return volume[:, rows.start : rows.stop, columns.start : columns.stop]
    return LazyFrames(job.kept(slices).shape, volume.dtype, partial(_read_part, volume, rows, columns))


def field_radius(geometry: CircularGeometry, heights: Doubles) -> Doubles:
    """At each z, how far from the axis a point is seen from every direction. Negative where no point is."""
    sides = geometry.column_positions()[[0, -1]] * [-1, 1] + geometry.pixel_size[1] / 2
    radius = sides.max() if full_circle(geometry.angles) else sides.min()  # the far side's view serves for the near one
    if isinstance(geometry, DivergentBeam):
        radius *= geometry.source_to_axis / np.hypot(radius, geometry.source_to_detector)
    radii = np.full(len(heights), radius)
    if isinstance(geometry, ConeBeam):  # as a point turns, its shadow must stay below the top and above the bottom
        ends = geometry.row_positions()[[0, -1]] + np.array([-0.5, 0.5]) * geometry.pixel_size[0]
        for side, slope in zip((-1, 1), ends / geometry.source_to_detector, strict=True):
            radii = np.minimum(radii, side * (slope * geometry.source_to_axis - heights) / max(abs(slope), 1e-12))
    return radii


def _read_part(volume: Any, rows: range, columns: range, box: Box) -> Any:
    parts = (rows[box[1]], columns[box[2]])
    return volume[box[0], *(slice(part.start, part.stop, part.step) for part in parts)]
