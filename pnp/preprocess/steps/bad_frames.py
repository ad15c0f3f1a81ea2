"""The views and the columns of single views that calibration found to be spoilt."""

import numpy as np

from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step


class BadFrames(Step):
    """Marks them as NaN in the transmission."""

    scan_types = ("absorption",)

    @property
    def enabled(self) -> bool:
        return bool(self.calibration.dim_views or self.calibration.bright_lines)

    def apply(self, slab: Slab) -> None:
        slab["transmission"][[*self.calibration.dim_views]] = np.nan
        for view, column in self.calibration.bright_lines:
            slab["transmission"][view, :, column] = np.nan
