"""Stripes of any width, which show only as the rings of a slice."""

from pnp.preprocess.polar import find_rings
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step

ROWS = 8  # reconstructed at once


class WideRings(Step):
    """It runs where calibration found such rings. A cone's rows are taken for fans, whose rings are the same."""

    scan_types = ("absorption",)

    @property
    def enabled(self) -> bool:
        return self.calibration.wide_rings

    def memory(self, rows: int) -> int:
        region, width = self.region, self.region.grid().shape[2]
        rows = min(rows // region.binning[0], ROWS)
        return (24 * rows + 64) * region.samples // region.binning[1] + (24 * rows + 24) * width**2

    def apply(self, slab: Slab) -> None:
        geometry, values = self.region.binned_geometry(slab.rows), slab["values"]
        for start in range(0, values.shape[1], ROWS):
            values[:, start : start + ROWS] -= find_rings(values[:, start : start + ROWS], geometry).stripes
