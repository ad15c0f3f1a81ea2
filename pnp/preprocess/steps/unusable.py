"""Count the samples that have no weight."""

from collections import Counter

import numpy as np

from pnp.findings import Finding
from pnp.preprocess.slab import Slab, count_by_row
from pnp.preprocess.step import Step


class CountUnusable(Step):
    """It comes before binning, so it counts the detector's own pixels."""

    def apply(self, slab: Slab) -> None:
        slab.counts["samples"] = np.full(len(slab.rows), self.region.samples)
        slab.counts["unusable"] = self.region.samples - count_by_row(slab["weights"])

    def report(self, counts: Counter[str]) -> list[Finding]:
        values = {name: counts[name] for name in ("unusable", "samples", "zingers")}
        values["others"] = counts["unusable"] - counts["zingers"]
        causes = "dead pixels, dead gratings, spots"
        if self.calibration.scan_type == "absorption":
            causes = (
                "{zingers} bright spots, and {others} that were dead, erratic, not a number, or not above the dark "
                "level"
            )
        wording = "{unusable} of {samples} samples were filled in and given no weight: " + causes + "."
        return [Finding("unusable", wording, values)] if counts["unusable"] else []
