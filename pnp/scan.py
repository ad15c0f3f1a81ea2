"""A scan as a file holds it, and the measurements that correction makes of it."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from operators.geometry import CircularGeometry


class Frames(Protocol):
    """A stack of detector frames, in memory or read on demand. Indexing with slices gives a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan:
    """Uncorrected data, and what is known about it. None means that the file does not say."""

    projections: Frames  # (view, row, column), or (view, step, row, column) with a grating
    flats: Frames | None = None  # (frame, row, column), or (series, step, row, column) with a grating
    darks: Frames | None = None  # (frame, row, column)
    flat_positions: NDArray[np.float64] | None = None  # for each flat, how many views had been taken before it
    angles: NDArray[np.float64] | None = None  # radians, one for each view
    pixel_size: tuple[float, float] | None = None  # mm at the detector, (row, column)
    source_to_axis: float | None = None  # mm
    source_to_detector: float | None = None  # mm
    center: float | None = None  # the column on which the axis falls
    center_row: float | None = None  # the row level with the source
    energy: float | None = None  # keV
    step_phases: NDArray[np.float64] | None = None  # the grating's phase in radians, (step,) or (view, step)
    sensitivity: float | None = None  # mm: wavelength x (axis to analyser grating) / its pitch
    notes: tuple[str, ...] = ()  # what the reader assumed or left out, one sentence each


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements:
    """One corrected signal, ready for FBP or a solver."""

    values: NDArray[np.float32]  # (view, row, column), finite: line integrals, or differential phase in radians
    weights: NDArray[np.float32]  # the same shape: inverse variances up to one factor; 0 where a value was filled in
    geometry: CircularGeometry  # of `values`, after binning and cropping; pixel_size is 1 where none is known
    center: float  # in the file's own columns
    length_unit: str  # "mm", or "pixel" where no pixel size is known
    sensitivity: float | None = None  # set for differential phase
    notes: tuple[str, ...] = ()  # what was found, assumed and repaired
