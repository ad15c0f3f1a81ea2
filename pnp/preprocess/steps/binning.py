"""Average squares of pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Floats


class Binning(Step):
    """Afterwards, each of the slab's rows is a bin."""

    @property
    def enabled(self) -> bool:
        return self.region.binning != (1, 1)

    @property
    def alignment(self) -> int:
        return self.region.binning[0]

    working_bytes = 13

    def apply(self, slab: Slab) -> None:
        bin_slab(slab, *self.region.binning)


def bin_slab(slab: Slab, tall: int, wide: int) -> None:
    """Replace each square of values by its mean, and its weights by that mean's inverse variance."""
    values, weights = slab["values"], slab["weights"]

    def total(array: NDArray[Any]) -> Floats:
        zero = np.zeros((), np.float32)
        return sum((array[:, i::tall, j::wide] for i in range(tall) for j in range(wide)), zero)

    measured = weights > 0
    live = measured.any((0, 2)).reshape(-1, tall)
    if not live.all():  # a dead row may be blank, so it is left out of a square that has a live one
        live |= ~live.any(1, keepdims=True)
        values = values * (live / live.mean(1, keepdims=True)).astype(np.float32).reshape(-1, 1)
    variance = total(np.divide(1, weights, out=np.zeros_like(weights), where=measured))
    weight = np.divide(total(measured) ** 2, variance, out=np.zeros_like(variance), where=variance > 0)
    slab.arrays = {"values": total(values) / (tall * wide), "weights": weight}
    slab.counts = {name: count.reshape(-1, tall).sum(1) for name, count in slab.counts.items()}
    slab.rows = slab.rows[::tall]
