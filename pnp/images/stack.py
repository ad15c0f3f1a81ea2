"""A stack of slices on disk, and what its files say about it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.files.frames import LazyFrames
from pnp.files.volumes import Header
from pnp.scan import Frames

UNSCALED = (1.0, 0.0)


@dataclass(frozen=True)
class Encoding:
    """How a file holds values: they are `slope * stored + intercept`."""

    dtype: np.dtype[Any]
    scaling: tuple[float, float] | None = UNSCALED  # slope and intercept; None if no one line serves every slice

    def encode(self, values: NDArray[Any], bits: int | None = None) -> NDArray[Any]:
        """Integers are rounded, and clipped to what the type holds, or to so many of its bits. NaN gets the lowest."""
        if self.dtype.kind == "f":
            return values.astype(self.dtype, copy=False)
        assert self.scaling is not None
        slope, intercept = self.scaling
        levels = 2.0 ** (bits or 8 * self.dtype.itemsize)
        lowest = -levels / 2 if self.dtype.kind == "i" else 0
        highest = np.floor(np.nextafter(lowest + levels, 0))  # 2 ** 64 - 1 is no float
        scaled = np.subtract(values, intercept, dtype=np.float64)
        scaled /= slope
        np.rint(scaled, out=scaled).clip(lowest, highest, out=scaled)
        scaled[np.isnan(scaled)] = lowest
        return scaled.astype(self.dtype)


FLOATS = Encoding(np.dtype(np.float32))


@dataclass(frozen=True, kw_only=True)
class Stack:
    slices: LazyFrames  # (z, y, x), in the unit of the values
    paths: list[Path]  # the files that hold the slices, in order
    encoding: Encoding
    flat: bool = False  # stored as one (y, x) image
    voxel_size: tuple[float, ...] = (1.0, 1.0, 1.0)
    length_unit: str = "pixel"  # or mm
    units: str = "unknown"
    center: float | None = None
    origin: tuple[float, ...] | None = None  # the first voxel's centre in the reconstruction's frame, (z, y, x)
    scan_digest: str | None = None  # of the scan that is being reconstructed
    report: str | None = None  # of that run: its notes, findings and verdict, as JSON
    fitted: str | None = None  # its calibration, as JSON
    chunk_depth: int = 1  # so many slices are unpacked to read one
    notes: list[str] = field(default_factory=list)

    dicom: list[tuple[Path, int]] = field(default_factory=list)  # each slice's file and frame
    affine: NDArray[np.float64] | None = None  # from the index (x, y, z, 1) to DICOM's patient, in mm and as RAS
    regular: bool = True  # the slices are parallel and evenly spaced
    nifti: Any = None  # the header of a NIfTI file

    def header(self, settings: dict[str, Any], encoding: Encoding = FLOATS) -> Header:
        """Of an output like this stack, which was made with `settings`."""
        known = ("voxel_size", "units", "length_unit", "center", "origin", "scan_digest", "fitted", "report")
        return Header.of(
            self.slices.shape,
            **{name: getattr(self, name) for name in known},
            config=json.dumps(settings),
            dtype=encoding.dtype.newbyteorder("<").str,
            scaling=None if encoding.scaling == UNSCALED else encoding.scaling,
        )


@dataclass(frozen=True)
class Encoded:
    """What a writer gets. Going through it gives the (y, x) slices as they are stored."""

    slices: Frames  # (z, y, x), in the unit of the values
    like: Stack
    encoding: Encoding
    header: Header

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.encoding.encode(self.slices[index]) for index in range(self.slices.shape[0]))
