"""Where the rays of a scan run.

Each coordinate grows with its index. At angle t the columns run along (cos t, sin t, 0), the rows along +z, and the
source is at `source_to_axis` x (sin t, -cos t, 0). Lengths are in mm and angles in radians.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from operators.angles import refuse_degrees
from operators.checks import counts, lengths, positions
from operators.grid import Grid
from pnp_runtime.arrays import Doubles


@dataclass(frozen=True, eq=False, kw_only=True)
class Geometry(ABC):
    """The views of a flat detector of (rows, columns) pixels. Immutable; build one with the functions below."""

    detector_shape: tuple[int, ...]

    @property
    @abstractmethod
    def views(self) -> int: ...

    @property
    @abstractmethod
    def divergent(self) -> bool:
        """Whether the rays come from a point."""

    @abstractmethod
    def vectors(self) -> Doubles:
        """(view, 4, xyz): the source (or a parallel ray's direction), detector centre, column step and row step."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The projections' shape, (view, row, column)."""
        return (self.views, *self.detector_shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class CircularGeometry(Geometry):
    """A detector that turns about the z axis."""

    angles: Doubles
    pixel_size: tuple[float, ...]  # (row, column) pitch at the detector
    center: float  # the column on which the axis falls
    center_row: float  # the row on which the plane z = 0 falls

    planar: ClassVar[bool] = True  # no ray leaves its slice

    @property
    def views(self) -> int:
        return len(self.angles)

    @property
    def divergent(self) -> bool:
        return False

    @property
    def magnification(self) -> float:
        """A length at the detector over the same length at the axis."""
        return 1.0

    def column_positions(self) -> Doubles:
        """Each column's distance from the axis's image, in mm at the detector."""
        return (np.arange(self.detector_shape[1]) - self.center) * self.pixel_size[1]

    def row_positions(self) -> Doubles:
        """Each row's height above the plane z = 0, in mm at the detector."""
        return (np.arange(self.detector_shape[0]) - self.center_row) * self.pixel_size[0]

    def vectors(self) -> Doubles:
        cos, sin, zero = np.cos(self.angles), np.sin(self.angles), np.zeros(self.views)
        across, up = np.stack([cos, sin, zero], 1), np.stack([zero, zero, zero + 1], 1)
        middle = self.column_positions().mean() * across + self.row_positions().mean() * up
        return np.stack(
            [np.stack([sin, -cos, zero], 1), middle, self.pixel_size[1] * across, self.pixel_size[0] * up], 1
        )

    def select(self, *, views: Any = slice(None), rows: slice = slice(None), columns: slice = slice(None)) -> Self:
        """The geometry of `projections[views, rows, columns]`."""
        kept_rows, kept_columns = range(self.detector_shape[0])[rows], range(self.detector_shape[1])[columns]
        if min(kept_rows.step, kept_columns.step) < 0:
            raise ValueError("Rows and columns can't be reversed in a geometry; flip the projections.")
        return replace(
            self,
            angles=_angles(self.angles[views], check_angles=False),
            detector_shape=counts("The selection", (len(kept_rows), len(kept_columns)), ("rows", "columns")),
            pixel_size=(self.pixel_size[0] * kept_rows.step, self.pixel_size[1] * kept_columns.step),
            center=(self.center - kept_columns.start) / kept_columns.step,
            center_row=(self.center_row - kept_rows.start) / kept_rows.step,
        )

    def widened(self, left: int, right: int) -> Self:
        """The same scan on a detector with more columns on each side."""
        rows, columns = self.detector_shape
        return replace(self, detector_shape=(rows, left + columns + right), center=self.center + left)

    def default_grid(self) -> Grid:
        """One slice for each row and one voxel for each column, as large as a pixel is at the axis."""
        rows, columns = self.detector_shape
        height, width = (pitch / self.magnification for pitch in self.pixel_size)
        level = float(self.row_positions().mean()) / self.magnification
        return Grid((rows, columns, columns), (height, width, width), (level, 0, 0))


@dataclass(frozen=True, eq=False, kw_only=True)
class ParallelBeam(CircularGeometry):
    """Parallel rays at right angles to the axis."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DivergentBeam(CircularGeometry):
    """A point source on a circle."""

    source_to_axis: float
    source_to_detector: float

    @property
    def divergent(self) -> bool:
        return True

    @property
    def magnification(self) -> float:
        return self.source_to_detector / self.source_to_axis

    def vectors(self) -> Doubles:
        vectors = super().vectors()
        vectors[:, 1] -= (self.source_to_detector - self.source_to_axis) * vectors[:, 0]
        vectors[:, 0] *= self.source_to_axis
        return vectors


@dataclass(frozen=True, eq=False, kw_only=True)
class FanBeam(DivergentBeam):
    """Each detector row is an independent slice, with a source in its own plane."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ConeBeam(DivergentBeam):
    """One source, in the plane z = 0, for all rows."""

    planar: ClassVar[bool] = False


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorGeometry(Geometry):
    """A source and a detector placed freely for each view: helical scans, tilted detectors, laminography."""

    table: Doubles
    point_source: bool

    @property
    def views(self) -> int:
        return len(self.table)

    @property
    def divergent(self) -> bool:
        return self.point_source

    def vectors(self) -> Doubles:
        return self.table.copy()


def parallel_beam(
    *,
    angles: ArrayLike,
    detector_shape: Sequence[int],
    pixel_size: float | Sequence[float] = 1.0,
    center: float | None = None,
    center_row: float | None = None,
    check_angles: bool = True,
) -> ParallelBeam:
    """A parallel-beam scan. `pixel_size` is one pitch or (row, column); `center` defaults to the detector's middle.

    Angles that look like degrees are refused unless `check_angles` is False.
    """
    return ParallelBeam(**_circle(angles, detector_shape, pixel_size, center, center_row, check_angles))


def fan_beam(
    *,
    angles: ArrayLike,
    detector_shape: Sequence[int],
    source_to_axis: float,
    source_to_detector: float,
    pixel_size: float | Sequence[float] = 1.0,
    center: float | None = None,
    check_angles: bool = True,
) -> FanBeam:
    """A stack of fan-beam slices on a flat detector. See `parallel_beam` for the shared arguments."""
    circle = _circle(angles, detector_shape, pixel_size, center, None, check_angles)
    return FanBeam(**circle, **_distances(source_to_axis, source_to_detector))


def cone_beam(
    *,
    angles: ArrayLike,
    detector_shape: Sequence[int],
    source_to_axis: float,
    source_to_detector: float,
    pixel_size: float | Sequence[float] = 1.0,
    center: float | None = None,
    center_row: float | None = None,
    check_angles: bool = True,
) -> ConeBeam:
    """A circular cone-beam scan. `center_row` is the row level with the source; see `parallel_beam` for the rest."""
    circle = _circle(angles, detector_shape, pixel_size, center, center_row, check_angles)
    return ConeBeam(**circle, **_distances(source_to_axis, source_to_detector))


def vector_geometry(
    *,
    detector_shape: Sequence[int],
    detector_center: ArrayLike,
    column_step: ArrayLike,
    row_step: ArrayLike,
    source: ArrayLike | None = None,
    ray: ArrayLike | None = None,
) -> VectorGeometry:
    """A scan given view by view. Each vector is (view, xyz) in mm, or one xyz for all views.

    Give `source` for a point source, or `ray` for a parallel beam's direction. A step leads to the next pixel.
    """
    if (source is None) == (ray is None):
        raise ValueError("Give either source (a point source) or ray (a parallel beam), not both or neither.")
    given = (ray if source is None else source, detector_center, column_step, row_step)
    parts = [np.atleast_2d(np.asarray(part, dtype=np.float64)) for part in given]
    views = max(len(part) for part in parts)
    if not views or any(part.shape not in ((1, 3), (views, 3)) or not np.isfinite(part).all() for part in parts):
        raise ValueError(f"Vectors must be finite and shaped (views, 3) or (3,), not {[part.shape for part in parts]}.")
    table = np.stack(np.broadcast_arrays(*parts), 1)
    beam = table[:, 0] if source is None else table[:, 0] - table[:, 1]
    edge_on = np.flatnonzero(np.einsum("vi,vi->v", beam, np.cross(table[:, 2], table[:, 3])) == 0)
    if edge_on.size:
        raise ValueError(f"In view {edge_on[0]} the beam, the column step and the row step lie in one plane.")
    table.flags.writeable = False
    shape = counts("detector_shape", detector_shape, ("rows", "columns"))
    return VectorGeometry(detector_shape=shape, table=table, point_source=source is not None)


def _circle(
    angles: ArrayLike,
    detector_shape: Sequence[int],
    pixel_size: float | Sequence[float],
    center: float | None,
    center_row: float | None,
    check_angles: bool,
) -> dict[str, Any]:
    rows, columns = counts("detector_shape", detector_shape, ("rows", "columns"))
    return {
        "angles": _angles(angles, check_angles),
        "detector_shape": (rows, columns),
        "pixel_size": lengths("pixel_size", pixel_size, 2),
        "center": (columns - 1) / 2 if center is None else positions("center", center, 1)[0],
        "center_row": (rows - 1) / 2 if center_row is None else positions("center_row", center_row, 1)[0],
    }


def _angles(given: ArrayLike, check_angles: bool) -> Doubles:
    angles = np.atleast_1d(np.asarray(given)).astype(np.float64)
    if angles.ndim != 1 or not angles.size:
        raise ValueError(f"angles must hold one number for each view, but its shape is {angles.shape}.")
    if not np.isfinite(angles).all():
        raise ValueError(f"Only {np.isfinite(angles).sum()} of the {angles.size} angles are finite numbers.")
    if check_angles:
        refuse_degrees(angles)
    angles.flags.writeable = False
    return angles


def _distances(source_to_axis: float, source_to_detector: float) -> dict[str, Any]:
    (near,), (far,) = lengths("source_to_axis", source_to_axis, 1), lengths("source_to_detector", source_to_detector, 1)
    if far < near:
        raise ValueError(f"source_to_detector ({far:g}) is less than source_to_axis ({near:g}); are they swapped?")
    return {"source_to_axis": near, "source_to_detector": far}
