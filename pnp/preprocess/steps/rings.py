"""Remove the stripes of a sinogram, which become rings, and keep what is really centred on the axis.

A cylinder or tube on the axis also draws lines that never move, but it draws each twice, mirrored about the axis.
Both functions change (view, row, column) values in place, each row by itself. `order` lists the views by angle.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp.preprocess.references import across_columns
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Doubles, Floats
from pnp_runtime.threads import run_tasks

SECTORS = 12  # ranges of angle that must agree on a stripe
WINDOW = 15  # columns; stripes up to half as wide are found
ROWS = 4  # for each task


class Stripes(Step):
    """Offsets that hold at all angles."""

    working_bytes = 1

    @property
    def enabled(self) -> bool:
        return self.config.remove_rings

    def apply(self, slab: Slab) -> None:
        remove_stripes(slab["values"], self.region.order, self.centers(slab))

    def centers(self, slab: Slab) -> Doubles:
        """The axis's column in each row."""
        geometry, heights = self.region.geometry, np.array(slab.rows) - self.region.middle_row
        slope = np.tan(np.deg2rad(self.calibration.tilt)) * geometry.pixel_size[0] / geometry.pixel_size[1]
        return geometry.center + slope * heights


class ErraticColumns(Stripes):
    """Single pixels that disagree with their neighbours in many views."""

    scan_types = ("absorption",)

    def apply(self, slab: Slab) -> None:
        repair_columns(slab["values"], slab["weights"], self.region.order, self.centers(slab))


def repair_columns(values: Floats, weights: Floats, order: NDArray[np.intp], center: float | Doubles) -> None:
    """Mend single pixels that disagree with those on both sides: by an offset, or else by giving them no weight."""

    def mend(rows: slice, sectors: Floats, center: Doubles) -> None:
        bump = np.zeros_like(sectors)
        bump[..., 1:-1] = sectors[..., 1:-1] - (sectors[..., :-2] + sectors[..., 2:]) / 2
        size = _rms(bump)
        # What stays rough nearby once the pixel is replaced. The track of a wire or an edge would.
        rough = [_rms(np.roll(bump, way, -1) + bump / 2) for way in (-1, 1)]
        rest = np.max(rough + [np.roll(size, way, -1) for way in (-3, -2, 2, 3)], axis=0)
        lone = (size > 4 * rest + 1e-4) & (size > 3 * np.nan_to_num(_around_mirror(size, center)))
        for row, column in zip(*np.nonzero(lone), strict=True):
            left, pixel, right = values[:, rows.start + row, column - 1 : column + 2].T
            between, offsets = (left + right) / 2, bump[:, row, column]
            steady = offsets.std() < min(2 * rest[row, column], size[row, column] / 4)
            noise = 0 if steady else 2.7 * np.median(np.abs(np.diff((left - right)[order])))  # 3 sigma of one bump
            if np.count_nonzero(np.abs(pixel - between) > max(size[row, column] / 2, noise)) < max(len(values) / 6, 8):
                continue  # a thin wire or a crack, caught in a few views
            if steady:
                pixel -= np.median(offsets)
            else:
                pixel[:], weights[:, rows.start + row, column] = between, 0

    _by_rows(values, order, center, mend)


def remove_stripes(values: Floats, order: NDArray[np.intp], center: float | Doubles) -> None:
    """Subtract from each pixel the offset that it has in all views, and that its mirror image lacks."""

    def subtract(rows: slice, sectors: Floats, center: Doubles) -> None:
        # A running median can't see a stripe on a slope, so it runs again once the slope is gone.
        detail = np.pad(sectors, ((0, 0), (0, 0), (WINDOW, WINDOW)), mode="reflect", reflect_type="odd")
        detail -= ndimage.uniform_filter1d(across_columns(detail, WINDOW), WINDOW // 2)
        detail -= across_columns(detail, WINDOW)
        ranked = np.sort(detail[..., WINDOW:-WINDOW], axis=0)
        quarter = len(ranked) // 4
        stripe = ranked[quarter:-quarter].mean(0)
        error = ((ranked[-1 - quarter] - ranked[quarter]) / 1.1) ** 2 * 1.2 / len(ranked)  # variance of `stripe`
        error = ndimage.uniform_filter1d(error, 5)

        # Faint stripes are everywhere. Their variance shows in the part that is not symmetric, which no object has.
        odd = (stripe - _mirrored(stripe, center)) / np.sqrt(2)
        total = np.median(np.where(np.isnan(odd), stripe, odd) ** 2, axis=1, keepdims=True) / 0.455
        faint = np.maximum(total - 2 * np.median(error, axis=1, keepdims=True), 0)
        plain = stripe**2 < 16 * (total + error)
        share = faint / (faint + error + 1e-30) * ndimage.minimum_filter1d(plain, 3)

        steady = np.maximum(ranked[1], -ranked[-2]) > np.abs(stripe) / 2
        strong = ~plain & steady & (np.abs(stripe) > 3 * _around_mirror(np.abs(stripe), center))
        values[:, rows] -= (stripe * np.where(strong, 1, share)).astype(np.float32)

    _by_rows(values, order, center, subtract)


def _by_rows(
    values: Floats, order: NDArray[np.intp], center: float | Doubles, work: Callable[[slice, Floats, Doubles], None]
) -> None:
    """Call `work` with a few rows at a time, their (sector, row, column) means, and their axes' columns."""

    def task(index: int) -> None:
        rows = slice(index * ROWS, (index + 1) * ROWS)
        sectors = np.stack([values[views, rows].mean(0) for views in np.array_split(order, SECTORS)])
        work(rows, sectors, np.broadcast_to(center, values.shape[1])[rows])

    if len(order) >= SECTORS and values.shape[2] >= 2 * WINDOW:
        run_tasks(task, -(-values.shape[1] // ROWS))


def _rms(sectors: NDArray[np.floating]) -> Floats:
    return np.sqrt((sectors**2).mean(0))


def _mirrored(image: Floats, center: Doubles) -> Floats:
    """(row, column) at the column nearest to each one's mirror image; NaN where that is off the detector."""
    mirror = np.round(2 * center)[:, None] - np.arange(image.shape[1])
    inside = (mirror >= 0) & (mirror < image.shape[1])
    return np.where(inside, np.take_along_axis(image, np.where(inside, mirror, 0).astype(int), 1), np.nan)


def _around_mirror(image: Floats, center: Doubles) -> Floats:
    return _mirrored(ndimage.maximum_filter1d(image, 5), center)
