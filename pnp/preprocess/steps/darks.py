"""A grating scan's frames to counts above the dark level."""

import numpy as np

from pnp.preprocess.references import mean_frame
from pnp.preprocess.region import Region
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp.scan import Frames, Scan
from pnp_runtime.arrays import Floats


class SubtractDarks(Step):
    """Reads "exposures", (view, step, row, column), and "flats", (series, step, row, column)."""

    scan_types = ("stepping", "one-shot")

    @property
    def result_bytes(self) -> float:
        return 4 * self.scan.projections.shape[1]

    def memory(self, rows: int) -> int:
        scan, row_bytes = self.scan, self.region.row_bytes
        read = row_bytes(scan.projections) + 4 * row_bytes(scan.flats, scan.darks)
        return rows * (round(self.result_bytes * self.region.samples) + read)

    def apply(self, slab: Slab) -> None:
        for name, stack in (("exposures", self.scan.projections), ("flats", self.scan.flats)):
            slab[name] = above_dark(self.scan, self.region, slab.rows, stack)


def above_dark(scan: Scan, region: Region, rows: range, stack: Frames | None) -> Floats:
    """These rows of a grating scan's projections or flats, with a step axis."""
    assert stack is not None
    raw = region.read(stack, rows)
    frames = raw.reshape(-1, *raw.shape[-3:]).astype(np.float32)
    if scan.darks is not None:
        frames -= mean_frame(region.read(scan.darks, rows).reshape(-1, *frames.shape[2:]))[0]
    return frames
