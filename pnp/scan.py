"""A scan as a file holds it, and the measurements that correction makes of it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from operators.angles import refuse_degrees
from operators.checks import MAX_LENGTH, lengths, positions
from operators.geometry import CircularGeometry
from operators.grid import Grid
from pnp.config.reading import ReadingOptions

MAX_FRAMES = 2**20
MAX_SAMPLES = 2**44


class Frames(Protocol):
    """A stack of detector frames, in memory or read on demand. Indexing with slices gives a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan:
    """Uncorrected data, and what is known about it. None means that the file does not say.

    Make one from arrays with `Scan(projections=counts, flats=flats, angles=radians)`; it is checked like a file's.
    A single sinogram, flat or dark may be 2D, and one number may stand for both pixel sizes.
    """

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
    tilt: float | None = None  # degrees; positive if the axis's column grows with the row
    shifts: NDArray[np.float64] | None = None  # (view, 2): how many rows and columns further on each image lies
    translations: NDArray[np.float64] | None = None  # (view, motor), in pixels, where their directions are not known
    energy: float | None = None  # keV
    propagation_distance: float | None = None  # mm, from the sample to the detector
    step_phases: NDArray[np.float64] | None = None  # the grating's phase in radians, (step,) or (view, step)
    sensitivity: float | None = None  # mm: wavelength x (axis to analyser grating) / its pitch
    notes: tuple[str, ...] = ()  # what the reader assumed or left out, one sentence each
    sources: tuple[Path, ...] = field(default=(), repr=False)  # the files and folders read, the named one first
    options: ReadingOptions = ReadingOptions()  # noqa: RUF009 (immutable)  # the settings applied so far
    view_numbers: NDArray[np.intp] | None = None  # where some views' files are missing, the others' places from 0
    reversed_rotation: bool | None = None  # whether the angles were negated; None until that is settled
    check_angles: bool = True  # refuse angles that look like degrees

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"projections": _frames("projections", self.projections, np.s_[:, None])}
        shape = checked["projections"].shape
        for name in ("flats", "darks"):
            if (given := getattr(self, name)) is not None:
                checked[name] = _frames(name, given, np.s_[None])
                if checked[name].shape[-2:] != shape[-2:]:
                    raise ValueError(f"The {name} are shaped {np.shape(given)} and the projections {shape}. {_ORDER}")
        if self.angles is not None:
            checked["angles"] = _angles(self.angles, shape, self.check_angles)
        if self.flat_positions is not None:
            count = checked["flats"].shape[0] if "flats" in checked else 0
            checked["flat_positions"] = np.array(positions("flat_positions", self.flat_positions, count))
        for name, widths in (("shifts", [2]), ("translations", [1, 2, 3])):
            if (given := getattr(self, name)) is not None:
                moves = checked[name] = np.array(given, np.float64)
                if moves.shape not in [(shape[0], width) for width in widths] or not (abs(moves) < MAX_LENGTH).all():
                    raise ValueError(f"The {name} must be pixels shaped ({shape[0]}, {widths[-1]}), not {moves.shape}.")
        if self.step_phases is not None:
            checked["step_phases"] = np.asarray(self.step_phases, np.float64)
        if self.pixel_size is not None:
            checked["pixel_size"] = lengths("pixel_size", self.pixel_size, 2)
        for check, names in (
            (lengths, ("source_to_axis", "source_to_detector", "energy", "propagation_distance")),
            (positions, ("center", "center_row", "tilt", "sensitivity")),
        ):
            checked |= {name: check(name, value, 1)[0] for name in names if (value := getattr(self, name)) is not None}
        for name, value in checked.items():
            object.__setattr__(self, name, value)


_ORDER = "The projections' axes must be (view, row, column), or (view, step, row, column); --axes names another order."


def check_size(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a stack that is empty or past the limits, before anything of its size is allocated."""
    if (
        0 in shape
        or max(shape[-2:]) > MAX_LENGTH
        or math.prod(shape[:-2]) > MAX_FRAMES
        or math.prod(shape) > MAX_SAMPLES
    ):
        raise ValueError(
            f"The {name} are shaped {shape}, but must be 1 to {MAX_FRAMES} frames of 1 to {MAX_LENGTH} rows and "
            "columns, and at most 2^44 samples."
        )


def _frames(name: str, given: Any, new_axis: Any) -> Frames:
    frames = given if isinstance(getattr(given, "dtype", None), np.dtype) else np.asarray(given)
    if frames.dtype.kind not in "iuf" or len(frames.shape) not in (2, 3, 4):
        raise ValueError(f"The {name} must be real numbers on 2 to 4 axes, not {frames.dtype} shaped {frames.shape}.")
    check_size(name, frames.shape)
    return frames[:][new_axis] if len(frames.shape) == 2 else frames


def _angles(given: Any, shape: tuple[int, ...], check_unit: bool) -> NDArray[np.float64]:
    angles = np.atleast_1d(np.array(given, np.float64).squeeze())
    if angles.shape != shape[:1]:
        way_out = _ORDER if angles.size in shape[1:] else "Give one for each view with --angles."
        raise ValueError(f"There are {angles.size} angles for {shape[0]} views (projections shaped {shape}). {way_out}")
    if not np.isfinite(angles).all():
        raise ValueError(
            f"Only {np.isfinite(angles).sum()} of the angles of {shape[0]} views are numbers. Give them with --angles."
        )
    if check_unit:
        refuse_degrees(angles)
    return angles


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements:
    """One corrected signal, ready for FBP or a solver."""

    values: NDArray[np.float32]  # (view, row, column), finite: line integrals, or differential phase in radians
    weights: NDArray[np.float32]  # the same shape: inverse variances up to one factor; 0 where a value was filled in
    geometry: CircularGeometry  # of `values`, after binning and cropping; pixel_size is 1 where none is known
    grid: Grid  # of the chosen slices
    center: float  # in the file's own columns
    length_unit: str  # "mm", or "pixel" where no pixel size is known
    sensitivity: float | None = None  # set for differential phase
    counts: Sequence[Counter[str]] = ()  # for each row, how many samples the steps found faulty, by name
    notes: tuple[str, ...] = ()  # what was found, assumed and repaired; `prepare` adds them
