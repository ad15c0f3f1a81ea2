"""Some rows of a scan, on their way through the steps."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass
class Slab:
    """Named arrays whose last two axes are (row, column). The list of steps says which there are at each stage."""

    rows: range  # of the region, before binning; after it, the range's step is the bins' height
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    counts: dict[str, NDArray[Any]] = field(default_factory=dict)  # of samples, one whole number for each row

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def __setitem__(self, name: str, array: NDArray[Any]) -> None:
        self.arrays[name] = array

    def cropped(self, rows: range) -> "Slab":
        """The part that holds these rows. It shares the arrays' memory."""
        first, tall = self.rows.start, self.rows.step
        part = slice((rows.start - first) // tall, -((first - rows.stop) // tall))
        arrays = {name: array[..., part, :] for name, array in self.arrays.items()}
        return Slab(self.rows[part], arrays, {name: count[part] for name, count in self.counts.items()})


def count_by_row(marked: NDArray[Any]) -> NDArray[np.intp]:
    """How many of each row's (view, row, column) samples are not zero. NumPy counts far faster without an axis."""
    return np.array([np.count_nonzero(marked[:, row]) for row in range(marked.shape[1])])
