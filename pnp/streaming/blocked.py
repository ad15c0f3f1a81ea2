"""A cone-beam operator and its FDK, applied to arrays on disk: a slab of slices and a group of views at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from operators.fbp.interpolation import Interpolation, grid_radius
from operators.fbp.reconstruction import CPU_BLOCK, filtering
from operators.geometry import ConeBeam, Geometry
from operators.grid import Grid
from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp.streaming.disk import DiskArray, blocks, within
from pnp.streaming.paged import Paged, Pager

FOR_VOXEL, FOR_SAMPLE = 32, 48  # bytes of the room for each in a block; the voxels take half of it


class Blocked(Operator):
    """`whole`, between paged tensors."""

    def __init__(self, whole: Operator, pager: Pager) -> None:
        self.whole, self.pager, self.geometry, self.grid = whole, pager, whole.geometry, whole.grid

    def forward(self, volume: Paged) -> Paged:  # type: ignore[override]
        def fill(projections: DiskArray) -> None:
            for slab, A, rows in self._slabs():
                slices = volume.load(slab)
                for views, part in _view_groups(A.geometry, self.pager.room):
                    projections[views, rows] = projections[views, rows] + A.on(geometry=part)(slices).cpu().numpy()

        return self.pager.made(self.geometry.shape, fill)

    def adjoint(self, projections: Paged) -> Paged:  # type: ignore[override]
        def fill(volume: DiskArray) -> None:
            for slab, A, rows in self._slabs():
                total = torch.zeros(A.grid.shape, device=self.pager.device)
                for views, part in _view_groups(A.geometry, self.pager.room):
                    total += A.on(geometry=part).T(projections.load((views, rows)))
                volume[slab] = total.cpu().numpy()

        return self.pager.made(self.grid.shape, fill)

    def fbp(self, projections: Paged) -> Paged:
        def fill(volume: DiskArray) -> None:
            for slab, A, _ in self._slabs():
                A = self.whole.on(A.grid)
                volume[slab] = fdk(A, projections.page.array, "ramp", self.pager.room, self.pager.device).cpu().numpy()

        return self.pager.made(self.grid.shape, fill)

    def exact_adjoint(self, device: torch.device | str = "cpu") -> bool:
        return next(self._slabs())[1].exact_adjoint(device)

    def on(self, grid: Grid | None = None, geometry: Geometry | None = None) -> "Blocked":
        return type(self)(self.whole.on(grid, geometry), self.pager)

    def _apply(self, given: Any, transposed: bool) -> Any:
        return self.adjoint(given) if transposed else self.forward(given)

    def _slabs(self) -> Iterator[tuple[slice, Operator, slice]]:
        """Each slab's slices, its operator onto the rows that see it, and those rows."""
        for slab in blocks(range(self.grid.shape[0]), slab_thickness(self.grid, self.pager.room)):
            yield within(slab), *_on_its_rows(self.whole.on(self.grid.slab(slab.start, slab.stop)))


class _BlockedPhase(Blocked, DifferentialPhase):  # type: ignore[misc]
    """A solver weights differential phase in its own way, and tells it by its class."""


def blocked(whole: Operator, pager: Pager) -> Blocked:
    return (_BlockedPhase if isinstance(whole, DifferentialPhase) else Blocked)(whole, pager)


def slab_thickness(grid: Grid, room: int) -> int:
    """Of slabs that fit and are all about alike."""
    most = max(room // (FOR_VOXEL * grid.shape[1] * grid.shape[2]), 1)
    return -(-grid.shape[0] // -(-grid.shape[0] // most))


def fdk(A: Operator, values: DiskArray, window: str, room: int, device: torch.device) -> torch.Tensor:
    """`fbp(A, values, window)`, reading only the rows that see `A.grid`."""
    A, rows = _on_its_rows(A)
    geometry, given = _cone(A), _Rows(values, rows, device)
    stage = filtering(A, geometry, window, given)  # type: ignore[arg-type]
    volume, frame = torch.zeros(A.grid.shape, device=device), stage.geometry.detector_shape
    for views, part in _view_groups(stage.geometry, room):
        filtered = volume.new_empty(part.shape)
        for some in blocks(group := range(views.start, views.stop), max(CPU_BLOCK // (frame[0] * frame[1]), 1)):
            stage(given, within(some), filtered[None, within(some, group)])  # type: ignore[arg-type]
        volume += Interpolation(part, A.grid).T(filtered)
    return volume


@dataclass(frozen=True)
class _Rows:
    """Some rows of projections on disk, as a batch of one. It takes the indices [:, views] and [..., columns]."""

    values: DiskArray
    rows: slice
    device: torch.device

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, self.values.shape[0], self.rows.stop - self.rows.start, self.values.shape[2])

    def __getitem__(self, index: tuple[Any, Any]) -> torch.Tensor:
        if index[0] is ...:
            part = np.stack([self.values[view, self.rows][:, index[1]] for view in range(self.shape[1])])
        else:
            part = self.values[index[1], self.rows]
        return torch.from_numpy(part[None]).to(self.device)


def _cone(A: Operator) -> ConeBeam:
    assert isinstance(A.geometry, ConeBeam)
    return A.geometry


def _on_its_rows(A: Operator) -> tuple[Operator, slice]:
    """`A` onto the rows whose rays come near its grid, and those rows."""
    geometry, grid, count = _cone(A), A.grid, A.geometry.detector_shape[0]
    reach = min(grid_radius(grid) + 2 * max(grid.voxel_size[1:]), 0.999 * geometry.source_to_axis)
    heights = grid.coordinates(0)[[0, -1]] + np.array([-1, 1]) * grid.voxel_size[0]
    zooms = geometry.source_to_detector / (geometry.source_to_axis + np.array([-reach, reach]))
    seen = np.outer(heights, zooms) / geometry.pixel_size[0] + geometry.center_row
    first = int(np.clip(seen.min() - 1, 0, count - 1))
    rows = slice(first, int(np.clip(seen.max() + 3, first + 1, count)))
    return A.on(geometry=geometry.select(rows=rows)), rows


def _view_groups(geometry: Geometry, room: int) -> Iterator[tuple[slice, ConeBeam]]:
    assert isinstance(geometry, ConeBeam)
    views, rows, columns = geometry.shape
    for group in blocks(range(views), max(room // (FOR_SAMPLE * rows * columns), 1)):
        yield within(group), geometry.select(views=within(group))
