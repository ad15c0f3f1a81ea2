"""Zeiss (Xradia) .txrm: a compound file with one stream for each frame and each setting."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import olefile
from numpy.typing import NDArray

from pnp.files.found import Found
from pnp.files.frames import LazyFrames
from pnp.files.planes import stacked
from pnp.scan import check_size
from pnp.storage.errors import blame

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
        return bool(self.ole.exists(name))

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
    with _opened(path) as file:
        if file.has(mode := "ImageInfo/AcquisitionMode") and file.numbers(mode, "<u4")[0]:
            raise ValueError("it holds a volume or single images, not the views of a tomography.")
        count, *shape = (frames := _images(file, "projections", found)).shape
        found.fields.update(projections=frames, angles=np.deg2rad(file.numbers("ImageInfo/Angles", "<f4", count)))
        _read_geometry(file, found)
        if not found.options.flats:
            _read_references(file, tuple(shape), found)
        if all(map(file.has, names := [f"Alignment/{axis}-Shifts" for axis in "YX"])):  # stage errors and dithering
            found.shifts = np.stack([file.numbers(name, "<f4", count) for name in names], 1)


def read_zeiss_frames(path: Path, key: str, found: Found) -> LazyFrames:
    """Flats or darks that were saved as an .xrm or .txrm file of their own."""
    found.sources.append(path)
    with blame(path), _opened(path) as file:
        return _images(file, key, found)


@contextmanager
def _opened(path: Path) -> Iterator[_File]:
    with path.open("rb") as stream, olefile.OleFileIO(stream, raise_defects=olefile.DEFECT_INCORRECT) as ole:
        yield _File(path, ole)


def _images(file: _File, key: str, found: Found) -> LazyFrames:
    counts = ["NoOfImages", *["ImagesTaken"] * file.has("ImageInfo/ImagesTaken")]
    sizes = [int(file.numbers(f"ImageInfo/{name}", "<u4")[0]) for name in ("ImageHeight", "ImageWidth", *counts)]
    shape, count = tuple(sizes[:2]), min(sizes[2:])  # a scan that was stopped has fewer than were planned
    check_size(key, (count, *shape))
    _read_times(file, key, count, found, "ImageInfo/ExpTimes")
    names = (f"ImageData{index // 100 + 1}/Image{index + 1}" for index in range(count))
    return stacked([file.frame(name, shape, "ImageInfo/DataType") for name in names])


def _read_references(file: _File, shape: tuple[int, ...], found: Found) -> None:
    """One flat, or several that were taken along the scan."""
    numbered = (f"MultiReferenceData/Image{number}" for number in itertools.count(1))
    if names := [*itertools.takewhile(file.has, numbered)] or [*filter(file.has, ["ReferenceData/Image"])]:
        group = names[0].partition("/")[0]
        found.fields["flats"] = stacked([file.frame(name, shape, f"{group}/DataType") for name in names])
        _read_times(file, "flats", len(names), found, f"{group}/ImageInfo/ExpTimes", f"{group}/ExpTime")


def _read_times(file: _File, key: str, count: int, found: Found, *names: str) -> None:
    if name := next(filter(file.has, names), None):
        times = file.numbers(name, "<f4", count if file.ole.get_size(name) > 4 else 1)
        found.times |= {key: times} if (times > 0).all() else {}


def _read_geometry(file: _File, found: Found) -> None:
    pitch = file.numbers("ImageInfo/PixelSize", "<f4")[0] / 1000  # at the axis
    if file.has(kind := "ImageInfo/XrayGeometry") and file.numbers(kind, "<u4")[0] == CONE:
        near, beyond = (abs(file.numbers(f"ImageInfo/{end}toRADistance", "<f4")[0]) for end in "SD")
        if not near:
            raise ValueError("its source is at the axis.")
        found.fields.update(source_to_axis=near, source_to_detector=near + beyond)
        pitch *= 1 + beyond / near
    found.fields["pixel_size"] = pitch
