"""Fill in the transmission where it is unknown."""

import numpy as np

from pnp.preprocess.repair import fill
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step


class Filling(Step):
    """Adds "measured", which is False where a value was filled in. A dead row takes the nearest live ones' mean."""

    scan_types = ("absorption",)
    halo = 2
    working_bytes = 1
    result_bytes = 5

    def apply(self, slab: Slab) -> None:
        transmission = slab["transmission"]
        slab["measured"] = fill(transmission, self.region.order, blank=1)
        live = np.flatnonzero(slab["measured"].any((0, 2)))
        for row in np.setdiff1d(np.arange(len(slab.rows)), live):
            distance = np.abs(live - row)
            if live.size and distance.min() <= self.halo:
                transmission[:, row] = transmission[:, live[distance == distance.min()]].mean(1)
