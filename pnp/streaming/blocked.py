"""An operator and its FBP on arrays on disk: a slab of slices and a group of views at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from operators.fbp.interpolation import Interpolation, grid_radius
from operators.fbp.reconstruction import CPU_BLOCK, filtering
from operators.geometry import CircularGeometry, ConeBeam, Geometry
from operators.grid import Grid
from operators.linear import Operator
from pnp.streaming.arrays import ALL, Streamed
from pnp.streaming.slabs import blocks, within

FOR_VOXEL, FOR_SAMPLE = 32, 48  # bytes of the budget for each in a block; the voxels take half of it
FOR_ROW = 400  # bytes for each row of each view, to fit how it goes on beyond the detector


class Blocked(Operator):
    """`whole`, from one `Streamed` array to another."""

    def __init__(self, whole: Operator) -> None:
        self.whole, self.geometry, self.grid = whole, whole.geometry, whole.grid
        self.differential = whole.differential

    def forward(self, volume: Streamed) -> Streamed:  # type: ignore[override]
        projections = volume.store.zeros(self.geometry.shape)
        for slab, A, rows in self._slabs(volume.store.budget):
            slices = volume.read(slab, ALL)
            for views, part in _view_groups(A.geometry, volume.store.budget):
                projections.write((views, rows), (projections.read(views, rows) + A.on(geometry=part)(slices)).cpu())
        return projections

    def adjoint(self, projections: Streamed) -> Streamed:  # type: ignore[override]
        volume = projections.store.zeros(self.grid.shape)
        for slab, A, rows in self._slabs(volume.store.budget):
            total = torch.zeros(A.grid.shape, device=volume.device)
            for views, part in _view_groups(A.geometry, volume.store.budget):
                total += A.on(geometry=part).T(projections.read(views, rows))
            volume.write(slab, total.cpu())
        return volume

    def fbp(self, projections: Streamed) -> Streamed:
        volume = projections.store.zeros(self.grid.shape)
        for slab, A, rows in self._slabs(volume.store.budget):
            volume.write(slab, slab_fbp(A, projections[:, rows], "ramp").cpu())
        return volume

    def exact_adjoint(self, device: torch.device | str = "cpu") -> bool:
        return on_slices(self.whole, range(1))[0].exact_adjoint(device)

    def on(self, grid: Grid | None = None, geometry: Geometry | None = None) -> "Blocked":
        return Blocked(self.whole.on(grid, geometry))

    def _apply(self, given: Any, transposed: bool) -> Any:
        return self.adjoint(given) if transposed else self.forward(given)

    def _slabs(self, budget: int) -> Iterator[tuple[slice, Operator, slice]]:
        for slab in blocks(range(self.grid.shape[0]), slab_thickness(self.grid, budget)):
            yield within(slab), *on_slices(self.whole, slab)


def least_memory(area: int, frame: int) -> int:
    """The budget that holds one slice of this area, and one view of so many samples."""
    return max(FOR_VOXEL * area, FOR_SAMPLE * frame)


def slab_thickness(grid: Grid, budget: int) -> int:
    """Of slabs that fit and are all about alike."""
    most = max(budget // (FOR_VOXEL * grid.shape[1] * grid.shape[2]), 1)
    return -(-grid.shape[0] // -(-grid.shape[0] // most))


def on_slices(A: Operator, slices: range) -> tuple[Operator, slice]:
    """`A` from these of its slices onto the rows whose rays come near them, and those rows."""
    geometry, grid, rows = _circular(A.geometry), A.grid.slab(slices.start, slices.stop), within(slices)
    if isinstance(geometry, ConeBeam):
        reach = min(grid_radius(grid) + 2 * max(grid.voxel_size[1:]), 0.999 * geometry.source_to_axis)
        heights = grid.coordinates(0)[[0, -1]] + np.array([-1, 1]) * grid.voxel_size[0]
        zooms = geometry.source_to_detector / (geometry.source_to_axis + np.array([-reach, reach]))
        seen = np.outer(heights, zooms) / geometry.pixel_size[0] + geometry.center_row
        first = int(np.clip(seen.min() - 1, 0, geometry.shape[1] - 1))
        rows = slice(first, int(np.clip(seen.max() + 3, first + 1, geometry.shape[1])))
    return A.on(grid, geometry.select(rows=rows)), rows


def slab_fbp(A: Operator, values: Streamed, window: str) -> torch.Tensor:
    """`fbp(A, values, window)` for a grid that fits the memory, reading a few views at a time."""
    given: Any = _Batch(values)
    stage = filtering(A, _circular(A.geometry), window, given)
    volume, frame = torch.zeros(A.grid.shape, device=values.device), stage.geometry.detector_shape
    for views, part in _view_groups(stage.geometry, values.store.budget):
        filtered = volume.new_empty(part.shape)
        for some in blocks(group := range(views.start, views.stop), CPU_BLOCK // (frame[0] * frame[1])):
            stage(given, within(some), filtered[None, within(some, group)])
        volume += Interpolation(part, A.grid).T(filtered)
    return volume


@dataclass(frozen=True)
class _Batch:
    """Projections as FBP's filter reads them: a batch of one, under the indices [:, views] and [..., columns]."""

    values: Streamed

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.values.shape)

    @property
    def device(self) -> torch.device:
        return self.values.device

    def __getitem__(self, index: tuple[Any, Any]) -> torch.Tensor:
        if index[0] is ...:
            return self.values.gathered(lambda views: views[index], self.values)[None]
        return self.values.read(index[1], ALL)[None]


def _circular(geometry: Geometry) -> CircularGeometry:
    assert isinstance(geometry, CircularGeometry)
    return geometry


def _view_groups(geometry: Geometry, budget: int) -> Iterator[tuple[slice, CircularGeometry]]:
    views, rows, columns = geometry.shape
    for group in blocks(range(views), budget // (FOR_SAMPLE * rows * columns)):
        yield within(group), _circular(geometry).select(views=within(group))
