"""Arrays in files. They are read and written, not mapped, since mapped pages count as the process's memory."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pnp.files.frames import Box, LazyFrames, box_shape

FLOAT = np.dtype("<f4")


@dataclass(frozen=True)
class DiskArray:
    """A C-ordered array of 3 or more axes, `offset` bytes into a file. The last axis but one counts its rows."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = FLOAT
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return LazyFrames(self.shape, self.dtype, self._read)[index]

    def __setitem__(self, index: slice | tuple[slice, ...], values: ArrayLike) -> None:
        """Write whole rows: `index` has slices for any of the axes but the last."""
        given = index if isinstance(index, tuple) else (index,)
        whole = (*given, *[slice(None)] * (len(self.shape) - len(given)))
        box = tuple(slice(*part.indices(count)) for part, count in zip(whole, self.shape, strict=True))
        with self.path.open("r+b") as file:
            for place, run in self._runs(box, np.ascontiguousarray(values, self.dtype).reshape(box_shape(box))):
                file.seek(place)
                file.write(run)

    def sync(self) -> None:
        """Wait until what was written would survive a power cut."""
        with self.path.open("r+b") as file:
            os.fsync(file.fileno())

    def _read(self, box: Box) -> NDArray[Any]:
        *outer, rows, columns = box
        span = (*outer, slice(rows.start, rows.stop, 1), slice(0, self.shape[-1], 1))
        values = np.empty(box_shape(span), self.dtype)
        with self.path.open("rb") as file:
            for place, run in self._runs(span, values):
                file.seek(place)
                if file.readinto(run) < len(run):
                    raise OSError(f"{self.path} was cut short; remove its folder and start again.")
        return np.ascontiguousarray(values[..., :: rows.step, columns])

    def _runs(self, box: Box, values: NDArray[Any]) -> Iterator[tuple[int, Any]]:
        """For each frame in the box, where its rows begin in the file, and their bytes in `values`."""
        *outer, rows, columns = self.shape
        frames = np.ravel_multi_index(np.ix_(*(range(part.start, part.stop, part.step) for part in box[:-2])), outer)
        places = self.offset + (frames.ravel() * rows + box[-2].start) * columns * self.dtype.itemsize
        return zip(places.tolist(), values.reshape(len(places), -1).view(np.uint8), strict=True)
