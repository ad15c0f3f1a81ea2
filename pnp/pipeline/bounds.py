"""Where the object can be, as the solver takes it."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from operators.grid import Grid
from pnp.images.reading import read_stack
from pnp.pipeline.finishing import field_radius
from pnp.pipeline.job import Job


def support_mask(job: Job) -> NDArray[np.bool_] | None:
    """The mask that the settings name, checked against the full slice."""
    if (name := job.config.support) in (None, "disc", "field") or job.prior is None:
        return None
    images, shape = read_stack(Path(str(name))).slices, job.preprocessor.grid(range(1)).shape
    if images.shape != shape:
        raise ValueError(f"{name}: the mask is shaped {images.shape[-3:]}, but --support needs one slice, {shape}.")
    if not (mask := images[0] > 0).any():
        raise ValueError(f"{name}: the mask is blank; for --support it must be positive where the object may be.")
    return mask


def support(job: Job, grid: Grid) -> torch.Tensor | None:
    """(y, x) on a grid that holds the full slice, or None where the object may be anywhere."""
    y, x = grid.coordinates(1)[:, None], grid.coordinates(2)
    if job.mask is not None:
        full, inside = job.preprocessor.grid(range(1)), np.zeros(grid.shape[1:], bool)
        top, left = (round((full.coordinates(a)[0] - grid.coordinates(a)[0]) / grid.voxel_size[a]) for a in (1, 2))
        inside[top : top + full.shape[1], left : left + full.shape[2]] = job.mask
    elif disc := job.preprocessor.calibration.support:
        inside = np.hypot(x - disc[0], y - disc[1]) <= disc[2] + grid.voxel_size[2] / 2
    elif job.config.support == "field":
        geometry = job.region.binned_geometry(range(len(job.region.rows)))
        inside = np.hypot(x, y) <= field_radius(geometry, job.region.grid().coordinates(0)).max()
    else:
        return None
    return torch.from_numpy(inside)
