"""Rows without any weight, whose slices a solver would leave empty."""

from functools import cache

import numpy as np

from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step, Upstream

REACH = 2  # binned rows


class DeadRows(Step):
    """A dead row takes the values and weights of the nearest live ones."""

    @property
    def halo(self) -> int:
        return REACH * self.region.binning[0]

    def run(self, upstream: Upstream, rows: range) -> Slab:
        """Dead rows are rare, so a row of the halo goes through the earlier steps only if one needs it."""
        slab = upstream(rows)
        tall = slab.rows.step
        dead = {slab.rows[index] for index in np.flatnonzero(~slab["weights"].any((0, 2)))}

        @cache
        def live(row: int) -> list[Slab]:
            if row in dead or row not in range(len(self.region.rows)):
                return []
            one = (slab.cropped if row in slab.rows else upstream)(range(row, row + tall))
            return [one] if one["weights"].any() else []

        for row in dead:
            for distance in range(tall, self.halo + 1, tall):
                if nearest := live(row - distance) + live(row + distance):
                    for name, array in slab.cropped(range(row, row + tall)).arrays.items():
                        array[:] = np.mean([each[name] for each in nearest], 0)
                    break
        return slab
