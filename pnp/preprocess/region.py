"""The part of the detector that is used, its geometry, and the rows that a range of slices needs."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from operators.geometry import CircularGeometry, ConeBeam, cone_beam, fan_beam, parallel_beam
from operators.grid import Grid
from pnp.config.correction import CorrectionOptions
from pnp.config.ranges import choose
from pnp.scan import Frames, Scan

ARC = np.deg2rad(170)  # a scan whose views span less is of limited angle
OFFSET_SCAN = 0.1  # an axis further than this share of the width from the middle was put there to widen the view


@dataclass(frozen=True, eq=False, kw_only=True)
class Region:
    """A crop of the detector. Ranges of rows given to its methods count from the crop's first, before binning."""

    rows: range  # in the file
    columns: range
    binning: tuple[int, int]  # (row, column)
    geometry: CircularGeometry  # of the crop, before binning
    length_unit: str
    middle_row: float  # the detector's, about which it is tilted

    @property
    def center(self) -> float:
        """The axis, in the file's own columns."""
        return self.geometry.center + self.columns.start

    @property
    def order(self) -> NDArray[np.intp]:
        """The views in order of angle."""
        return around_circle(self.geometry.angles)[0]

    @property
    def samples(self) -> int:
        """In one row of all the views, before binning."""
        return self.geometry.views * len(self.columns)

    def row_bytes(self, *stacks: Frames | None) -> int:
        """The size of one row of all the frames of these stacks, as they are stored."""
        pixels = (math.prod(each.shape[:-2]) * each.dtype.itemsize for each in stacks if each is not None)
        return sum(pixels) * len(self.columns)

    def around(self, rows: range, margin: int) -> range:
        """These rows, and as many as there are of `margin` more on each side."""
        return range(max(rows.start - margin, 0), min(rows.stop + margin, len(self.rows)))

    def with_center(self, center: float) -> Self:
        """The same region with the axis on this column of the file."""
        return replace(self, geometry=replace(self.geometry, center=center - self.columns.start))

    def read(self, frames: Frames, rows: range, views: slice = slice(None)) -> NDArray[Any]:
        """These rows of the crop from a stack whose last two axes are (row, column)."""
        inside = (slice(part.start, part.stop) for part in (self.rows[rows.start : rows.stop], self.columns))
        return np.asarray(frames[(views, *[slice(None)] * (len(frames.shape) - 3), *inside)])

    def binned_geometry(self, rows: range) -> CircularGeometry:
        """The geometry of these rows after binning."""
        tall, wide = self.binning
        shifted = replace(  # a binned pixel sits in the middle of its square
            self.geometry,
            center=self.geometry.center - (wide - 1) / 2,
            center_row=self.geometry.center_row - (tall - 1) / 2,
        )
        return shifted.select(rows=slice(rows.start, rows.stop, tall), columns=slice(None, None, wide))

    def grid(self) -> Grid:
        """The full volume. A full circle about an offset axis sees as far as the detector's far edge."""
        geometry = self.binned_geometry(range(len(self.rows)))
        grid, columns = geometry.default_grid(), geometry.detector_shape[1]
        offset = abs(geometry.center - (columns - 1) / 2)
        if offset <= OFFSET_SCAN * columns or not full_circle(geometry.angles):
            return grid
        width = columns + 2 * round(offset)
        return Grid((grid.shape[0], width, width), grid.voxel_size, grid.offset)

    def slices(self, text: str | None) -> range:
        """The slices of the full volume that "A:B" names."""
        return choose("slices", text, len(self.rows) // self.binning[0])

    def rows_for(self, slices: range) -> range:
        """The rows whose rays meet these slices of the full volume."""
        tall, geometry = self.binning[0], self.binned_geometry(range(len(self.rows)))
        if not isinstance(geometry, ConeBeam):
            return range(slices.start * tall, slices.stop * tall)
        grid = self.grid()
        reach = min(np.sqrt(2) * grid.coordinates(2)[-1], 0.99 * geometry.source_to_axis)
        heights = grid.coordinates(0)[[slices[0], slices[-1]]] + np.array([-1, 1]) * grid.voxel_size[0]
        shadow = np.outer(heights, geometry.source_to_detector / (geometry.source_to_axis + np.array([-reach, reach])))
        rows = shadow / geometry.pixel_size[0] + geometry.center_row
        start, stop = max(int(np.floor(rows.min())), 0), min(int(np.ceil(rows.max())) + 1, geometry.detector_shape[0])
        return range(start * tall, stop * tall)

    def binned_rows(self, slices: range) -> range:
        """`rows_for`, counted after binning."""
        rows = self.rows_for(slices)
        return range(rows.start // self.binning[0], rows.stop // self.binning[0])

    def unbinned(self, rows: range) -> range:
        """The rows that make these binned ones."""
        return range(rows.start * self.binning[0], rows.stop * self.binning[0])


def detector_region(scan: Scan, options: CorrectionOptions) -> Region:
    """The crop that `options` asks for. Its axis is the one given, or the file's, or else the detector's middle."""
    if scan.angles is None:
        raise ValueError(f"There are 0 angles for {scan.projections.shape[0]} views. Give them with --angles.")
    height, width = scan.projections.shape[-2:]
    rows, columns = (
        choose("crop_rows", options.crop_rows, height),
        choose("crop_columns", options.crop_columns, width),
    )
    if options.binning > len(columns):
        raise ValueError(f"binning = {options.binning} is more than the {len(columns)} columns; choose less.")
    tall, wide = min(options.binning, len(rows)), options.binning
    rows, columns = rows[: len(rows) // tall * tall], columns[: len(columns) // wide * wide]
    geometry = _geometry(scan, options).select(
        rows=slice(rows.start, rows.stop), columns=slice(columns.start, columns.stop)
    )
    unit = "pixel" if scan.pixel_size is None else "mm"
    middle = (height - 1) / 2 - rows.start
    return Region(
        rows=rows, columns=columns, binning=(tall, wide), geometry=geometry, length_unit=unit, middle_row=middle
    )


def around_circle(angles: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The views in order of angle, starting after the widest gap, and their angles, ascending within one turn."""
    wrapped = np.mod(angles - angles.min(), 2 * np.pi)
    order = np.argsort(wrapped, kind="stable")
    gaps = np.diff(wrapped[order], prepend=wrapped.max() - 2 * np.pi)
    first = int(np.argmax(gaps > gaps.max() - 1e-6))
    order = np.roll(order, -first)
    return order, angles.min() + wrapped[order] + 2 * np.pi * (np.arange(len(order)) >= len(order) - first)


def full_circle(angles: NDArray[np.float64]) -> bool:
    """Whether the views go all the way round, however sparsely."""
    span = np.ptp(around_circle(angles)[1])
    return bool(2 * np.pi - span < min(max(3 * span / len(angles), np.pi / 9), np.pi / 2))


def _geometry(scan: Scan, options: CorrectionOptions) -> CircularGeometry:
    rows, columns = scan.projections.shape[-2:]
    center = scan.center if options.center is None else options.center
    if center is not None and not -0.5 <= center <= columns - 0.5:
        raise ValueError(f"center = {center:g} is outside the file's columns, 0 to {columns - 1}; correct --center.")
    shared: dict[str, Any] = {
        "angles": scan.angles,
        "detector_shape": (rows, columns),
        "pixel_size": scan.pixel_size or 1.0,
        "center": center,
        "check_angles": False,
    }
    distances = {"source_to_axis": scan.source_to_axis, "source_to_detector": scan.source_to_detector}
    if options.beam == "parallel" or (options.beam == "auto" and not any(distances.values())):
        return parallel_beam(**shared)
    missing = [name for name, value in (distances | {"pixel_size": scan.pixel_size}).items() if value is None]
    if missing:
        flags = " and ".join("--" + name.replace("_", "-") for name in missing)
        raise ValueError(f"A fan or cone beam needs {flags}, which the scan lacks; give that, or --beam parallel.")
    shared |= distances
    if options.beam == "fan" or (options.beam == "auto" and rows == 1):
        return fan_beam(**shared)
    return cone_beam(**shared, center_row=scan.center_row if options.center_row is None else options.center_row)
