"""Stacks whose frames lie one by one in files, and are read on all cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pnp.files.frames import Box, LazyFrames, box_shape
from pnp.scan import check_size
from pnp.storage.errors import blame


class Plane(Protocol):
    """One frame. It holds no open file."""

    @property
    def path(self) -> Path: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, rows: slice) -> NDArray[Any]:
        """A run of whole rows, with its start and stop given."""


@dataclass(frozen=True)
class PlainPlane:
    """Pixels that lie in one run, as they would in memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # in the file's byte order
    start: int

    def read(self, rows: slice) -> NDArray[Any]:
        band = np.empty((rows.stop - rows.start, self.shape[1]), self.dtype)
        with self.path.open("rb") as file:
            file.seek(self.start + rows.start * band[0].nbytes)
            if file.readinto(band.view(np.uint8).data) < band.nbytes:
                raise EOFError("it has become shorter")
        return band


def stacked(planes: Sequence[Plane]) -> LazyFrames:
    """(frame, row, column)."""
    for plane in planes:
        if plane.shape != planes[0].shape:
            with blame(plane.path):
                raise ValueError(f"it is shaped {plane.shape}, unlike {planes[0].path.name}, {planes[0].shape}.")
    shape, dtype = (len(planes), *planes[0].shape), np.result_type(*{each.dtype for each in planes}).newbyteorder("=")
    check_size("frames", shape)
    return LazyFrames(shape, dtype, partial(_read, planes, dtype))


def _read(planes: Sequence[Plane], dtype: np.dtype[Any], box: Box) -> NDArray[Any]:
    from pnp_runtime.threads import run_tasks

    wanted, rows, columns = planes[box[0]], box[1], box[2]
    result = np.empty(box_shape(box), dtype)

    def read(index: int) -> None:
        with blame(wanted[index].path):
            result[index] = wanted[index].read(slice(rows.start, rows.stop))[:: rows.step, columns]

    run_tasks(read, len(wanted))
    return result
