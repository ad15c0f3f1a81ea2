"""Zeiss (Xradia) .txrm: a compound file with one stream for each frame and each setting."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import olefile
from numpy.typing import NDArray

from pnp.files.found import Found
from pnp.files.planes import Plane, stacked
from pnp.scan import check_size
from pnp_runtime.arrays import Floats

CONE = 1  # XrayGeometry
_TYPES: dict[int, np.dtype[Any]] = {5: np.dtype("<u2"), 10: np.dtype("<f4")}  # by DataType


@dataclass(frozen=True, eq=False)
class _Stream:
    """A frame, in runs of the file's sectors. olefile would read a whole stream, after parsing the whole file."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    runs: list[tuple[int, int]]  # where each starts in the file, and its bytes
    held: bytes  # or the frame itself, if it is too small to have sectors of its own

    def read(self, rows: slice) -> NDArray[Any]:
        first, last = (end * self.shape[1] * self.dtype.itemsize for end in (rows.start, rows.stop))
        parts = [self.held[first:last]]
        with self.path.open("rb") as file:
            for start, size in self.runs:
                if first < size and last > 0:
                    file.seek(start + max(first, 0))
                    parts.append(file.read(min(last, size) - max(first, 0)))
                first, last = first - size, last - size
        if len(content := b"".join(parts)) < last - first:
            raise EOFError("it has become shorter")
        return np.frombuffer(content, self.dtype).reshape(-1, self.shape[1])


@dataclass(frozen=True, eq=False)
class _Shifted:
    """A frame that is moved by whole pixels. The detector's gains don't move, so they are taken out first."""

    path: Path
    shape: tuple[int, ...]
    stored: _Stream
    gains: Floats
    shift: tuple[int, ...]  # (row, column)
    dtype = np.dtype(np.float32)

    def read(self, rows: slice) -> NDArray[Any]:
        down = np.clip(np.arange(rows.start, rows.stop) - self.shift[0], 0, self.shape[0] - 1)
        across = np.clip(np.arange(self.shape[1]) - self.shift[1], 0, self.shape[1] - 1)
        band = slice(int(down[0]), int(down[-1]) + 1)
        return (self.stored.read(band) / self.gains[band])[np.ix_(down - down[0], across)]


class _File:
    def __init__(self, path: Path, ole: olefile.OleFileIO) -> None:
        self.path, self.ole, self.size = path.absolute(), ole, path.stat().st_size
        self.following = np.array(ole.fat, np.int64)
        self.run_ends = np.flatnonzero(self.following != np.arange(1, len(self.following) + 1))
        self.entries = {f"{folder.name}/{each.name}".lower(): each for folder in ole.root.kids for each in folder.kids}

    def numbers(self, name: str, dtype: str, count: int = 1) -> NDArray[Any]:
        if not self.has(name):
            raise ValueError(f"it lacks {name}, so it is no Zeiss scan, or a damaged one.")
        values = np.frombuffer(self.ole.openstream(name).read(), dtype, count)
        if not np.isfinite(values).all():
            raise ValueError(f"its {name} are not all numbers.")
        return values.astype(np.float64)

    def has(self, name: str) -> bool:
        return name.lower() in self.entries

    def frame(self, name: str, shape: tuple[int, ...], kind: str) -> _Stream:
        if (dtype := _TYPES.get(code := int(self.numbers(kind, "<u4")[0]))) is None:
            raise ValueError(f"its {kind} is {code}; only 16-bit counts (5) and floats (10) are known.")
        entry, left = self.entries.get(name.lower()), math.prod(shape) * dtype.itemsize
        if entry is None or entry.size != left or left > self.size:
            raise EOFError(f"{name} is not a whole frame of {shape[0]} x {shape[1]}")
        if left < self.ole.minisectorcutoff:
            return _Stream(self.path, shape, dtype, [], self.ole.openstream(name).read())
        runs, sector = [], entry.isectStart
        while left:
            end = int(self.run_ends[np.searchsorted(self.run_ends, sector)])
            start, size = (sector + 1) * self.ole.sectorsize, min((end + 1 - sector) * self.ole.sectorsize, left)
            if start + size > self.size:
                raise EOFError(f"{name} lies past its end")
            runs.append((start, size))
            sector, left = int(self.following[end]), left - size
        return _Stream(self.path, shape, dtype, runs, b"")


