"""Frames are stored one after another, and slabs want a few rows of each. This keeps that cheap."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile
from numpy.typing import NDArray

from pnp.files import hdf5
from pnp.files.frames import Box, LazyFrames
from pnp.scan import Frames, Scan
from pnp.storage.metadata import open_hdf5
from pnp.streaming.disk import blocks, within
from pnp.streaming.workspace import Workspace

Progress = Callable[[str, int, int], object]  # what is being done, how many of them are done, and how many there are
STACKS = ("projections", "flats", "darks")
THIN = 16  # rows; a compressed piece no taller than this wastes little
BLOCK = 2**26  # bytes that are unpacked at a time


def held(scan: Scan, rows: range, space: Workspace, room: int, progress: Progress) -> Scan:
    """`scan`, with these rows read once if that pays: into `room` bytes of memory, or unpacked onto the disk."""
    stacks = {name: each for name in STACKS if isinstance(each := getattr(scan, name), LazyFrames)}
    if sum(map(row_bytes, stacks.values())) * len(rows) <= room:
        copies: dict[str, Frames] = {name: each[..., within(rows), :] for name, each in stacks.items()}
    elif _packed_by_frame(scan):
        copies = {name: _unpacked(name, each, rows, space, progress) for name, each in stacks.items()}
    else:
        return scan
    readers = {name: partial(_read_held, each, rows, copies[name]) for name, each in stacks.items()}
    changes: dict[str, Any] = {name: replace(stacks[name], read=read) for name, read in readers.items()}
    return replace(scan, **changes)


class ReadAhead:
    """`frames` gives what `source` holds. The rows that are expected load on a thread; the last two ranges are kept."""

    def __init__(self, source: Frames) -> None:
        self._source = source
        self._loading: list[tuple[range, Any]] = []
        self.frames = replace(source, read=self._read) if isinstance(source, LazyFrames) else source

    def expect(self, rows: range, thread: Executor) -> None:
        if self.frames is not self._source:
            del self._loading[:-1]
            self._loading.append((rows, thread.submit(self._source.__getitem__, np.s_[..., within(rows), :])))

    def forget(self) -> None:
        self._loading.clear()

    def _read(self, box: Box) -> NDArray[Any]:
        for rows, future in self._loading:
            if box[-2].start in rows and box[-2].stop - 1 in rows:
                return _read_held(self._source, rows, future.result(), box)
        return self._source[box]


def row_bytes(frames: Frames) -> int:
    """The size of one row of all the frames."""
    return math.prod(frames.shape) // frames.shape[-2] * frames.dtype.itemsize


def _read_held(frames: Frames, rows: range, copy: Frames, box: Box) -> NDArray[Any]:
    *outer, wanted, columns = box
    if wanted.start not in rows or wanted.stop - 1 not in rows:
        return frames[box]
    return copy[*outer, slice(wanted.start - rows.start, wanted.stop - rows.start, wanted.step), columns]


def _unpacked(name: str, frames: Frames, rows: range, space: Workspace, progress: Progress) -> Frames:
    count = frames.shape[0]
    copy = space.array(name, (*frames.shape[:-2], len(rows), frames.shape[-1]), frames.dtype)
    for part in blocks(range(space.done.get(name, 0), count), max(BLOCK * count // copy.nbytes, 1)):
        copy[within(part)] = frames[within(part), ..., within(rows), :]
        space.record([copy], **{name: part.stop})
        progress(f"{name} unpacked", part.stop, count)
    return copy


def _packed_by_frame(scan: Scan) -> bool:
    """Whether a few rows can't be read without decompressing many more."""
    if not (scan.options.axes or "view").startswith("view"):
        return False
    kinds = {path.suffix.lower(): path for path in reversed(scan.sources) if path.is_file()}
    files = {*kinds.values(), *(path for path in scan.sources[:8] if path.is_file())}
    return any(_tallest_piece(path, scan.projections.shape[-2:]) > THIN for path in files)


def _tallest_piece(path: Path, detector: tuple[int, ...]) -> int:
    """The most rows of a frame that a file compresses together."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            return 0 if tiff.pages.first.compression == 1 else tiff.pages.first.chunks[0]
    if not h5py.is_hdf5(path):
        return 0
    with open_hdf5(path) as file:
        stacks = [each for each in hdf5.datasets(file)[0].values() if (each.shape or ())[-2:] == detector]
        return max((each.chunks[-2] for each in stacks if each.id.get_create_plist().get_nfilters()), default=0)
