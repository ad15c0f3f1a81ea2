"""The few rows that the scanner's faults are fitted to."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pnp.preprocess.calibration import BAND
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.references import plausible
from pnp.preprocess.region import Region
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp.preprocess.steps.binning import Binning
from pnp.preprocess.steps.rings import Stripes, repair_columns
from pnp.scan import Frames
from pnp_runtime.arrays import Floats


def telling_starts(projections: Frames, region: Region) -> NDArray[np.intp]:
    """The first rows of all bands in which something turns."""
    rows, columns = len(region.rows), len(region.columns)
    if rows <= BAND:
        return np.zeros(1, np.intp)
    frames = region.read(projections, range(rows), slice(None, None, projections.shape[0] // 5 + 1))
    frames = np.nan_to_num(plausible(frames.reshape(len(frames), -1, rows, columns)[:, 0]))
    blocks = np.add.reduceat(frames, np.arange(0, columns, columns // 32 + 1), 2, np.float64)
    blocks -= blocks.mean(2, keepdims=True)
    motion = np.lib.stride_tricks.sliding_window_view(blocks.std(0).mean(1), BAND)
    motion = np.median(motion, axis=1)
    return np.flatnonzero(motion >= 0.25 * motion.max())


def telling_rows(projections: Frames, region: Region) -> range:
    """Of those bands, the nearest to the plane z = 0."""
    starts = telling_starts(projections, region)
    start = int(starts[np.argmin(np.abs(starts + (BAND - 1) / 2 - region.geometry.center_row))])
    return range(len(region.rows))[start : start + BAND]


def line_integrals(this: Preprocessor, rows: range) -> Floats:
    """Of absorption, corrected as far as is known, but for the rings: telling those from the object needs the axis."""
    kinds = [_Columns if each is Stripes else each for each in this.before(Binning).step_types]
    kinds = [each for each in kinds if not issubclass(each, Stripes)]
    config = this.config.model_copy(update={"signal": "absorption"})
    return replace(this, config=config, step_types=tuple(kinds)).run(rows)["values"]


class _Columns(Step):
    def apply(self, slab: Slab) -> None:
        repair_columns(slab["values"], slab["weights"], self.region.order, center=np.nan)