def read_zeiss(path: Path, found: Found) -> None:
    with path.open("rb") as stream, olefile.OleFileIO(stream, raise_defects=olefile.DEFECT_INCORRECT) as ole:
        file = _File(path, ole)
        if file.has(mode := "ImageInfo/AcquisitionMode") and file.numbers(mode, "<u4")[0]:
            raise ValueError("it holds a volume or single images, not the views of a tomography.")
        counts = ["NoOfImages", *["ImagesTaken"] * file.has("ImageInfo/ImagesTaken")]
        sizes = [int(file.numbers(f"ImageInfo/{key}", "<u4")[0]) for key in ("ImageHeight", "ImageWidth", *counts)]
        shape, count = tuple(sizes[:2]), min(sizes[2:])  # a scan that was stopped has fewer than were planned
        check_size("projections", (count, *shape))
        frames = [
            file.frame(f"ImageData{index // 100 + 1}/Image{index + 1}", shape, "ImageInfo/DataType")
            for index in range(count)
        ]
        found.fields["angles"] = np.deg2rad(file.numbers("ImageInfo/Angles", "<f4", count))
        _read_geometry(file, found)
        if file.has("ReferenceData/Image") and not found.options.flats:
            found.fields["flats"] = stacked([file.frame("ReferenceData/Image", shape, "ReferenceData/DataType")])
        found.fields["projections"] = stacked(_aligned(file, frames, found))


def _read_geometry(file: _File, found: Found) -> None:
    pitch = file.numbers("ImageInfo/PixelSize", "<f4")[0] / 1000  # at the axis
    if file.has(kind := "ImageInfo/XrayGeometry") and file.numbers(kind, "<u4")[0] == CONE:
        near, beyond = (abs(file.numbers(f"ImageInfo/{end}toRADistance", "<f4")[0]) for end in "SD")
        if not near:
            raise ValueError("its source is at the axis.")
        found.fields.update(source_to_axis=near, source_to_detector=near + beyond)
        pitch *= 1 + beyond / near
    found.fields["pixel_size"] = pitch


def _aligned(file: _File, frames: list[_Stream], found: Found) -> list[Plane]:
    """The frames, moved by the shifts that the scanner recorded for its stage's errors and its dithering."""
    names = [f"Alignment/{axis}-Shifts" for axis in "YX"]
    if not all(map(file.has, names)):
        return [*frames]
    shifts = np.stack([file.numbers(name, "<f4", len(frames)) for name in names], 1).round()
    if not shifts.any():
        return [*frames]
    if (np.abs(shifts) >= (shape := frames[0].shape)).any():
        raise ValueError(f"its shifts of up to {np.abs(shifts).max():g} pixels leave nothing of a frame.")
    if found.options.flats or found.options.darks:
        raise ValueError("its views are shifted, so only its own reference fits them; leave out --flats and --darks.")
    gains = np.ones(shape, np.float32)
    if "flats" in found.fields:
        flat = found.fields["flats"][0].astype(np.float32)
        if not (lit := np.isfinite(flat) & (flat > 0)).any():
            raise ValueError("its reference image is blank.")
        gains = np.where(lit, flat / (level := np.median(flat[lit])), np.nan)
        found.fields["flats"] = np.broadcast_to(level, (1, *shape))
    found.notes.append(f"The recorded shifts, of up to {np.abs(shifts).max():g} pixels, were applied in whole pixels.")
    return [
        _Shifted(each.path, shape, each, gains, tuple(by)) for each, by in zip(frames, shifts.astype(int), strict=True)
    ]
