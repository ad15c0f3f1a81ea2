"""Which detector rows FBP filters for a grid, and how they are averaged to the height of its slices."""

from dataclasses import replace

import numpy as np
import torch

from operators.fbp.interpolation import grid_radius
from operators.geometry import CircularGeometry, ConeBeam, FanBeam
from operators.grid import Grid
from pnp_runtime.arrays import Doubles

SAME_HEIGHT = 1.25  # up to this many rows to a cone-beam slice, the backprojection's interpolation skips none


class Rows:
    """Resamples (..., row, column) to the rows of `self.geometry`: one for each slice, or those a cone beam needs.

    `beyond` is how many copies of the first and last row a cone beam's end slices need on top of those. They are what
    an object that goes on along the axis would give, and without them those slices are dim.
    """

    def __init__(self, geometry: CircularGeometry, grid: Grid, device: torch.device) -> None:
        count, pitch = geometry.detector_shape[0], geometry.pixel_size[0]
        step = grid.voxel_size[0] * geometry.magnification / pitch
        at = grid.coordinates(0) * geometry.magnification / pitch + geometry.center_row  # in rows, seen at the axis
        self.beyond = (0, 0)
        if isinstance(geometry, FanBeam):
            step, at = 1.0, np.arange(count, dtype=np.float64)
        elif isinstance(geometry, ConeBeam):
            step, origin = (step, at[0]) if step > SAME_HEIGHT else (1.0, 0.0)
            at, self.beyond = _cone_rows(geometry, grid, at, origin, step)
        self.geometry = replace(
            geometry,
            detector_shape=(len(at), geometry.detector_shape[1]),
            pixel_size=(pitch * step, geometry.pixel_size[1]),
            center_row=(geometry.center_row - at[0]) / step,
        )
        self._taps = [
            (torch.from_numpy(index).to(device), torch.from_numpy(weight[:, None]).to(device, torch.float32))
            for index, weight in _overlaps(at, max(step, 1), count)
        ]
        first = round(at[0])
        whole = 0 <= first <= count - len(at) and np.allclose(at, first + np.arange(len(at)), rtol=0, atol=1e-4)
        self._kept = slice(first, first + len(at)) if whole and step < SAME_HEIGHT else None

    def __call__(self, projections: torch.Tensor) -> torch.Tensor:
        if self._kept:
            return projections[..., self._kept, :]
        (index, weight), *others = self._taps
        result = projections.index_select(-2, index).mul_(weight)
        for index, weight in others:
            result.addcmul_(projections.index_select(-2, index), weight)
        return result


def _cone_rows(
    geometry: ConeBeam, grid: Grid, slices: Doubles, origin: float, step: float
) -> tuple[Doubles, tuple[int, int]]:
    """Those of the rows `origin + k * step` that the slices are seen in, and how many more lie off each end."""
    edges = np.array([-0.5, geometry.detector_shape[0] - 0.5])
    nearness = min(grid_radius(grid) / geometry.source_to_axis, 0.9)
    heights = slices[[0, -1]] - geometry.center_row
    seen = np.outer(heights, [1 / (1 + nearness), 1 / (1 - nearness)]) + geometry.center_row
    low, high = np.floor((seen.min() - origin) / step), np.ceil((seen.max() - origin) / step)
    # Rows are made up only as far as the slices that some ray crosses need them, within reason.
    spare = np.ceil(np.abs(edges - geometry.center_row) / step * min(2 * nearness / (1 - nearness), 2)) + 1
    bottom = np.ceil((edges[0] - origin) / step)
    top = max(np.floor((edges[1] - origin) / step - 1e-6), bottom)
    first, last = np.clip([low, high], bottom, top)
    below, above = np.clip([first - low, high - last], 0, spare).astype(int).tolist()
    return origin + step * np.arange(first, last + 1), (below, above)


def _overlaps(at: Doubles, width: float, count: int) -> list[tuple[np.ndarray, Doubles]]:
    """The taps (index, weight) of a mean over `width` rows about each of `at`, as far as the detector reaches."""
    index = np.floor(at - width / 2 + 0.5 + 1e-4).astype(np.int64) + np.arange(int(min(width, 2 * count)) + 2)[:, None]
    index -= np.minimum(index[0], 0)
    overlap = np.minimum(index + 0.5, at + width / 2) - np.maximum(index - 0.5, at - width / 2)
    overlap *= (overlap > 1e-4) & (index < count)
    overlap /= np.maximum(overlap.sum(0), 1e-4)
    taps = max(1, overlap.any(1).sum())
    return list(zip(np.minimum(index, count - 1)[:taps], overlap[:taps], strict=True))
