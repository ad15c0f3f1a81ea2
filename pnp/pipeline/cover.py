"""The grid on which a scan is solved. It holds the whole object, and depends neither on the memory nor on the slabs."""

import math
from typing import Any

import numpy as np
import torch

from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.linear import Operator
from operators.padding import covering_grid
from pnp.pipeline.job import Job

BANDS, BAND = 8, 4  # a planar scan's width is judged in so many bands of so many slices
LOOKED_AT = 2**24  # samples of a cone-beam scan from which the object's extent is judged


def planar_cover(job: Job, device: torch.device) -> Grid:
    """The one width that holds the object in bands all over the detector."""
    every, measure = job.all_slices, job.preprocessor.unfiltered.measure
    starts = np.linspace(0, max(len(every) - BAND, 0), min(-(-len(every) // BAND), BANDS)).round().astype(int)
    bands = [every[start : start + BAND] for start in starts]
    grids = [covering_grid(job.operator(band), measure(band, device).values) for band in bands]
    ends = np.array([[grid.coordinates(axis)[[0, -1]] for axis in range(3)] for grid in grids])
    low, high, size = ends[..., 0].min(0), ends[..., 1].max(0), grids[0].voxel_size
    return Grid((((high - low) / size).round().astype(int) + 1).tolist(), size, ((low + high) / 2).tolist())


def cone_cover(A: Operator, values: Any) -> Grid:
    """`covering_grid`, from as many views as a bounded memory holds. `values` may be on disk."""
    assert isinstance(A.geometry, CircularGeometry)
    views = slice(None, None, min(math.prod(values.shape) // LOOKED_AT, A.geometry.views // 12) + 1)
    return covering_grid(A.on(geometry=A.geometry.select(views=views)), values[views])


def cover_memory(views: int, frame: int) -> int:
    """The bytes that `cone_cover` takes for frames of so many samples."""
    return 16 * min(views * frame, max(LOOKED_AT, 13 * frame))


def solved_grid(job: Job, slices: range) -> Grid:
    """For these slices, as far as is known yet."""
    grid, cover = job.grid(slices), job.cover
    if cover is None or not job.region.geometry.planar:
        return cover or grid
    return Grid((len(slices), *cover.shape[1:]), grid.voxel_size, (grid.offset[0], *cover.offset[1:]))
